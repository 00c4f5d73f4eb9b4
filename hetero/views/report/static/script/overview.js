// What won, the paper's table, what went wrong, and where it all came from.

const MOST_CAUSES = 30;
const MOST_LINKS = 60;
const MOST_LISTED = 20;
let paperFormats = {};

async function showOverview(source, shown) {
  const { sweep } = source;
  const { head } = sweep;
  const hasRemarks = head.about_searches.length + head.edges.length > 0;
  fill(
    byId("winner"),
    winners(sweep, shown, head.finished ? "" : " so far"),
    ahead(sweep, shown),
    bestOfFiltered(sweep, shown),
    hasRemarks && !shown.isAll && quiet("Of the whole sweep, whatever the filter:"),
    aboutSearches(head),
    head.edges.map(notice),
  );
  fill(byId("repeats"), repeatedPoints(sweep, shown));
  fill(byId("failures"), failures(sweep, shown.rows));
  fill(byId("provenance"), provenance(head.provenance));
  await showProgress(sweep, shown);
  // It takes long for a large sweep, and no filter changes it, so the rest doesn't wait for it.
  (sweep.paper ??= source.paper()).then(
    (found) => source.sweep === sweep && fill(byId("paper"), paper(found, shown)),
    report,
  );
}

function winners(sweep, shown, soFar) {
  const { head } = sweep;
  const aims = head.objectives.map(([name, direction]) => `${direction} ${name}`).join(", ");
  if (!head.winners.length) {
    return [h("h2", null, `No winner${soFar}`), quiet(sweep.rows.length ? head.no_winner : "No trial has started.")];
  }
  const won = new Map(head.winners.map((winner) => [sweep.byNumber.get(winner.runs[0]).point, winner]));
  if (hasOneWinner(sweep)) return soleWinner(sweep, shown, soFar, ...won.entries().next().value);
  const bests = shown.isAll ? [...won.keys()] : sweep.bestsAmong(shown.points);
  const where = shown.isAll ? "" : " in the filter";
  const listed = bests.length > 0 && pointTable(sweep, bests, won);
  if (!head.search_keys.length) {
    const [noun, rivals] = bests[0]?.isRepeated ? ["point", "no other with all its seeds"] : ["trial", "no other"];
    const which = `${counted(bests.length, noun)} that ${rivals} beats on every objective: ${aims}`;
    return [h("h2", null, `Pareto front${where}${soFar}`, h("small", null, which)), listed];
  }
  const searches = new Set(shown.isAll ? head.searches.keys() : shown.points.map(({ row }) => row.search));
  const valued = new Set(bests.map(({ row }) => row.search));
  const which = `${counted(searches.size, "search", "searches")}, each chosen on its own: ${aims}`;
  const lack = shown.isAll ? "winner" : "result in the filter";
  return [
    h("h2", null, `The best of each search${where}${soFar}`, h("small", null, which)),
    listed,
    head.searches.map((name, at) => searches.has(at) && !valued.has(at) && quiet(`${name} has no ${lack}.`)),
  ];
}

const hasOneWinner = ({ objectives, head }) => objectives.length === 1 && !head.search_keys.length;

function soleWinner(sweep, shown, soFar, point, best) {
  const [metric] = sweep.objectives;
  const row = sweep.byNumber.get(best.trial);
  const how = point.isRepeated
    ? ` mean of ${sweep.seedsOf(point, metric)}`
    : row.scored_step !== row.steps
      ? `, at step ${row.scored_step}`
      : "";
  return [
    h(
      "h2",
      null,
      h("span", null, swatch("best"), `Best${soFar}: trial `, trialLink(best.trial), cutShort(best)),
      !shown.points.includes(point) && h("small", null, "of the whole sweep; the filter leaves it out"),
    ),
    h(
      "dl",
      { class: "figures" },
      figure(`${metric.name}, ${metric.sign < 0 ? "highest" : "lowest"}${how}`, sweep.valueText(point, metric), true),
      closingMetrics(sweep).map(
        (own) => sweep.valueText(point, own) && figure(own.name, closingText(sweep, point, own)),
      ),
      sweep.keys.map((key) => key.of(row) !== null && figure(key.name, key.label(key.of(row)))),
    ),
    howToRun(best),
  ];
}

const closingMetrics = ({ head, metrics }) => metrics.filter(({ name }) => head.closing.includes(name));

// Some of a point's seeds may lack it.
function closingText(sweep, point, metric) {
  const [text, { n }, { repeats }] = [sweep.valueText(point, metric), sampleOf(point, metric), sweep.head];
  return point.isRepeated && text && n < repeats ? `${text} (${n}/${repeats})` : text;
}

