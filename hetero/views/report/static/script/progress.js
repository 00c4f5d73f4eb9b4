// The best value so far, against time and against trials.

const MOST_COURSES = 12;

// When a trial got the value that it has. A paused one is only dropped much later.
const valuedAt = (row) => row.attempts.at(-1)?.end ?? row.ended ?? 0;

// For each search, its results. Each has a `time`, its place among the `trials`, and a `value`.
// `whole` are those that could win. `early` are all, with values from before a trial's end.
function coursesOf(sweep, shown, metric) {
  const searches = [...grouped(shown.points, ({ row }) => row.search)].sort(([a], [b]) => a - b);
  const inFilter = shown.isAll ? null : new Set(shown.rows);
  const gains = grouped(
    sweep.head.gains.map(([time, number, step, value]) => ({ time, row: sweep.byNumber.get(number), step, value })),
    ({ row }) => row.search,
  );
  return searches
    .map(([search, points]) => {
      const [whole, early, ends] = [[], [], { time: 0, trials: 0 }];
      let trials = 0;
      for (const point of points.sort((a, b) => a.first - b.first)) {
        if (!point.runs.some(({ attempts }) => attempts.length)) continue;
        point.trials = trials += point.runs.length;
        point.time = point.isRepeated ? Math.max(...point.runs.map(valuedAt)) : valuedAt(point.row);
        if (!sweep.isSearched(point)) continue;
        Object.assign(ends, { time: Math.max(ends.time, point.time), trials });
        const { mean: value, n } = sampleOf(point, metric);
        const isWhole = point.row.status === "completed" && n >= (point.isRepeated ? sweep.head.repeats : 1);
        if (n) (isWhole ? whole : early).push({ point, value, time: point.time, trials });
      }
      // One seed's report says little about a mean.
      const reports = (gains.get(search) ?? []).filter(
        ({ row }) => !row.point.isRepeated && (inFilter?.has(row) ?? true),
      );
      const single = early.filter(({ point }) => !point.isRepeated);
      const all = single.length
        ? [
            ...reports.map(({ row, ...gain }) => ({ ...gain, point: row.point, trials: row.point.trials })),
            ...whole,
            ...single,
          ]
        : [];
      return { search, name: sweep.head.searches[search], whole, early: all, ends };
    })
    .filter(({ whole, early }) => whole.length || early.length);
}

// The results that led, when they are taken in the order of `by`: time or trials.
function leaders(results, by, metric) {
  const beats = (one, other) => metric.sign * one.value < metric.sign * other.value;
  // One that comes after a better one can't lead, which rules out most before the sort.
  let best = results[0];
  const candidates = results.filter((one) => {
    if (beats(one, best)) best = one;
    return one === best || one[by] < best[by];
  });
  const found = [];
  for (const one of candidates.sort((a, b) => a[by] - b[by])) {
    if (!found.length || beats(one, found.at(-1))) found.push(one);
  }
  return found;
}

// A solid line for the whole results, and a thin one for all. Only the first gets the `name`, unless there is an `earlyName`.
function courseLines(sweep, { whole, early, ends }, metric, { by, unit }, { name, earlyName, line }) {
  const describe = ({ point, step, value }) =>
    tip(
      step === undefined
        ? sweep.describe(point, [metric])
        : [`trial ${point.row.number}, at step ${step}`, `${metric.name} = ${metric.label(value)}`],
    );
  const trace = (results, look) => {
    const led = leaders(results, by, metric);
    const held = [...led, { ...led.at(-1), [by]: Math.max(ends[by], led.at(-1)[by]) }];
    return {
      mode: "lines",
      hoverinfo: "text",
      x: held.map((one) => one[by] / unit),
      y: held.map(({ value }) => drawable(value)),
      hovertext: held.map(describe),
      ...look,
    };
  };
  return [
    whole.length && trace(whole, { name, line: { shape: "hv", width: 2.5, ...line } }),
    early.length &&
      trace(early, {
        name: earlyName ?? `${name}, at any step`,
        showlegend: Boolean(earlyName) || !whole.length,
        line: { shape: "hv", width: 1, ...line },
      }),
  ].filter(Boolean);
}

function progressAxes(seconds) {
  const [unit, name] = clockUnit(seconds);
  return [
    { by: "time", title: `time (${name})`, unit },
    { by: "trials", title: "trials, in the order drawn", unit: 1 },
  ];
}

const thinLineNote = (courses) =>
  courses.some(({ early }) => early.length) &&
  "A thin line counts any step of any trial; a thick one, completed trials alone.";

async function showProgress(sweep, shown) {
  byId("progress").hidden = !sweep.objectives.length;
  byId("progress-choice").hidden = sweep.objectives.length < 2;
  if (!sweep.objectives.length) return;
  const metric = sweep.columns.get(chosen("objective", optionsOf(sweep.objectives)));
  const all = coursesOf(sweep, shown, metric);
  const courses = all.slice(0, MOST_COURSES);
  const isOne = sweep.head.searches.length === 1 || courses.length === 1;
  const valued = isOne ? shown.points.filter((point) => point.trials && sampleOf(point, metric).n) : [];
  const drawn = some(valued, MOST_MARKERS / 2);
  const led = courses.flatMap(({ whole, early }) =>
    [whole, early].map((results) => leaders(results, "time", metric).map(({ value }) => drawable(value))),
  );
  const values = (points) => points.map((point) => drawable(sampleOf(point, metric).mean));
  // The early values of hopeless trials would squeeze the gains into a flat line.
  const usual = [...values(drawn.slice(0, Math.max(8, drawn.length / 2))), ...led.flatMap((own) => own.slice(-3))];
  const fit = rangeOfMost(
    [...values(drawn), ...led.flat()],
    led.map((own) => own.at(-1)),
    usual,
  );
  const names = shorten(
    courses.map(({ name }) => name),
    32,
  );
  const notes = {
    time: [
      !courses.length && "No point has a result.",
      isOne && courses.length && lastGain(courses[0], metric),
      thinLineNote(courses),
    ],
    trials: [
      fit.note,
      sampleNote(drawn.length, valued.length, "point"),
      all.length > courses.length &&
        `The first ${MOST_COURSES} of ${all.length} searches are drawn. Filter for others.`,
      sweep.head.repeat_top &&
        sweep.hasRepeats &&
        "The line is the search's own. The winner is chosen from the repeats after it.",
    ],
  };
  for (const axis of progressAxes(sweep.head.seconds)) {
    const lines = courses.flatMap((course, index) =>
      courseLines(
        sweep,
        course,
        metric,
        axis,
        isOne
          ? { name: "best so far", earlyName: "at any step", line: { color: colour("ink") } }
          : {
              name: plain(names[index]),
              line: { color: KINDS[index % KINDS.length], dash: index < KINDS.length ? "solid" : "dot" },
            },
      ),
    );
    await chart(`progress-${axis.by}`, {
      title: `Best so far, by ${axis.by}`,
      note: notes[axis.by],
      traces: [...lines, ...markers(sweep, drawn, metric, (point) => point[axis.by] / axis.unit)],
      layout: {
        xaxis: { title: axisTitle(axis.title), rangemode: "tozero" },
        yaxis: { title: axisTitle(metric.name), ...fit.axis },
      },
      unit: axis.unit,
    });
  }
}

function lastGain({ whole, early, ends }, metric) {
  const { time } = leaders(early.length ? early : whole, "time", metric).at(-1);
  return `The last gain came at ${duration(time)}, of ${duration(Math.max(time, ends.time))}.`;
}
