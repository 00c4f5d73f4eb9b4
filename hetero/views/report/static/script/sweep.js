// A sweep as the views use it. A row is a trial; a point is a trial, or all seeds of a repeated one.

const LOOK_OF_STATUS = {
  completed: "completed",
  pruned: "pruned",
  failed: "failed",
  "timed out": "failed",
  diverged: "diverged",
  cancelled: "cancelled",
};
const lookOf = (status) => LOOK_OF_STATUS[status] ?? "unfinished";
// Its values are from before the end of its training.
const isEarly = (row) => row.status === "pruned" || row.look === "unfinished";

class Sweep {
  // `rows` come best first, and so do the points.
  constructor(head, rows) {
    Object.assign(this, { head, rows, points: [], byNumber: new Map() });
    const won = new Set(head.winners.flatMap((winner) => winner.runs));
    const repeated = new Map();
    for (const row of rows) {
      const isRepeated = row.repeat_of !== null;
      const isBest = won.has(row.number) && (!isRepeated || row.status === "completed");
      row.look = isBest ? "best" : lookOf(row.status);
      row.point = repeated.get(row.repeat_of) ?? { row, runs: [], isRepeated, look: row.look, first: row.number };
      row.point.first = Math.min(row.point.first, row.number);
      if (row.point.runs.push(row) === 1) row.point.place = this.points.push(row.point);
      if (row.means) row.point.means = row.means;
      if (isRepeated) repeated.set(row.repeat_of, row.point);
      if (row.status === "completed" && row.point.row.status !== "completed")
        Object.assign(row.point, { row, look: row.look });
      this.byNumber.set(row.number, row);
    }
    this.hasRepeats = repeated.size > 0;
    Object.assign(this, columnsOf(this));
    this.objectives = this.metrics.filter((column) => column.isObjective);
    this.columns = new Map(
      [...this.keys, ...this.metrics, ...this.means, ...this.facts].map((column) => [column.id, column]),
    );
  }

  // Under repeat_top, the repeats come after the search, and are no part of it.
  isSearched(point) {
    return !(point.isRepeated && this.head.repeat_top);
  }

  winnerFor(row) {
    return this.head.winners.map(({ trial }) => this.byNumber.get(trial)).find(({ search }) => search === row.search);
  }

  // The points that have a result, without a search's own run whose fresh seeds all gave none.
  contenders(points, metric) {
    const ruledOut = new Set(this.head.ruled_out);
    return points.filter((point) => sampleOf(point, metric).n && !ruledOut.has(point.row.number));
  }

  // Of these points, the best of each search, or its Pareto front. The searches come in their order.
  bestsAmong(points) {
    const searches = grouped(this.contenders(points, this.objectives[0]), ({ row }) => row.search);
    const inOrder = [...searches].sort(([a], [b]) => a - b);
    return inOrder.flatMap(([, own]) => {
      const best = own.reduce((one, other) => (other.place < one.place ? other : one));
      return this.objectives.length > 1 ? this.frontOf(own.filter((one) => this.tier(one) === this.tier(best))) : best;
    });
  }

  // Only points of one tier can beat each other, as in the summary.
  tier(point) {
    if (!point.isRepeated) return isEarly(point.row) ? "early" : "completed";
    return sampleOf(point, this.objectives[0]).n < this.head.repeats ? "lacks seeds" : "repeated";
  }

  frontOf(points) {
    const lossOf = (point) => this.objectives.map((metric) => metric.sign * (sampleOf(point, metric).mean ?? NaN));
    const order = (a, b) => a.loss.map((value, at) => value - b.loss[at]).find(Boolean) ?? 0;
    const beats = (a, b) => a.loss.every((value, at) => value <= b.loss[at]) && order(a, b) < 0;
    const valued = points.map((point) => ({ point, loss: lossOf(point) })).filter(({ loss }) => !loss.includes(NaN));
    const front = [];
    for (const one of valued.sort(order)) if (!front.findLast((other) => beats(other, one))) front.push(one);
    return front.map(({ point }) => point);
  }

  // For a trial that isn't whole, how far it got.
  shortfall(row) {
    if (isEarly(row)) return `, ${row.status} at ${this.reach(row)}`;
    return row.cut_short ? `, ${row.cut_short}` : "";
  }

  // The trial that a point goes by, as in the summary.
  numberOf({ row }) {
    return this.head.winners.find(({ runs }) => runs.includes(row.number))?.trial ?? row.repeat_of ?? row.number;
  }

  reach(row) {
    return this.head.budget_key ? `${this.head.budget_key}=${row.reached}` : `step ${row.steps}`;
  }

  // A trial's value, or a repeated point's mean and deviation. An earlier release's file has no `means`.
  valueText(point, metric) {
    if (!point.isRepeated) return metric.label(metric.of(point.row));
    return point.means?.[metric.index] ?? metric.label(sampleOf(point, metric).mean);
  }

  seedsOf(point, metric) {
    const { n } = sampleOf(point, metric);
    return n < this.head.repeats ? `${n} of ${this.head.repeats} seeds` : `${n} seeds`;
  }

  describeValue(point, metric) {
    const text = this.valueText(point, metric);
    if (!point.isRepeated) return text;
    return text ? `${text} (mean of ${this.seedsOf(point, metric)})` : "no completed seed";
  }

  // The lines of a point's tooltip.
  describe(point, metrics) {
    const { row } = point;
    const how = this.shortfall(row) || `, ${row.status}`;
    const who = point.isRepeated ? `the seeds of trial ${row.repeat_of}` : `trial ${row.number}${how}`;
    const keys = this.keys.slice(0, 10).filter((key) => key.of(row) !== null);
    return [
      who,
      ...metrics.map((metric) => `${metric.name} = ${this.describeValue(point, metric)}`),
      ...keys.map((key) => `${key.name} = ${key.short(key.of(row))}`),
    ];
  }
}
