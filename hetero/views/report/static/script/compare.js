// Two sweeps in one chart. The other is one that the server has, or a report.html from the reader's disk.

let otherFile = null;
let otherLive = null;

async function otherSource(source) {
  const names = source.isLive ? (await ask("names")).names.filter((name) => name !== source.name) : [];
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
  const titles = shorten([`this: ${sweeps[0].head.title}`, `other: ${sweeps[1].head.title}`], 36);
  const marks = sweeps.map(({ head }) => (head.finished ? "" : " (unfinished)"));
  const sides = sweeps.map((sweep, index) => {
    const [metric, shown] = [sweep.columns.get(shared.id), filtered(sweep)];
    return { sweep, metric, shown, title: titles[index] + marks[index], courses: coursesOf(sweep, shown, metric) };
  });
  const lacking = readClauses().filter(([id]) => sweeps[0].columns.has(id) && !sweeps[1].columns.has(id));
  fill(
    byId("comparison"),
    table(
      ["sweep", "search", "best trial", breakable(shared.name), "trials", "time", "method"],
      sides.flatMap(bestsOf),
    ),
    lacking.map((clause) => notice(`The other sweep can't be filtered for: ${describeClause(sweeps[0], clause)}.`)),
    sweeps[1].head.notices.map((text) => notice(`The other sweep: ${text}`)),
  );
  byId("compared").hidden = false;
  const searches = [...new Set(sides.flatMap(({ courses }) => courses.map(({ name }) => name)))];
  for (const axis of progressAxes(Math.max(...sweeps.map(({ head }) => head.seconds)))) {
    const traces = sides.flatMap(({ sweep, metric, courses, title: name }, side) =>
      courses
        .filter((one) => searches.indexOf(one.name) < KINDS.length)
        .flatMap((one) =>
          courseLines(sweep, one, metric, axis, {
            name: plain(one.name ? `${side ? "other" : "this"}: ${one.name}${marks[side]}` : name),
            line: {
              color: KINDS[searches.length > 1 ? searches.indexOf(one.name) : side],
              dash: side ? "dash" : "solid",
            },
          }),
        ),
    );
    await chart(`compare-${axis.by}`, {
      title: `Best so far, by ${axis.by}`,
      traces,
      unit: axis.unit,
      height: 380,
      note: [
        !traces.length && "No point has a result.",
        thinLineNote(sides.flatMap(({ courses }) => courses)),
        searches.length > KINDS.length && `The first ${KINDS.length} searches are drawn. Filter for others.`,
      ],
      layout: {
        xaxis: { title: axisTitle(axis.title), rangemode: "tozero" },
        yaxis: { title: axisTitle(shared.name) },
      },
    });
  }
}

// A line for each search. The points come best first.
function bestsOf({ sweep, metric, shown, title }) {
  const { head } = sweep;
  const loss = (point) => metric.sign * sampleOf(point, metric).mean;
  const searches = [...grouped(shown.points, ({ row }) => row.search)].sort(([a], [b]) => a - b);
  return (searches.length ? searches : [[0, []]]).map(([search, points]) => {
    const valued = sweep.contenders(points, metric);
    const front = valued.filter(({ look }) => look === "best").sort((a, b) => loss(a) - loss(b));
    const best = front[0] ?? valued[0];
    const trials = points.reduce((sum, { runs }) => sum + runs.length, 0);
    const result = best
      ? [`${sweep.numberOf(best)}${sweep.shortfall(best.row)}`, sweep.describeValue(best, metric)]
      : ["none", ""];
    return [title, head.searches[search], ...result, String(trials), duration(head.seconds), prose(head.method)];
  });
}

byId("other-file").addEventListener("change", ({ target }) => {
  otherFile = target.files[0] ?? null;
  go({ other: null });
  render();
});
