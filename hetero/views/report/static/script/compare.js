// Two sweeps in one chart. The other is one that the server has, or a report.html from the reader's disk.

const SIDES = ["this", "other"];

let otherFile = null;
let otherLive = null;
let offered = [];

const otherNames = async (source) =>
  source.isLive ? (await ask("names")).names.filter((name) => name !== source.name) : [];

// Whether the menu or the other sweep has changed. A message in place of the charts is always renewed.
async function isCompareStale(source) {
  if (byId("compared").hidden || String(await otherNames(source)) !== String(offered)) return true;
  return offered.includes(setting("other")) && otherLive?.update().catch(() => true);
}

async function otherSource(source) {
  const names = (offered = await otherNames(source));
  byId("other-choice").hidden = !names.length;
  const name = chosen("other", [
    ["", otherFile?.name ?? "…"],
    ...menuLabels(names).map((label, index) => [names[index], label]),
  ]);
  if (name) return (otherLive = otherLive?.name === name ? otherLive : new Live(name));
  if (otherFile && !otherFile.source) {
    const page = new DOMParser().parseFromString(await otherFile.text(), "text/html");
    if (!page.getElementById("data-sweep")) {
      throw new Refusal(
        `${otherFile.name} has no sweep's data in it. If an earlier release wrote it, hetero report writes it anew.`,
      );
    }
    otherFile.source = new Mailed(page);
  }
  return otherFile?.source;
}

async function showCompare(source) {
  const alone = (text) => {
    byId("compared").hidden = true;
    fill(byId("comparison"), text);
  };
  let other;
  try {
    other = await otherSource(source);
    await other?.update();
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    return alone(notice(error.message));
  }
  if (!other)
    return alone(quiet("Choose the other sweep. To have it in a menu, give hetero ui the folder that holds both."));
  if (!other.sweep) return alone(notice(other.waiting));
  const sweeps = [source.sweep, other.sweep];
  const shared = sweeps[0].objectives.find(({ id, sign }) =>
    sweeps[1].objectives.some((own) => own.id === id && own.sign === sign),
  );
  const aims = sweeps.map(
    ({ head }) => head.objectives.map(([name, direction]) => `${direction} ${name}`).join(", ") || "none",
  );
  if (!shared)
    return alone(
      notice(`The sweeps can't be compared, since their objectives differ: ${aims.join(" here, and ")} there.`),
    );
  const titles = shorten([sweeps[0].head.title, sweeps[1].head.title], 29);
  const sides = sweeps.map((sweep, index) => {
    const [metric, shown] = [sweep.columns.get(shared.id), filtered(sweep)];
    const title = `${SIDES[index]}: ${titles[index]}${sweep.head.finished ? "" : " (unfinished)"}`;
    return { sweep, metric, shown, title, courses: coursesOf(sweep, shown, metric) };
  });
  const lacking = readClauses().filter(([id]) => sweeps[0].columns.has(id) && !sweeps[1].columns.has(id));
  fill(
    byId("comparison"),
    table(
      ["sweep", "search", "best trial", breakable(shared.name), "trials", "time", "method"],
      [...grouped(sides.flatMap(bestsOf), ([, search]) => searchId(search)).values()].flat(),
    ),
    lacking.map((clause) => notice(`The other sweep can't be filtered for: ${describeClause(sweeps[0], clause)}.`)),
    sweeps[1].head.notices.map((text) => notice(`The other sweep: ${text}`)),
  );
  byId("compared").hidden = false;
  await showCourses(sides, shared);
}

// The same for a search of either sweep, in whichever order `for_each` has its keys.
const searchId = (name) => name.split(" ").sort().join(" ");

