// Numbers, times and labels, written for people.

const isNumber = (value) => typeof value === "number";
// Beside a 1, a key's 1.0 comes as a text.
const isWholeFloat = (value) => typeof value === "string" && /^-?\d+\.0$/.test(value);
const counted = (amount, noun, plural = `${noun}s`) => `${amount.toLocaleString("en")} ${amount === 1 ? noun : plural}`;
const percent = (part) => `${Math.round(100 * part)}%`;
const moment = (time) => `${new Date(time * 1000).toISOString().slice(0, 16).replace("T", " ")} UTC`;
const collator = new Intl.Collator("en", { numeric: true });

function rounded(value, digits) {
  if (Number.isSafeInteger(value) && Math.abs(value) < 1e10) return String(value);
  const near = Number(value.toPrecision(digits));
  const size = Math.abs(Number.isFinite(near) ? near : value);
  if (size >= 10 ** digits && size < 1e7) return value.toFixed(0);
  const text = size < 1e-4 || size >= 1e7 ? (Number.isFinite(near) ? near : value).toExponential() : String(near);
  return text.replace("e+", "e");
}

// With as many digits as it takes to differ from its neighbours among `rising`, and 0.99997 from 1.
function distinctly(value, rising, fewest) {
  const place = placeAmong(rising, value);
  const whole = Math.sign(value) * 10 ** Math.ceil(Math.log10(Math.abs(value)));
  const others = [rising[place - 1], rising[place + (rising[place] === value)]].filter(
    (other) => isNumber(other) && other !== value,
  );
  if (1 - value / whole > 1e-12 && Number.isFinite(whole)) others.push(whole);
  let digits = fewest;
  while (digits < 17 && others.some((other) => rounded(other, digits) === rounded(value, digits))) digits++;
  return rounded(value, digits);
}

// The index of the first that isn't lower.
function placeAmong(rising, value) {
  let low = 0;
  for (let high = rising.length; low < high;) {
    const middle = (low + high) >> 1;
    if (rising[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

function duration(seconds) {
  if (seconds < 59.5) return seconds < 0.01 ? "0 s" : `${Number(seconds.toPrecision(seconds < 10 ? 2 : 3))} s`;
  const [unit, small, amount] = seconds < 3599.5 ? ["min", "s", seconds] : ["h", "min", seconds / 60];
  const rest = Math.round(amount) % 60;
  return `${Math.floor(Math.round(amount) / 60)} ${unit}${rest ? ` ${rest} ${small}` : ""}`;
}

const clockUnit = (seconds) => (seconds < 300 ? [1, "seconds"] : seconds < 18_000 ? [60, "minutes"] : [3600, "hours"]);

// Labels of about `most` characters that differ wherever the texts do.
function shorten(texts, most) {
  const long = texts.filter((text) => text.length > most);
  if (!long.length) return texts;
  const distinct = new Set(texts).size;
  const start = long.length > 1 ? sharedStart(long) : 0;
  const cuts = [
    (text, room) => `…${text.slice(-room).replace(/^[^/._ -]{0,8}[/._ -]/, "")}`,
    (text, room) => `${text.slice(0, Math.floor(room / 3))}…${text.slice(-Math.ceil((2 * room) / 3) + 1)}`,
    (text, room) => `${start ? "…" : ""}${text.slice(start, start + room - 2)}…`,
  ];
  for (let room = most; ; room = Math.ceil(room * 1.3)) {
    for (const cut of cuts) {
      const labels = texts.map((text) => (text.length > room ? cut(text, room) : text));
      if (new Set(labels).size === distinct) return labels;
    }
  }
}

// The length of what all have in front, up to a separator.
function sharedStart([first, ...others]) {
  let length = 0;
  while (length < first.length && others.every((text) => text[length] === first[length])) length++;
  return first.slice(0, length).replace(/[^/._ -]*$/, "").length;
}

// At most so many: the first ones, and others spread evenly over the rest.
function some(items, most) {
  if (items.length <= most) return items;
  const first = most >> 1;
  const stride = (items.length - first) / (most - first);
  return Array.from(
    { length: most },
    (_, index) => items[index < first ? index : first + Math.floor((index - first) * stride)],
  );
}

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (groups.has(key)) groups.get(key).push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

// With the sample standard deviation, which takes two values.
function meanOf(values) {
  const n = values.length;
  const mean = n ? values.reduce((sum, value) => sum + value / n, 0) : null;
  const std = n > 1 ? Math.sqrt(values.reduce((sum, value) => sum + (value - mean) ** 2, 0) / (n - 1)) : null;
  return { mean, std, n };
}