function repeatedPoints(sweep, shown) {
  const [metric] = sweep.objectives;
  if (!metric || sweep.head.search_keys.length) return null;
  const points = shown.points.filter((point) => point.isRepeated && sampleOf(point, metric).n);
  points.sort((a, b) => a.place - b.place);
  const order = hasOneWinner(sweep) ? `best in ${metric.name} first` : `the Pareto front, then by ${metric.name}`;
  return (
    points.length > 0 && [
      h(
        "h2",
        null,
        "Repeated points",
        h("small", null, `mean ± standard deviation, ${order}; a point that lacks runs comes last`),
      ),
      pointTable(sweep, points.slice(0, MOST_LISTED)),
      points.length > MOST_LISTED && quiet(`And ${points.length - MOST_LISTED} more, which hetero table lists.`),
    ]
  );
}

function aboutSearches({ about_searches: paragraphs, how_to_finish: advice }) {
  return (
    paragraphs.length > 0 &&
    h(
      "div",
      { id: "about-searches" },
      paragraphs.map((text) => h("p", null, text)),
      advice && [quiet(advice[0]), command(advice[1])],
    )
  );
}

const cutShort = (point) => point.cut_short && `, ${point.cut_short}`;

function howToRun({ command: line, schedule }) {
  if (!schedule.length) return line && command(line);
  return [
    quiet("Population-based training changed its values on the way, so no single command repeats it."),
    schedule.map(([step, values]) => h("p", null, `from step ${step}: `, h("code", null, values))),
  ];
}

function bestOfFiltered(sweep, shown) {
  if (shown.isAll || !hasOneWinner(sweep)) return null;
  const [best] = sweep.bestsAmong(shown.points);
  if (!best) return quiet("No trial in the filter has a result.");
  const soFar = sweep.head.finished ? "" : " so far";
  return h("p", { id: "filtered-best" }, `Best in the filter${soFar}: `, standing(sweep, best));
}

// A trial that hasn't ended can't win, however good it looks.
function ahead(sweep, shown) {
  const [metric] = sweep.objectives;
  const passes = (number) => shown.isAll || shown.rows.includes(sweep.byNumber.get(number));
  const leaders = sweep.head.leaders.filter(([number]) => passes(number));
  const lines = leaders.slice(0, MOST_LISTED).map(([number, value]) => {
    const row = sweep.byNumber.get(number);
    const search = sweep.head.searches[row.search];
    return h(
      "p",
      null,
      `Ahead${search && ` for ${search}`}, but not finished: trial `,
      trialLink(number),
      `${sweep.shortfall(row)}, ${metric.name} = ${metric.label(value)}`,
    );
  });
  return lines.length > 0 && h("div", { id: "ahead" }, lines);
}

function standing(sweep, point) {
  const [{ row }, [metric]] = [point, sweep.objectives];
  return [
    "trial ",
    trialLink(sweep.numberOf(point)),
    sweep.shortfall(row),
    `, ${metric.name} = ${sweep.describeValue(point, metric)}`,
  ];
}

const valueCell = (column, row) => {
  const [whole, short] = [column.label(column.of(row)), column.short(column.of(row))];
  return whole === short ? whole : h("span", { title: whole }, short);
};

// A long name may break after its dots and slashes, and a long part of it after an underscore.
function breakable(name) {
  const parts =
    name.length > 20 ? name.split(/(?<=[./])/).flatMap((part) => part.match(/.{1,22}(?:_|$)|.{1,22}/gs) ?? []) : [name];
  return parts.map((part, index) => [index > 0 && h("wbr"), part]);
}

// With `won`, which has the winners by their points, it gives commands too.
function pointTable(sweep, points, won) {
  const { head } = sweep;
  const [outer, inner] = [true, false].map((wanted) =>
    sweep.keys.filter(({ name }) => head.search_keys.includes(name) === wanted),
  );
  const hasSeeds = points.some(({ isRepeated }) => isRepeated);
  const names = (columns) => columns.map(({ name }) => name);
  const headings = [
    ...names(outer),
    "trial",
    ...names(sweep.objectives),
    ...names(closingMetrics(sweep)),
    ...(hasSeeds ? ["mean of"] : []),
    ...names(inner),
  ];
  const made = table(
    [...headings.map(breakable), ...(won ? ["command"] : [])],
    points.map((point) => {
      const winner = won?.get(point);
      const number = winner?.trial ?? sweep.numberOf(point);
      const row = sweep.byNumber.get(number);
      const how = winner ? howToRun(winner) && folded("show", howToRun(winner)) : "on the trial's page";
      return [
        ...outer.map((key) => h("b", null, valueCell(key, row))),
        [trialLink(number), winner ? cutShort(winner) : sweep.shortfall(point.row)],
        ...sweep.objectives.map((metric) => sweep.valueText(point, metric)),
        ...closingMetrics(sweep).map((metric) => closingText(sweep, point, metric)),
        ...(hasSeeds ? [point.isRepeated && sweep.seedsOf(point, sweep.objectives[0])] : []),
        ...inner.map((key) => valueCell(key, row)),
        ...(won ? [how] : []),
      ];
    }),
  );
  if (!won) return made;
  // An unfolded command stays with its search, or on a front with its point, whatever rows and columns come.
  for (const [index, line] of made.querySelectorAll("tbody tr").entries()) {
    line.dataset.key = sweep.objectives.length > 1 ? points[index].first : points[index].row.search;
    line.lastChild.dataset.key = "command";
  }
  return made;
}