// With several searches, the colour tells the search and the line's look the sweep.
async function showCourses(sides, metric) {
  const all = sides.flatMap((one, side) => one.courses.map((course) => ({ ...one, course, side })));
  const searches = [...grouped(all, ({ course }) => searchId(course.name)).values()];
  const isOne = searches.length <= 1;
  const drawn = searches.slice(0, KINDS.length).flatMap((pair, index) =>
    pair.map(({ course, ...one }) => ({
      ...one,
      // Among many lines, a thin one is drawn only for lack of a thick one.
      course: isOne || !course.whole.length ? course : { ...course, early: [] },
      name: plain(isOne ? one.title : `${SIDES[one.side]}: ${course.name}`),
      ...lookOfSide(one.side, KINDS[isOne ? one.side : index]),
    })),
  );
  const courses = drawn.map(({ course }) => course);
  const soFar = sides.map(({ sweep }) => !sweep.head.finished);
  const stepsBy = (by) => drawn.map((one) => stepsOf(one.course, one.metric, by));
  const steps = { time: stepsBy("time"), trials: stepsBy("trials") };
  const fit = rangeOfCourses(steps.time);
  for (const axis of progressAxes(Math.max(...sides.map(({ sweep }) => sweep.head.seconds)))) {
    const lines = drawn.flatMap((one, index) => courseLines(one.sweep, steps[axis.by][index], one.metric, axis, one));
    await chart(`compare-${axis.by}`, {
      title: `Best so far, by ${axis.by}`,
      traces: isOne ? lines : [...lines.map((line) => ({ ...line, showlegend: false })), ...legendOf(searches, soFar)],
      unit: axis.unit,
      height: isOne ? 380 : 460,
      note: [
        !lines.length && "No point has a result.",
        thinLineNote(courses),
        repeatNote(courses),
        axis.by === "time" && fit.note,
        searches.length > KINDS.length && `The first ${KINDS.length} searches are drawn. Filter for others.`,
      ],
      layout: {
        xaxis: courseAxis(axis, lines),
        yaxis: { title: axisTitle(metric.name), ...fit.axis },
        margin: { ...COURSE_MARGIN },
        legend: { font: { size: isOne ? 12 : 11 } },
      },
    });
  }
}

// The other sweep's is narrow and lies over this one's, which is wide and pale, so that equal results both show.
function lookOfSide(side, color) {
  if (SIDES[side] === "other") return { line: { color, width: 2.5, dash: "dot" }, marker: { size: 7 } };
  return { line: { color: `${color}70`, width: 5 }, marker: { size: 13 } };
}

// An entry for each sweep, and one for each search, by its values alone.
function legendOf(searches, soFar) {
  const entry = (name, look) => ({ name: plain(name), mode: "lines", x: [null], y: [null], ...look });
  const values = ([{ course }]) => course.name.replace(/^[^ =]+=/, "").replace(/ [^ =]+=/g, ", ") || "whole sweep";
  return [
    ...SIDES.map((name, side) =>
      entry(soFar[side] ? `${name}, so far` : name, lookOfSide(side, colour("quiet"))),
    ),
    ...shorten(searches.slice(0, KINDS.length).map(values), innerWidth < 600 ? 12 : 16).map((name, index) =>
      entry(name, { line: { color: KINDS[index], width: 4 } }),
    ),
  ];
}

// A line for each search.
function bestsOf({ sweep, metric, shown, title }) {
  const { head } = sweep;
  const soFar = head.finished ? "" : " so far";
  const searches = [...grouped(shown.points, ({ row }) => row.search)].sort(([a], [b]) => a - b);
  return (searches.length ? searches : [[0, []]]).map(([search, points]) => {
    const best = bestOf(sweep, points, metric);
    const trials = points.reduce((sum, { runs }) => sum + runs.length, 0);
    const result = best
      ? [`${sweep.numberOf(best)}${sweep.shortfall(best.row)}`, `${sweep.describeValue(best, metric)}${soFar}`]
      : [`none${soFar}`, ""];
    return [title, head.searches[search], ...result, String(trials), duration(head.seconds), prose(head.method)];
  });
}

byId("other-file").addEventListener("change", ({ target }) => {
  otherFile = target.files[0] ?? null;
  go({ other: null });
  render();
});
