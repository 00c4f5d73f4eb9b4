// Parallel coordinates: an axis for each key, and a line for each point. They are made of plain
// lines, since Plotly's own need WebGL, which a remote desktop often lacks, and can't be saved as SVG.

const MOST_AXES = 12;
const MOST_LINES = 240;
const MOST_LINES_OUTSIDE = 80;
// How far beside an axis a drag may be, as a part of the way to the next.
const REACH = 0.25;

// A drag that ends on a mark or a line means it, but may fall a few pixels short.
function withSlack([low, high], [first, last]) {
  const slack = 0.012 * Math.abs(last - first);
  return [low - slack, high + slack];
}

// Where a column's values lie on an axis: `place` gives that, `ticks` are places with labels, and
// `clause` gives the filter for a stretch, and `stretches` the reverse. On a scale, places are the values, or
// their logarithms.
function axisOf(column) {
  return (column.axis ??= newAxis(column));
}

function newAxis(column) {
  if (!column.isScale) {
    const { values } = column;
    const places = new Map(values.map((value, index) => [value, index]));
    const ticks = values.map((value, index) => [index, column.short(value, 18)]);
    return {
      ends: [-0.3, values.length - 0.7],
      place: (value) => places.get(value) ?? null,
      ticks: ticks.filter((_, index) => index % Math.ceil(ticks.length / 14) === 0),
      clause: (low, high) => [column.id, values.filter((_, index) => index >= low && index <= high)],
      stretches: (clause) =>
        values.filter(testOf(column, clause)).map((value) => [places.get(value) - 0.25, places.get(value) + 0.25]),
    };
  }
  const [there, back] = column.isLog ? [Math.log10, (place) => 10 ** place] : [drawable, (place) => place];
  const all = [...column.levels.numbers].map(there);
  const fitted = column.kind === "key" ? null : rangeOfMost(all, [column.sign < 0 ? all.at(-1) : all[0]]).axis?.range;
  const inside = fitted ? all.filter((place) => place >= fitted[0] && place <= fitted[1]) : all;
  const ends = inside.length > 1 ? [inside[0], inside.at(-1)] : [all[0] - 1, all[0] + 1];
  const marks = roundValues(...ends.map(back), column.isLog);
  // Three digits of the stretch's length are as exact as a hand is.
  const roughly = (place, other) => {
    const [value, length] = [back(place), Math.abs(back(place) - back(other))];
    const digits = Math.ceil(Math.log10(Math.abs(value) / length));
    return Number(value.toPrecision(Math.min(17, 3 + Math.max(0, digits || 0))));
  };
  return {
    ends,
    place: (value) => (isNumber(value) ? there(value) : null),
    ticks: marks.map((value) => [there(value), distinctly(value, marks, 9)]),
    clause: (low, high) => [
      column.id,
      low <= ends[0] ? null : roughly(low, high),
      high >= ends[1] ? null : roughly(high, low),
    ],
    stretches: ([, low, high]) =>
      Array.isArray(low)
        ? low.filter(isNumber).map((value) => withSlack([there(value), there(value)], ends))
        : [[there(low ?? NaN), there(high ?? NaN)].map((place, side) => (Number.isFinite(place) ? place : ends[side]))],
  };
}

// About five round values between two ends.
function roundValues(low, high, isLog) {
  if (isLog && high > 30 * low) {
    const powers = roundValues(Math.log10(low), Math.log10(high)).filter(Number.isInteger);
    if (powers.length > 1) return powers.map((power) => Number(`1e${power}`));
  }
  const decade = 10 ** Math.floor(Math.log10((high - low) / 6));
  const step = decade * [1, 2, 5, 10].find((factor) => 6 * factor * decade >= high - low);
  const first = Math.ceil(low / step - 1e-9);
  return Array.from({ length: Math.floor(high / step + 1e-9) - first + 1 }, (_, index) => (first + index) * step);
}

// Without those that would touch the one below. Each is an axis, a height and a label.
function spaced(ticks) {
  const kept = [];
  for (const tick of ticks) if (!kept.length || tick[1] - kept.at(-1)[1] > 0.06) kept.push(tick);
  return kept;
}

// In pixels, and no less than a line needs to be followed.
function widest(labels) {
  const pen = h("canvas").getContext("2d");
  pen.font = `12px ${getComputedStyle(document.body).fontFamily}`;
  return Math.max(130, ...labels.map((label) => pen.measureText(label).width));
}

