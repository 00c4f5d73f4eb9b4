// Learning curves: a line for each trial, or a band for each point's seeds.

const MOST_CURVES = 200;
const MOST_BANDS = 30;

// Gives the metric's name and its index.
function chosenCurve({ head }) {
  const name = chosen(
    "curve",
    menuLabels(head.charted).map((label, index) => [head.charted[index], label]),
  );
  return [name, head.charted.indexOf(name)];
}

function unpackCurve([values, steps]) {
  return { steps: steps ?? values.map((_, index) => index + 1), values: values.map(drawable) };
}

// The rows that differ in their seed alone, be it that of `repeats` or a swept key.
function bySeeds(sweep, rows) {
  const others = sweep.keys.filter(({ name }) => !sweep.head.seed_keys.includes(name));
  const hasSeedKey = others.length < sweep.keys.length;
  return [
    ...grouped(rows, (row) => (hasSeedKey ? JSON.stringify(others.map((key) => key.of(row))) : row.point)).values(),
  ];
}

// At the steps that all curves have, of those that got so far. Thinning leaves each some of its own.
// It ends with the first seed that was pruned or diverged, since the others alone would flatter it.
function bandOf(curves) {
  const lost = curves.filter(({ status }) => status === "pruned" || status === "diverged");
  const end = Math.min(...lost.map(({ steps, values }) => steps[values.findLastIndex(isNumber)] ?? 0));
  const atStep = grouped(
    curves.flatMap(({ steps, values }) => steps.map((step, index) => [step, values[index]])),
    ([step]) => step,
  );
  const reaching = (step) => curves.filter(({ steps }) => steps[0] <= step && step <= steps.at(-1)).length;
  const steps = [...atStep.keys()]
    .filter((step) => step <= end && atStep.get(step).length >= reaching(step))
    .sort((a, b) => a - b);
  const samples = steps.map((step) =>
    meanOf(
      atStep
        .get(step)
        .map(([, value]) => value)
        .filter(isNumber),
    ),
  );
  return { steps, values: samples.map(({ mean }) => mean), samples };
}

// As `colouring` gives it, with the colours that the searches have on the Overview.
function colouringBySearch({ searches }) {
  const rest = { name: "others", colour: colour("pruned") };
  const labels = shorten(searches.slice(0, KINDS.length), innerWidth < 600 ? 30 : 48);
  const classes = labels.map((name, search) => ({ name, colour: KINDS[search] }));
  return { classes: [rest, ...classes], of: (row) => classes[row.search] ?? rest };
}

async function showCurves(source, shown) {
  const { sweep } = source;
  const [name, index] = chosenCurve(sweep);
  const usual = sweep.head.search_keys.length ? [["search", "search"]] : [];
  const choices = [...usual, ["", "status"], ...optionsOf([...sweep.keys, ...sweep.metrics])];
  const colouredBy = chosen("colour", choices, choices[0][0]);
  const column = sweep.columns.get(colouredBy);
  const hasSeeds = sweep.hasRepeats || sweep.head.seed_keys.length > 0;
  byId("bands-choice").hidden = !hasSeeds;
  const [isBanded, isLog] = [ticked("bands", true) && hasSeeds, ticked("log", false)];
  const { onlyBest } = await source.curves(index, []);
  const carried = onlyBest && new Set(sweep.rows.slice(0, onlyBest));
  const rows = shown.rows.filter((row) => row.steps && (!carried || carried.has(row)));
  const all = isBanded ? bySeeds(sweep, rows) : rows.map((row) => [row]);
  const [several, single] = [true, false].map((wanted) => all.filter((runs) => runs.length > 1 === wanted));
  const picked = [...some(several, MOST_BANDS), ...some(single, MOST_CURVES)];
  const { byTrial } = await source.curves(
    index,
    picked.flat().map(({ number }) => number),
  );
  const lines = picked.flatMap((runs) => {
    const curves = runs
      .filter(({ number }) => byTrial[number])
      .map(({ number, status }) => ({ ...unpackCurve(byTrial[number]), status }));
    return curves.length ? [{ row: runs[0], ...(runs.length > 1 ? bandOf(curves) : curves[0]) }] : [];
  });
  const values = lines.flatMap((line) => line.values);
  const fit = isLog
    ? {}
    : rangeOfMost(
        values,
        lines
          .filter(({ row }) => row.look === "best")
          .slice(0, 20)
          .flatMap((line) => line.values),
      );
  const broken = lines.filter((line) => line.values.includes(null)).length;
  const colours = colouredBy === "search" ? colouringBySearch(sweep.head) : colouring(column);
  await chart("curves", {
    title: name,
    note: [
      !lines.length && (name ? "None of these trials has reported it." : "No trial has reported a number at a step."),
      lines.some(({ samples }) => samples) &&
        "A band is the mean ± standard deviation of the seeds at each step, until one is pruned or diverges.",
      several.length > 0 && single.length > 0 && "The faint lines are single trials.",
      sampleNote(picked.length, all.length, "curve"),
      onlyBest && `This file has the curves of the best ${counted(onlyBest, "trial")}; hetero ui has all.`,
      fit.note,
      broken && `${counted(broken, "curve breaks", "curves break")} off where a value is not finite.`,
      isLog &&
        values.some((value) => value !== null && value <= 0) &&
        "A log scale has no place for values of 0 or less.",
    ],
    traces: curveTraces(sweep, lines, colours, isLog, sweep.columns.get(`metric:${name}`)),
    layout: {
      legend: {
        title: { text: column ? axisTitle(column.name).text : "", side: "top", font: { size: 12 } },
        traceorder: colouredBy ? "normal" : "reversed",
      },
      xaxis: stepAxis(lines),
      yaxis: { title: axisTitle(name), type: isLog ? "log" : "linear", ...fit.axis },
    },
    height: 480,
  });
}

