// The one filter of all views. A clause is [column, values], or [column, low, high] with null for no end.

const MOST_OFFERED_VALUES = 200;

function readClauses() {
  const isEnd = (end) => end === null || isNumber(end);
  const isWhole = (one) =>
    Array.isArray(one) && typeof one[0] === "string" && (Array.isArray(one[1]) || (isEnd(one[1]) && isEnd(one[2])));
  try {
    return JSON.parse(setting("filter") ?? "[]").filter(isWhole);
  } catch {
    return []; // an address that was cut short; the count says that all trials are shown
  }
}

function setClauses(clauses) {
  go({ filter: clauses.length ? JSON.stringify(clauses) : null, page: null });
}

// Each takes the place of an earlier clause on its column.
function narrow(clauses) {
  setClauses([...readClauses().filter(([id]) => !clauses.some(([own]) => own === id)), ...clauses]);
}

// The rows that pass, and the points that have such a row. A clause on a column that the sweep lacks is passed over.
function filtered(sweep) {
  let { rows } = sweep;
  for (const [id, low, high] of readClauses()) {
    const column = sweep.columns.get(id);
    if (!column) continue;
    const passes = Array.isArray(low) ? (value) => low.includes(value) : inRange(column, low, high);
    rows = rows.filter((row) => passes(column.of(row)));
  }
  const isAll = rows.length === sweep.rows.length;
  return { rows, isAll, points: isAll ? sweep.points : [...new Set(rows.map((row) => row.point))] };
}

function inRange(column, low, high) {
  const [least, most] = [
    low === null ? -Infinity : column.outTo(low, -1),
    high === null ? Infinity : column.outTo(high, 1),
  ];
  return (value) => (isNumber(value) || isWholeFloat(value)) && Number(value) >= least && Number(value) <= most;
}

function describeClause(sweep, [id, low, high]) {
  const column = sweep.columns.get(id);
  if (!column) return `${id.replace(/^\w+:/, "")} (not in this sweep)`;
  if (Array.isArray(low))
    return `${column.title} is ${low.map((value) => (value === null ? "unset" : column.short(value))).join(" or ")}`;
  return `${column.title}${low === null ? "" : ` from ${low}`}${high === null ? "" : ` up to ${high}`}`;
}

function showFilter(sweep, shown) {
  const clauses = readClauses();
  offer(byId("filter-column"), optionsOf([...sweep.columns.values()]));
  offerValues(sweep);
  fill(
    byId("clauses"),
    clauses.map((clause, index) => {
      const text = describeClause(sweep, clause);
      return button(`${text} ×`, "unfilter", { "data-index": index, "aria-label": `Remove the filter: ${text}` });
    }),
  );
  const all = counted(sweep.rows.length, "trial");
  fill(byId("count"), clauses.length ? `${shown.rows.length.toLocaleString("en")} of ${all}` : all);
}

function offerValues(sweep) {
  const column = sweep.columns.get(byId("filter-column").value);
  const { numbers, texts } = column.levels;
  const values = numbers.length > MOST_OFFERED_VALUES ? texts : column.values;
  const sizes = values.length ? grouped(sweep.rows, column.of) : new Map();
  const options = values.map((value) => [JSON.stringify(value), `${column.short(value)} (${sizes.get(value).length})`]);
  offer(byId("filter-value"), [["", "…"], ...options]);
  byId("filter-is").hidden = !values.length;
  byId("filter-range").hidden = numbers.length < 2;
}

function addClause() {
  const [id, value] = [byId("filter-column").value, byId("filter-value").value];
  const boxes = [byId("filter-low"), byId("filter-high")];
  const ends = boxes.map((box) => (box.value.trim() ? Number(box.value) : null));
  const wrong = boxes.find((_, index) => ends[index] !== null && !Number.isFinite(ends[index]));
  if (wrong) return objectTo(wrong, "Give a number, such as 0.01 or 3e-4.");
  if (!ends.includes(null) && ends[0] > ends[1]) return objectTo(boxes[1], "The upper end is below the lower one.");
  if (value) {
    const [, earlier = []] = readClauses().find(([own, values]) => own === id && Array.isArray(values)) ?? [];
    narrow([[id, [...new Set([...earlier, JSON.parse(value)])]]]);
  } else if (ends.some(isNumber)) narrow([[id, ...ends]]);
  else return objectTo(byId("filter-is").hidden ? boxes[0] : byId("filter-value"), "Choose a value or a range.");
  clearEntries();
}

function objectTo(box, why) {
  box.setCustomValidity(why);
  box.reportValidity();
}

function clearEntries(ids = ["filter-value", "filter-low", "filter-high"]) {
  for (const id of ids) byId(id).value = "";
}

actions.unfilter = ({ dataset }) => {
  setClauses(readClauses().filter((_, index) => index !== Number(dataset.index)));
  byId("filter-column").focus({ preventScroll: true });
};
byId("filter").addEventListener("submit", (event) => {
  event.preventDefault();
  addClause();
});
byId("filter").addEventListener("input", ({ target }) => {
  for (const box of byId("filter").elements) box.setCustomValidity("");
  // A value and a range exclude each other.
  if (target.id === "filter-column") clearEntries();
  else clearEntries(target.id === "filter-value" ? ["filter-low", "filter-high"] : ["filter-value"]);
});
