// The table of trials, a page at a time, and its export.

const PAGE_ROWS = 50;
const MOST_METRIC_COLUMNS = 24;

// The first two stay in place when the table scrolls sideways.
function tableColumns(sweep) {
  const [trial, status, ...facts] = sweep.facts;
  const metrics = sweep.metrics.slice(sweep.objectives.length, MOST_METRIC_COLUMNS);
  return [trial, ...sweep.objectives, status, ...sweep.keys, ...metrics, ...facts];
}

// Numbers, then texts, then gaps, whichever way it goes. Without a setting, the best come first.
function sorted(sweep, rows) {
  const column = sweep.columns.get(setting("sort"));
  if (!column) return rows;
  const sign = setting("down") ? -1 : 1;
  const places = new Map(
    column.values.map((value, index) => [value, (isNumber(value) ? 0 : 2 * column.size) + sign * index]),
  );
  const placed = rows.map((row) => [places.get(column.of(row)) ?? 4 * column.size, row]);
  return placed.sort(([a], [b]) => a - b).map(([, row]) => row);
}

function usualOrder({ head, objectives, hasRepeats }) {
  if (!objectives.length) return "completed first";
  const isSeveral = head.searches.length > 1;
  const best = isSeveral ? "each search's best first, then each one's next" : "best first";
  const front = `${isSeveral ? "each search's" : "the"} Pareto front first, then by ${objectives[0].name}`;
  return `${objectives.length > 1 ? front : best}${hasRepeats ? " (seeds go by their mean)" : ""}`;
}

function showTrials({ sweep }, shown) {
  const columns = tableColumns(sweep);
  const pages = Math.max(1, Math.ceil(shown.rows.length / PAGE_ROWS));
  const page = Math.min(pages, Math.max(1, parseInt(setting("page")) || 1));
  const rows = sorted(sweep, shown.rows).slice((page - 1) * PAGE_ROWS, page * PAGE_ROWS);
  const heading = ({ id, name }) => {
    const way = setting("sort") === id && (setting("down") ? "descending" : "ascending");
    return h(
      "th",
      { "aria-sort": way },
      h("a", { href: link({ sort: id, down: way === "ascending" ? 1 : null, page: null }) }, breakable(name)),
    );
  };
  const cell = (column, row) => {
    if (column.id === "fact:trial") return trialLink(row.number);
    return [column.id === "fact:status" && swatch(row.look), valueCell(column, row)];
  };
  const turn = (label, to) => button(label, "page", { "data-page": to, disabled: to < 1 || to > pages });
  const hidden = Math.max(0, sweep.metrics.length - MOST_METRIC_COLUMNS);
  fill(
    byId("trials"),
    h(
      "h2",
      null,
      "Trials",
      h(
        "small",
        null,
        setting("sort")
          ? h("a", { href: link({ sort: null, down: null, page: null }) }, usualOrder(sweep))
          : `${usualOrder(sweep)}; a heading sorts`,
      ),
      h(
        "span",
        { class: "controls" },
        button("Export CSV", "export"),
        pages > 1 && [turn("Previous", page - 1), `page ${page} of ${pages}`, turn("Next", page + 1)],
      ),
    ),
    table(
      columns.map(heading),
      rows.map((row) => columns.map((column) => cell(column, row))),
      { marked: (index) => rows[index].look === "best" },
    ),
    quiet(
      [
        !rows.length && (sweep.rows.length ? "No trial passes the filter." : "No trial has started."),
        "Each metric is that of the step that scored the trial, as in hetero table.",
        hidden && `The export has ${counted(hidden, "more metric")}.`,
        sweep.head.metrics_left_out && `results.csv has ${counted(sweep.head.metrics_left_out, "more metric")}.`,
      ]
        .filter(Boolean)
        .join(" "),
    ),
  );
}

actions.page = ({ dataset }) => go({ page: dataset.page });
actions.export = () => {
  const rows = sorted(current.sweep, filtered(current.sweep).rows);
  current.export().then(({ header, lines }) => {
    // Without the mark at its start, Excel takes the file for another encoding.
    save("trials.csv", `\ufeff${header}${rows.map(({ number }) => lines[number]).join("")}`, "text/csv");
  }, report);
};