async function showParallel(sweep, shown, metric, byImportance) {
  const varying = sweep.keys.filter((key) => key.size > 1);
  const kept = [...new Set([...byImportance, ...varying])].slice(0, MOST_AXES);
  const results = [
    ...sweep.objectives.filter((other) => other !== metric && metric.isObjective && other.isScale),
    metric,
  ];
  const columns = [...varying.filter((key) => kept.includes(key)), ...results.map(({ ofPoints }) => ofPoints)];
  const axes = columns.map(axisOf);
  const height = ({ ends: [low, high] }, place) =>
    place === null ? null : Math.max(-0.03, Math.min(1.03, (place - low) / (high - low)));
  const valued = shown.points.filter((point) => sampleOf(point, metric).n);
  const drawn = some(valued, MOST_LINES);
  const valueOf = (point) => sampleOf(point, metric).mean;
  const { classes, of } = inSpans(Float64Array.from(new Set(drawn.map(valueOf))).sort());
  const path = (points) => ({
    mode: "lines",
    x: points.flatMap(() => [...columns.keys(), null]),
    y: points.flatMap(({ row }) => [
      ...columns.map((column, index) => height(axes[index], axes[index].place(column.of(row)))),
      null,
    ]),
  });
  const line = (name, points, look) => ({
    name: plain(name),
    hoverinfo: "text",
    ...look,
    ...path(points),
    customdata: points.flatMap(({ row }) => Array(columns.length + 1).fill(row.number)),
    hovertext: points.flatMap((point) => Array(columns.length + 1).fill(tip(sweep.describe(point, results)))),
  });
  const byClass = grouped(drawn, (point) => (point.look === "best" ? "best" : of(valueOf(point))));
  const opacity = drawn.length > 60 ? 0.55 : 0.9;
  const looks = [
    ...(metric.sign < 0 ? classes : classes.toReversed()).map((own) => [
      own,
      own.name,
      { line: { color: own.colour, width: 1.3 }, opacity },
    ]),
    ["best", "best", { line: { color: colour("ink"), width: 2.5 } }],
  ];
  const traces = looks
    .filter(([key]) => byClass.has(key))
    .map(([key, name, look]) => line(name, byClass.get(key), look));
  // They show where a second range would find trials.
  const outside = !shown.isAll && {
    name: "outside the filter",
    hoverinfo: "skip",
    showlegend: false,
    line: { color: colour("rule"), width: 1 },
    ...path(some(sweep.points, MOST_LINES_OUTSIDE).filter((point) => sampleOf(point, metric).n)),
  };
  const stretches = readClauses().flatMap((clause) => {
    const index = columns.findIndex(({ id }) => id === clause[0]);
    return (axes[index]?.stretches(clause) ?? []).map((ends) => [index, ends.map((end) => height(axes[index], end))]);
  });
  const brushes = stretches.length > 0 && {
    name: "filter",
    mode: "lines",
    hoverinfo: "skip",
    showlegend: false,
    opacity: 0.45,
    line: { color: colour("link"), width: 14 },
    x: stretches.flatMap(([index]) => [index, index, null]),
    y: stretches.flatMap(([, heights]) => [...heights, null]),
  };
  const ticks = axes.flatMap((axis, index) =>
    spaced(axis.ticks.map(([place, label]) => [index, height(axis, place), `  ${plain(label)}`])),
  );
  const labels = {
    mode: "text",
    hoverinfo: "skip",
    showlegend: false,
    textposition: "middle right",
    cliponaxis: false,
    textfont: {
      color: colour("ink"),
      // A solid rim, which keeps the lines out of the letters.
      shadow: ["-2px 0", "2px 0", "0 -2px", "0 2px", "-1px -1px", "1px 1px", "-1px 1px", "1px -1px"]
        .map((offset) => `${offset} ${colour("card")}`)
        .join(","),
    },
    x: ticks.map(([x]) => x),
    y: ticks.map(([, y]) => y),
    text: ticks.map(([, , text]) => text),
  };
  const brush = ([left, right], heights) => {
    const covered = axes.flatMap((axis, index) => {
      const places = heights.map((part) => axis.ends[0] + part * (axis.ends[1] - axis.ends[0]));
      return index >= left - REACH && index <= right + REACH ? [axis.clause(...withSlack(places, axis.ends))] : [];
    });
    brushed(sweep, covered, joined);
  };
  const names = shorten(
    columns.map(({ name }) => name),
    20,
  );
  await chart("parallel", {
    title: "Parallel coordinates",
    note:
      drawn.length && varying.length
        ? [
            !touchScreen.matches && "Drag along an axis to filter all views, and elsewhere on it to add a range.",
            outside && "Grey lines are outside the filter.",
            sampleNote(drawn.length, valued.length, "point"),
            earlyNote(drawn),
            lackingNote(shown, metric),
            kept.length < varying.length && `The ${MOST_AXES} most important of ${varying.length} keys are shown.`,
          ]
        : "It takes a point with a result, and a key that varies.",
    traces: drawn.length && varying.length ? [outside, ...traces, brushes, labels].filter(Boolean) : [],
    layout: {
      selectdirection: "d",
      legend: { title: { text: axisTitle(metric.name).text, side: "top", font: { size: 12 } } },
      xaxis: {
        range: [-0.5, columns.length - 0.45],
        fixedrange: true,
        showline: false,
        gridcolor: colour("quiet"),
        tickangle: 0,
        tickvals: [...columns.keys()],
        ticktext: names.map(plain),
        tickfont: { color: colour("ink") },
      },
      yaxis: { range: [-0.06, 1.06], visible: false, fixedrange: true },
      margin: { l: 8, r: 8, t: 56, b: 30 },
    },
    height: 420,
    leastWidth: (widest([...names, ...labels.text]) + 20) * columns.length,
    brush,
    isFixed: true,
  });
}