// All lines of a colour are one trace, with gaps between them, which Plotly draws far faster.
// The bands of all colours lie over the single trials, which are faint beside them.
function curveTraces(sweep, lines, { classes, of }, isLog, metric) {
  const byClass = grouped(lines, ({ row }) => of(row));
  const hasBands = lines.some(({ samples }) => samples);
  const opacity = hasBands ? 0.25 : lines.length > 40 ? 0.6 : 1;
  const layers = classes
    .filter((own) => byClass.has(own))
    .map((own, legendrank) => {
      const ofClass = byClass.get(own);
      const [bands, singles] = [true, false].map((wanted) =>
        ofClass.filter(({ samples }) => Boolean(samples) === wanted),
      );
      const isBest = own.name === "best";
      const joined = (some, part) => some.flatMap((line) => [...part(line), null]);
      // A curve of one step has no length, so it is drawn as a dot.
      const traces = (all, width, more) =>
        [...grouped(all, ({ values }) => values.filter(isNumber).length === 1)].map(([isDot, some]) => ({
          name: plain(own.name),
          mode: isDot ? "markers" : "lines",
          line: { color: own.colour, width },
          marker: { size: 5, color: own.colour },
          x: joined(some, ({ steps }) => steps),
          y: joined(some, ({ values }) => values),
          customdata: joined(some, ({ row, steps }) => steps.map(() => row.number)),
          showlegend: false,
          legendrank,
          ...more(some),
        }));
      const thin = traces(singles, isBest && !hasBands ? 2.6 : 1.2, () => ({
        opacity: isBest ? 1 : opacity,
        hovertemplate: "trial %{customdata}<br>step %{x}: %{y:.7~g}<extra></extra>",
      }));
      const means = traces(bands, isBest ? 3.2 : 2.4, (some) => ({
        hoverinfo: "text",
        hovertext: joined(some, (band) => describeBand(sweep, band, metric)),
      }));
      const drawn = [...thin, ...means];
      const named = drawn.findLast(({ mode }) => mode === "lines") ?? drawn[0];
      // The legend would be as faint as the lines.
      const key = { name: named.name, mode: named.mode, line: named.line, marker: named.marker, x: [null], y: [null] };
      const isFaint = hasBands && !means.includes(named);
      named.showlegend = !isFaint;
      const shade = bands.length > 0 && {
        mode: "none",
        fill: "toself",
        fillcolor: own.colour,
        opacity: 0.25,
        hoverinfo: "skip",
        showlegend: false,
        x: joined(bands, (band) => outline(band, isLog).map(([step]) => step)),
        y: joined(bands, (band) => outline(band, isLog).map(([, value]) => value)),
      };
      return { key: isFaint && { ...key, legendrank }, thin, shade, means };
    });
  return ["key", "thin", "shade", "means"].flatMap((layer) => layers.flatMap((own) => own[layer] || []));
}

function describeBand(sweep, { row, steps, samples }, metric) {
  const { searches, search_keys: outer, seed_keys: seeds } = sweep.head;
  const keys = sweep.keys.filter((key) => ![...outer, ...seeds].includes(key.name) && key.of(row) !== null);
  const who = tip([
    [searches[row.search], `the seeds of trial ${row.repeat_of ?? row.number}`].filter(Boolean).join(": "),
    ...keys.slice(0, 10).map((key) => `${key.name} = ${key.short(key.of(row))}`),
  ]);
  const result = metric && row.point.isRepeated ? sampleOf(row.point, metric) : {};
  return samples.map(({ mean, std, n }, at) => {
    let value = n ? `${rounded(mean, 5)}${std === null ? "" : ` ± ${rounded(std, 2)}`}` : "";
    // The point's result is written as in the other views. A curve has seven digits of it.
    const isResult = n === result.n && Math.abs(mean - result.mean) <= 1e-6 * Math.abs(mean);
    if (isResult) value = sweep.valueText(row.point, metric);
    return `${who}<br>step ${steps[at]}: ${value} (${counted(n, "seed")})`;
  });
}

const stepAxis = (lines) => ({
  title: axisTitle("step"),
  dtick: lines.every(({ steps }) => steps.at(-1) < 10) ? 1 : undefined,
});

function outline({ steps, samples }, isLog) {
  const edge = (side) =>
    samples.flatMap(({ mean, std, n }, at) => {
      const value = drawable(mean + side * (std ?? 0));
      return n ? [[steps[at], isLog ? Math.max(value, mean / 10) : value]] : [];
    });
  return [...edge(1), ...edge(-1).reverse()];
}
