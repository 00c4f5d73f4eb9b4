// The best value so far, against time and against trials.

const MOST_COURSES = 12;
// With room for two lines of legend. A margin that has to grow makes Plotly draw the chart twice.
const COURSE_MARGIN = { l: 68, r: 16, t: 68, b: 48 };

// When a trial got the value that it has. A paused one is only dropped much later.
const valuedAt = (row) => row.attempts.at(-1)?.end ?? row.ended ?? 0;

// For each search, its results. Each has a `time`, its place among the `trials`, and a `value`.
// `whole` are those that could win. `early` are all, with values from before a trial's end.
// `chosen` is the result that the tables name, if that is a completed one.
function coursesOf(sweep, shown, metric) {
  const searches = [...grouped(shown.points, ({ row }) => row.search)].sort(([a], [b]) => a - b);
  const gainers = sweep.head.gains.map(([, number]) => sweep.byNumber.get(number));
  const inFilter = new Set(passing(sweep, readClauses(), gainers));
  const gains = grouped(
    sweep.head.gains.map(([time, number, step, value]) => ({ time, row: sweep.byNumber.get(number), step, value })),
    ({ row }) => row.search,
  );
  return searches
    .map(([search, points]) => {
      const [whole, early, ends] = [[], [], { time: 0, trials: 0 }];
      const best = bestOf(sweep, points, metric);
      let trials = 0;
      let latest = 0;
      for (const point of points.sort((a, b) => a.first - b.first)) {
        if (!point.runs.some(({ attempts }) => attempts.length)) continue;
        point.trials = trials += point.runs.length;
        point.time = point.isRepeated ? Math.max(...point.runs.map(valuedAt)) : valuedAt(point.row);
        latest = Math.max(latest, point.time);
        if (!sweep.isSearched(point)) continue;
        ends.time = Math.max(ends.time, point.time);
        ends.trials = trials;
        const { mean: value, n } = sampleOf(point, metric);
        const isWhole = point.row.status === "completed" && n >= (point.isRepeated ? sweep.head.repeats : 1);
        if (n) (isWhole ? whole : early).push({ point, value, time: point.time, trials });
      }
      // One seed's report says little about a mean.
      const reports = (gains.get(search) ?? []).filter(({ row }) => !row.point.isRepeated && inFilter.has(row));
      const single = early.filter(({ point }) => !point.isRepeated);
      const all = single.length
        ? [
            ...reports.map(({ row, ...gain }) => ({ ...gain, point: row.point, trials: row.point.trials })),
            ...whole,
            ...single,
          ]
        : [];
      const chosen = best?.row.status === "completed" && {
        point: best,
        value: sampleOf(best, metric).mean,
        time: latest,
        trials,
      };
      return { search, name: sweep.head.searches[search], whole, early: all, ends, chosen };
    })
    .filter(({ whole, early, chosen }) => whole.length || early.length || chosen);
}