function paper(found, shown) {
  if (!found) return null;
  paperFormats = found.formats;
  const labels = found.keys.map((_, index) =>
    shorten(
      found.rows.map(([own]) => own[index]),
      40,
    ),
  );
  const text = ([number, marks, isBold]) => [isBold ? h("b", null, number) : number, marks];
  return [
    h(
      "h2",
      null,
      "The paper's table",
      !shown.isAll && h("small", null, "of the whole sweep: a filter can't choose a paper's numbers"),
      h(
        "span",
        { class: "controls" },
        [
          ["LaTeX", "latex"],
          ["Markdown", "markdown"],
          ["CSV", "csv"],
        ].map(([label, format]) =>
          button(label, "paper", { "data-format": format, "aria-label": `Save the table as ${label}` }),
        ),
      ),
    ),
    table(
      [...found.keys, ...found.headings].map(breakable),
      found.rows.map(([, texts], row) => [...labels.map((own) => own[row]), ...texts.map(text)]),
    ),
    quiet(found.caption),
    command(found.command),
  ];
}

actions.paper = ({ dataset: { format } }) =>
  save(`table.${{ latex: "tex", markdown: "md", csv: "csv" }[format]}`, paperFormats[format], "text/plain");

// Only trials with the very same error are told together.
function failures(sweep, rows) {
  const { mishaps } = sweep.head.timeline;
  const found = [];
  for (const row of rows) {
    if (row.look === "failed")
      found.push({ rank: 0, what: row.status, error: row.error ?? "No reason was recorded.", row });
    if (row.look === "diverged")
      found.push({ rank: 1, what: row.status, error: row.error ?? "The objective was NaN or infinite.", row });
    for (const { ending, error } of row.attempts) {
      if (mishaps[ending]) found.push({ rank: 2, what: mishaps[ending], error: error ?? row.error ?? "", row });
    }
  }
  const causes = [...grouped(found, ({ what, error }) => `${what}\n${error}`).values()];
  causes.sort((a, b) => a[0].rank - b[0].rank || b.length - a.length);
  const told = causes.slice(0, MOST_CAUSES);
  const lines = told.map(([{ error }]) => error.trim().split("\n"));
  return (
    causes.length > 0 && [
      h("h2", null, "What went wrong"),
      told.map((same, index) => {
        const numbers = [...new Set(same.map(({ row }) => row.number))].sort((a, b) => a - b);
        return h(
          "div",
          { class: "failure", "data-key": `${same[0].what}\n${same[0].error}` },
          h(
            "p",
            null,
            h("b", null, `${counted(numbers.length, "trial")} ${same[0].what}`),
            " ",
            h("code", null, tellingLines(lines, index)),
          ),
          quiet(
            numbers.length > 1 ? "trials " : "trial ",
            numbers.slice(0, MOST_LINKS).map((number) => [trialLink(number), " "]),
            numbers.length > MOST_LINKS && "…",
          ),
          lines[index].length > 1 && folded("The whole error", h("pre", null, same[0].error)),
        );
      }),
      causes.length > told.length &&
        quiet(`And ${counted(causes.length - told.length, "other cause")}. Each trial's page has its own.`),
    ]
  );
}

// An error's first line, and the first one in which it differs from another that starts alike.
function tellingLines(errors, index) {
  const own = errors[index];
  const alike = errors.filter((other) => other !== own && other[0] === own[0]);
  const differing = own.find((line, at) => alike.some((other) => other[at] !== line));
  return [own[0], differing]
    .filter(Boolean)
    .map((line) => line.trim().slice(0, 300))
    .join(" … ");
}

function provenance({ commands, facts, packages }) {
  return [
    h("h2", null, "Provenance"),
    commands.map(([time, line], index) => [
      quiet(`${index ? "Resumed" : "Launched"} ${moment(time)}`),
      line && command(line),
    ]),
    h(
      "dl",
      { class: "facts" },
      facts.map(([name, text]) => [h("dt", null, name), h("dd", null, text)]),
    ),
    packages.length > 0 && folded(`All ${packages.length} packages`, quiet(packages.join(", "))),
  ];
}
