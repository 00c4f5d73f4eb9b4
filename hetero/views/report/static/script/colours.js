// The colours of statuses, and of any column's values.

// Earlier ones are drawn over later ones.
const LOOKS = ["best", "failed", "diverged", "cancelled", "unfinished", "completed", "pruned"];
const KINDS = [
  "#3f7cc0",
  "#e8862a",
  "#2fa377",
  "#d1495b",
  "#9467bd",
  "#a9825a",
  "#e377c2",
  "#35b5cf",
  "#a6a622",
  "#6a6fd6",
];
const RAMP = ["#5b3d9e", "#4363b8", "#2f8bb0", "#25a995", "#5fbf62", "#b5c436", "#f2a300"];

const darkness = matchMedia("(prefers-color-scheme: dark)");
const themes = new Map();

function colour(name) {
  const key = `${darkness.matches} ${name}`;
  if (!themes.has(key))
    themes.set(key, getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim());
  return themes.get(key);
}

const swatch = (look) => h("i", { class: "swatch", style: `background: var(--${look})` });
const ramp = (index, size) => RAMP[size > 1 ? Math.round((index * (RAMP.length - 1)) / (size - 1)) : 1];

// Gives `classes`, each with a name and a colour, and `of`, which gives a row's class.
// Without a column, the classes are the looks.
function colouring(column) {
  if (!column) {
    const classes = LOOKS.toReversed().map((name) => ({ name, colour: colour(name) }));
    return { classes, of: (row) => classes.find(({ name }) => name === row.look) };
  }
  const values = colouredValues(column);
  const numbers = values.filter(isNumber);
  const rest = { name: values.length > KINDS.length && !column.isScale ? "others" : "none", colour: colour("pruned") };
  const { classes, of } =
    column.isScale && numbers.length > RAMP.length ? inSpans(numbers) : byValue(column, values.slice(0, KINDS.length));
  return { classes: [rest, ...classes], of: (row) => of(column.of(row)) ?? rest };
}

// Those in the filter. If the column has a colour for each of its values, each keeps it under any filter.
function colouredValues(column) {
  if (column.size <= (column.isScale ? RAMP : KINDS).length) return column.values;
  const present = new Set(filtered(column.sweep).rows.map(column.of));
  return column.values.filter((value) => present.has(value));
}

function byValue(column, values) {
  const isOrdered = !column.levels.texts.length && values.length > 2 && values.length <= RAMP.length;
  const classes = values.map((value, index) => ({
    name: column.short(value),
    colour: isOrdered ? ramp(index, values.length) : KINDS[index],
  }));
  return { classes, of: (value) => classes[values.indexOf(value)] };
}

// Each span has equally many of the distinct values.
function inSpans(numbers) {
  const size = Math.min(RAMP.length, numbers.length);
  const highs = Array.from(
    { length: size },
    (_, index) => numbers[Math.ceil(((index + 1) * numbers.length) / size) - 1],
  );
  const ends = [numbers[0], ...highs];
  const classes = highs.map((high, index) => ({
    name: [...new Set([ends[index], high])].map((end) => distinctly(end, [...new Set(ends)], 2)).join(" to "),
    colour: ramp(index, size),
  }));
  return { classes, of: (value) => (isNumber(value) ? classes[placeAmong(highs, value)] : null) };
}