// Of a search's points. With several objectives, it is the best in this one of those on the front.
function bestOf(sweep, points, metric) {
  const loss = (point) => metric.sign * sampleOf(point, metric).mean;
  return sweep.bestsAmong(points).sort((a, b) => loss(a) - loss(b))[0];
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

// What a search's lines go through, up to its end: the `whole` results, and the `early` ones. Where the tables name
// another result than the last, such as the mean of the repeats under repeat_top, the line goes on to that.
// `result` is its index, and `gain` the search's last.
function stepsOf({ whole, early, ends, chosen }, metric, by) {
  const held = (results) => {
    const led = leaders(results, by, metric);
    return led.length ? [...led, { ...led.at(-1), [by]: Math.max(ends[by], led.at(-1)[by]) }] : [];
  };
  const steps = { whole: held(whole), early: held(early) };
  const gain = steps.early.at(-2) ?? steps.whole.at(-2) ?? chosen;
  if (!chosen || chosen.value === steps.whole.at(-1)?.value) return { ...steps, gain, result: steps.whole.length - 2 };
  return { ...steps, gain, whole: [...steps.whole, chosen], result: steps.whole.length };
}

// A solid line for the whole results, and a thin one for all. Only the first gets the `name`, unless there is an `earlyName`.
// With a `marker`, its result is marked, since the line of one result may have no length.
function courseLines(sweep, { whole, early, result }, metric, { by, unit }, { name, earlyName, line, marker }) {
  const describe = ({ point, step, value }) =>
    tip(
      step === undefined
        ? sweep.describe(point, [metric])
        : [`trial ${point.row.number}, at step ${step}`, `${metric.name} = ${metric.label(value)}`],
    );
  const marking = (steps, marked) => ({
    mode: "lines+markers",
    marker: {
      color: line.color,
      opacity: 1,
      line: { width: 0 },
      size: steps.map((_, index) => (index === marked ? marker.size : 0)),
    },
  });
  const trace = (steps, marked, look) => ({
    mode: "lines",
    hoverinfo: "text",
    x: steps.map((one) => one[by] / unit),
    y: steps.map(({ value }) => drawable(value)),
    hovertext: steps.map(describe),
    ...(marker && marking(steps, marked)),
    ...look,
  });
  return [
    whole.length && trace(whole, result, { name, line: { shape: "hv", width: 2.5, ...line } }),
    early.length &&
      trace(early, whole.length ? null : early.length - 2, {
        name: earlyName ?? `${name}, at any step`,
        showlegend: Boolean(earlyName) || !whole.length,
        line: { shape: "hv", ...line, width: (line.width ?? 2.5) * 0.4 },
      }),
  ].filter(Boolean);
}

// The range for the `steps` of some searches, and for the `marks` beside them, which come best first.
function rangeOfCourses(steps, marks = []) {
  const led = steps
    .flatMap(({ whole, early }) => [whole, early])
    .map((own) => own.map(({ value }) => drawable(value)).filter((value, index, all) => value !== all[index - 1]));
  // The early values of hopeless trials would squeeze the gains into a flat line.
  const usual = [...marks.slice(0, Math.max(8, marks.length / 2)), ...led.flatMap((own) => own.slice(-3))];
  return rangeOfMost(
    [...marks, ...led.flat()],
    led.flatMap((own) => own.slice(-1)),
    usual,
  );
}

const endsAtMean = ({ whole, chosen }) =>
  chosen.point?.isRepeated && !whole.some(({ point }) => point === chosen.point);
const repeatNote = (courses) =>
  courses.some(endsAtMean) &&
  "A line's last step is to the mean of the best point's seeds, by which the winner is chosen.";

function progressAxes(seconds) {
  const [unit, name] = clockUnit(seconds);
  return [
    { by: "time", title: `time (${name})`, unit },
    { by: "trials", title: "trials, in the order drawn", unit: 1 },
  ];
}

function courseAxis({ by, title }, lines) {
  const areFew = by === "trials" && lines.every(({ x }) => x.at(-1) < 6);
  return { title: axisTitle(title), rangemode: "tozero", dtick: areFew ? 1 : undefined };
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
  const stepsBy = (by) => courses.map((course) => stepsOf(course, metric, by));
  const steps = { time: stepsBy("time"), trials: stepsBy("trials") };
  const fit = rangeOfCourses(
    steps.time,
    drawn.map((point) => drawable(sampleOf(point, metric).mean)),
  );
  const names = shorten(
    courses.map(({ name }) => name),
    32,
  );
  const notes = {
    time: [
      !courses.length && "No point has a result.",
      isOne && courses.length && lastGain(courses[0], steps.time[0]),
      thinLineNote(courses),
    ],
    trials: [
      fit.note,
      sampleNote(drawn.length, valued.length, "point"),
      all.length > courses.length &&
        `The first ${MOST_COURSES} of ${all.length} searches are drawn. Filter for others.`,
      repeatNote(courses),
    ],
  };
  for (const axis of progressAxes(sweep.head.seconds)) {
    const lines = steps[axis.by].flatMap((course, index) =>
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
              marker: { size: 8 },
            },
      ),
    );
    await chart(`progress-${axis.by}`, {
      title: `Best so far, by ${axis.by}`,
      note: notes[axis.by],
      traces: [...lines, ...markers(sweep, drawn, metric, (point) => point[axis.by] / axis.unit)],
      layout: {
        xaxis: courseAxis(axis, lines),
        yaxis: { title: axisTitle(metric.name), ...fit.axis },
        margin: { ...COURSE_MARGIN },
      },
      height: isOne ? 340 : 330 + 10 * courses.length,
      unit: axis.unit,
    });
  }
}

function lastGain({ ends }, { gain: { time } }) {
  return `The last gain came at ${duration(time)}, of ${duration(Math.max(time, ends.time))}.`;
}
