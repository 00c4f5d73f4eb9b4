// How much of the order of the results each key explains on its own: the correlation ratio on
// ranks, less what chance would give. Ranks keep one blown-up result from deciding it.

const FEWEST_FOR_IMPORTANCE = 8;
const MOST_FOR_IMPORTANCE = 4000;

// For each search, its points with their ranks from 0 to 1. By the objective, a pruned or paused point
// ranks behind all that got further, and a diverged one last. Other metrics rank completed points alone.
function ranked(sweep, points, metric) {
  const standings = [];
  const stride = Math.ceil(points.length / MOST_FOR_IMPORTANCE);
  points.forEach((point, index) => {
    if (index % stride || !sweep.isSearched(point)) return;
    const { status, reached, verdicts } = point.row;
    const { mean } = sampleOf(point, metric);
    const behind = status === "completed" ? -Infinity : status === "diverged" ? 1 : -reached;
    const wasJudged = status === "diverged" || (mean !== null && (status === "pruned" || verdicts.length > 0));
    const counts = status === "completed" ? mean !== null : metric.isObjective && wasJudged;
    if (counts) standings.push({ row: point.row, behind, loss: metric.sign * (mean ?? 0) });
  });
  return [...grouped(standings, ({ row }) => row.search).values()].map((own) => {
    own.sort((a, b) => (a.behind === b.behind ? a.loss - b.loss : a.behind - b.behind));
    for (let first = 0, end = 1; first < own.length; first = end++) {
      while (own[end]?.behind === own[first].behind && own[end].loss === own[first].loss) end++;
      for (let index = first; index < end; index++) own[index].rank = (first + end) / 2 / own.length;
    }
    return own;
  });
}

// Null where the key has one value, or as many as there are points.
function importance(searches, key) {
  let [within, total, withinFreedom, totalFreedom] = [0, 0, 0, 0];
  const squares = (own) => (own.length > 1 ? meanOf(own.map(({ rank }) => rank)).std ** 2 * (own.length - 1) : 0);
  for (const search of searches) {
    const own = search.filter(({ row }) => key.of(row) !== null);
    const bins = binsOf(own, key);
    if (bins.length < 2) continue;
    within += bins.reduce((sum, bin) => sum + squares(bin), 0);
    total += squares(own);
    withinFreedom += own.length - bins.length;
    totalFreedom += own.length - 1;
  }
  if (withinFreedom < 2) return null;
  return total > 1e-12 ? Math.max(0, 1 - within / withinFreedom / (total / totalFreedom)) : 0;
}

// By value, or in spans of equally many points where the numbers are many.
function binsOf(standings, key) {
  const rising = Float64Array.from(standings.map(({ row }) => key.of(row)).filter(isNumber)).sort();
  const spans = Math.min(8, Math.max(3, Math.round(Math.sqrt(rising.length / 2))));
  const isDense = new Set(rising).size > Math.max(spans, Math.min(12, rising.length / 2));
  const binOf = (value) =>
    isDense && isNumber(value) ? Math.floor((spans * placeAmong(rising, value)) / rising.length) : value;
  return [...grouped(standings, ({ row }) => binOf(key.of(row))).values()];
}

// `found` has the keys with their parts, the largest first. `size` counts the points behind them.
function importances(sweep, points, metric) {
  const searches = ranked(sweep, points, metric);
  const size = searches.reduce((sum, own) => sum + own.length, 0);
  const keys = size < FEWEST_FOR_IMPORTANCE ? [] : sweep.keys;
  const found = keys
    .map((key) => [key, importance(searches, key)])
    .filter(([, part]) => part !== null)
    .sort((a, b) => b[1] - a[1]);
  return { found, size };
}

// Gives the keys, the most important first.
async function showImportance(sweep, shown, metric) {
  const { found, size } = importances(sweep, shown.points, metric);
  const labels = shorten(
    found.map(([key]) => key.name),
    innerWidth < 600 ? 18 : 30,
  );
  await chart("importance", {
    title: "Importance",
    note: found.length
      ? `The part of the ranking of ${counted(size, "point")} that each key explains alone, beyond chance. What keys do only together isn't counted.${size < 30 ? " With so few points, a key that matters can go unnoticed." : ""}`
      : `It takes ${FEWEST_FOR_IMPORTANCE} points with a result, and a key that varies among them.`,
    traces: found.length
      ? [
          {
            type: "bar",
            orientation: "h",
            width: 0.6,
            marker: { color: colour("completed") },
            hoverinfo: "text",
            x: found.map(([, part]) => part),
            text: found.map(([, part]) => (part < 0.005 ? "none found" : percent(part))),
            textposition: "outside",
            cliponaxis: false,
            hovertext: found.map(([key]) => tip([key.name])),
            y: found.map((_, index) => index),
          },
        ]
      : [],
    layout: {
      showlegend: false,
      xaxis: { range: [0, 1.1], tickformat: ".0%", tickvals: [0, 0.25, 0.5, 0.75, 1] },
      yaxis: {
        tickvals: found.map((_, index) => index),
        ticktext: labels.map((label) => `${plain(label)} `),
        autorange: "reversed",
        showgrid: false,
      },
    },
    height: Math.max(140, 60 + 34 * found.length),
    isFixed: true,
  });
  return found.map(([key]) => key);
}
