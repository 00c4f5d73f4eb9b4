// The one filter of all views. A clause is [column, values], or [column, low, high] with null for no end.
// Clauses on one column are alternatives, and a trial must pass one for each column.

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

// The filter with each of these in the place of the earlier clauses on its column.
const narrowed = (clauses) => [...readClauses().filter(([id]) => !clauses.some(([own]) => own === id)), ...clauses];

// The clauses that a column has once this one is added. It replaces those that it overlaps, and the others stay.
function joined(column, clause) {
  const [id, low, high] = clause;
  const values = column.values.filter(testOf(column, clause));
  const earlier = readClauses().filter(([own]) => own === id);
  const apart = earlier.filter((one) => !values.some(testOf(column, one)));
  if (Array.isArray(low)) {
    const listed = apart.flatMap(([, own]) => (Array.isArray(own) ? own : []));
    return [...apart.filter(([, own]) => !Array.isArray(own)), [id, [...listed, ...low]]];
  }
  // "From" and then "up to" are the ends of one range.
  const met = earlier.filter((one) => !apart.includes(one));
  const from = low ?? met.find(([, , to]) => to === null)?.[1] ?? null;
  const to = high ?? met.find(([, own]) => own === null)?.[2] ?? null;
  return [...apart, [id, from, to]];
}

// What a drag has covered. It changes nothing if it leaves no trial, and a whole axis gives no clause.
// `place` gives the clauses that a column is to have.
function brushed(sweep, covered, place = (_, clause) => [clause]) {
  const isWhole = ([id, low, high]) =>
    Array.isArray(low) ? low.length === sweep.columns.get(id).size : low === null && high === null;
  const clauses = covered.filter((clause) => !isWhole(clause));
  if (!clauses.length || !passing(sweep, narrowed(clauses)).length) return;
  setClauses(narrowed(clauses.flatMap((clause) => place(sweep.columns.get(clause[0]), clause))));
}

// The rows that pass, and the points that have such a row.
function filtered(sweep) {
  const rows = passing(sweep, readClauses());
  const isAll = rows.length === sweep.rows.length;
  return { rows, isAll, points: isAll ? sweep.points : pointsOf(sweep, rows) };
}

function pointsOf(sweep, rows) {
  const points = rows.map((row) => row.point);
  return sweep.hasRepeats ? [...new Set(points)] : points;
}

// A clause on a column that the sweep lacks is passed over.
function passing(sweep, clauses, rows = sweep.rows) {
  for (const [id, own] of grouped(clauses, ([id]) => id)) {
    const column = sweep.columns.get(id);
    if (!column) continue;
    const tests = own.map((clause) => testOf(column, clause));
    rows = rows.filter((row) => tests.some((passes) => passes(column.of(row))));
  }
  return rows;
}

function testOf(column, [, low, high]) {
  return Array.isArray(low) ? (value) => low.includes(value) : inRange(column, low, high);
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
      const text = `${clauses[index - 1]?.[0] === clause[0] ? "or " : ""}${describeClause(sweep, clause)}`;
      return button(`${text} ×`, "unfilter", { "data-index": index, "aria-label": `Remove the filter: ${text}` });
    }),
  );
  const all = counted(sweep.rows.length, "trial");
  fill(byId("count"), clauses.length ? `${shown.rows.length.toLocaleString("en")} of ${all}` : all);
}

function offerValues(sweep) {
  const column = sweep.columns.get(byId("filter-column").value);
  const { numbers, texts } = column.levels;
  const all = numbers.length > MOST_OFFERED_VALUES ? texts : column.values;
  // A value joins those that its column has, so only the other columns' clauses bear on its count.
  const others = readClauses().filter(([id]) => id !== column.id);
  const sizes = all.length ? grouped(passing(sweep, others), column.of) : new Map();
  const values = all.filter((value) => sizes.has(value));
  const options = values.map((value) => [JSON.stringify(value), `${column.short(value)} (${sizes.get(value).length})`]);
  offer(byId("filter-value"), [["", "…"], ...options]);
  byId("filter-is").hidden = !all.length;
  byId("filter-range").hidden = numbers.length < 2;
}

function addClause() {
  const [id, value] = [byId("filter-column").value, byId("filter-value").value];
  const boxes = [byId("filter-low"), byId("filter-high")];
  const ends = boxes.map((box) => (box.value.trim() ? Number(box.value) : null));
  const wrong = boxes.find((_, index) => ends[index] !== null && !Number.isFinite(ends[index]));
  if (wrong) return objectTo(wrong, "Give a number, such as 0.01 or 3e-4.");
  if (!ends.includes(null) && ends[0] > ends[1]) return objectTo(boxes[1], "The upper end is below the lower one.");
  const add = (clause) => setClauses(narrowed(joined(current.sweep.columns.get(id), clause)));
  if (value) {
    const [, earlier = []] = readClauses().find(([own, values]) => own === id && Array.isArray(values)) ?? [];
    add([id, [...new Set([...earlier, JSON.parse(value)])]]);
  } else if (ends.some(isNumber)) add([id, ...ends]);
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
