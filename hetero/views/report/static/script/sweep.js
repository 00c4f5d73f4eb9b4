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
      if (row.point.runs.push(row) === 1) this.points.push(row.point);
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

  describeValue(point, metric) {
    const { mean, std, n } = sampleOf(point, metric);
    if (!point.isRepeated) return metric.label(metric.of(point.row));
    if (mean === null) return "no completed seed";
    const seeds = `mean of ${n}${n < this.head.repeats ? ` of ${this.head.repeats}` : ""} seeds`;
    return `${metric.ofPoints.label(mean)}${std === null ? "" : ` ± ${rounded(std, 2)}`} (${seeds})`;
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
