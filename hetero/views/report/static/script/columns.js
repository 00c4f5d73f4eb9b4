// A column is anything that each trial has a value for: a number, a text, or null.

class Column {
  // `kind` is key, metric, mean or fact.
  constructor(sweep, kind, name, of, more) {
    Object.assign(this, { sweep, kind, name, of, id: `${kind}:${name}`, title: name, digits: 4 }, more);
  }

  // Its distinct numbers, rising, and its distinct texts.
  get levels() {
    if (!this.found) {
      const [numbers, texts] = [new Set(), new Set()];
      for (const row of this.sweep.rows) {
        const value = this.of(row);
        if (value !== null) (isNumber(value) ? numbers : texts).add(value);
      }
      this.found = { numbers: Float64Array.from(numbers).sort(), texts: [...texts].sort(collator.compare) };
    }
    return this.found;
  }

  get size() {
    return this.levels.numbers.length + this.levels.texts.length;
  }

  get values() {
    return [...this.levels.numbers, ...this.levels.texts];
  }

  // Whether it belongs on a scale, rather than at a few named places.
  get isScale() {
    const { numbers, texts } = this.levels;
    return this.kind === "metric" || this.kind === "mean"
      ? numbers.length > 0
      : !texts.length && numbers.length > (this.drawnOn ? 0 : 8);
  }

  get isLog() {
    const { numbers } = this.levels;
    const middle = numbers[numbers.length >> 1];
    const spansDecades = numbers.at(-1) > 100 * numbers[0] && numbers.at(-1) > 10 * middle;
    return this.kind === "key" && numbers[0] > 0 && (this.drawnOn ? this.drawnOn === "log" : spansDecades);
  }

  label(value) {
    if (!isNumber(value)) return value ?? "";
    // A short number, such as one that was typed, is shown whole.
    if (Number(value.toPrecision(this.kind === "key" ? 9 : 6)) === value) return rounded(value, 9);
    const text = distinctly(value, this.levels.numbers, this.digits);
    return /^-?\d{1,3}$/.test(text) ? Number(text).toPrecision(this.digits) : text; // a bare 1 would read as exact
  }

  // A range's end, moved by `side` to take in the value that is shown as that number.
  outTo(end, side) {
    const { numbers } = this.levels;
    const beside = numbers[placeAmong(numbers, end) - (side < 0)];
    return isNumber(beside) && Number(this.label(beside)) === end ? beside : end;
  }

  short(value, most = 28) {
    if (typeof value !== "string" || value.length <= most) return this.label(value);
    const { texts } = this.levels;
    const labels = ((this.shortened ??= {})[most] ??= new Map(
      shorten(texts, most).map((label, index) => [texts[index], label]),
    ));
    return labels.get(value) ?? value;
  }
}

// The means of a metric's points. That of a repeated point is written as the sweep's data has it.
class MeanColumn extends Column {
  label(value) {
    this.written ??= new Map(
      this.sweep.points.map((point) => [this.of(point.row), point.means?.[this.index].split(" ")[0]]),
    );
    return this.written.get(value) || super.label(value);
  }
}

function columnsOf(sweep) {
  const { head, rows } = sweep;
  const fact = (name, of, more) => new Column(sweep, "fact", name, of, more);
  const keys = head.keys.map(
    ([name, drawnOn], index) => new Column(sweep, "key", name, (row) => row.params[index], { drawnOn }),
  );
  const metrics = head.metrics.map((name, index) => {
    const direction = head.objectives[index]?.[1];
    const more = {
      index,
      digits: direction ? 5 : 4,
      sign: direction === "maximize" ? -1 : 1,
      isObjective: Boolean(direction),
    };
    const column = new Column(sweep, "metric", name, (row) => row.values[index], more);
    const mean = (row) => sampleOf(row.point, column).mean;
    // What a point is drawn and brushed by.
    column.ofPoints = sweep.hasRepeats
      ? new MeanColumn(sweep, "mean", name, mean, { ...more, title: `${name}, mean of seeds` })
      : column;
    return column;
  });
  const facts = [
    fact("trial", (row) => row.number),
    fact("status", (row) => row.status),
    sweep.hasRepeats && fact("repeat of", (row) => row.repeat_of),
    sweep.hasRepeats && fact("seed", (row) => row.seed),
    rows.some((row) => row.scored_step !== row.steps) && fact("scored at step", (row) => row.scored_step),
    head.budget_key && fact(head.budget_key, (row) => row.attempts.at(-1)?.budget ?? null, { id: "fact:budget" }),
    fact("steps", (row) => row.steps),
    rows.some((row) => row.cut_short) && fact("cut short", (row) => row.cut_short),
    fact("seconds", (row) => row.seconds),
    rows.some((row) => row.workers > 1) && fact("workers", (row) => row.workers),
    fact(
      "ran on",
      (row) =>
        row.attempts
          .map(({ group }) => group)
          .filter((group, at, all) => group !== all[at - 1])
          .join(" → ") || null,
    ),
  ].filter(Boolean);
  return { keys, metrics, facts, means: sweep.hasRepeats ? metrics.map((column) => column.ofPoints) : [] };
}

// Of a repeated point only the completed runs count: any other has its values from an earlier step.
function sampleOf(point, metric) {
  if (!point.isRepeated) {
    const value = metric.of(point.row);
    const counts = isNumber(value) && (point.row.status === "completed" || isEarly(point.row));
    return { mean: counts ? value : null, std: null, n: Number(counts) };
  }
  const values = () => point.runs.filter((run) => run.status === "completed").map(metric.of);
  return ((point.samples ??= {})[metric.id] ??= meanOf(values().filter(isNumber)));
}

const menuLabels = (texts) => shorten(texts, innerWidth < 600 ? 28 : 36);
const optionsOf = (columns) =>
  menuLabels(columns.map(({ title }) => title)).map((label, index) => [columns[index].id, label]);
