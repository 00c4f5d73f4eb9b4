// How much of the order of the results each key explains on its own: the correlation ratio on
// ranks, less what chance would give. Ranks keep one blown-up result from deciding it.

const FEWEST_FOR_IMPORTANCE = 8;
const MOST_FOR_IMPORTANCE = 4000;
// The level of the test, for all keys together. Ranks of a few points are coarse, and there it errs up to 0.09.
const FALSE_ALARMS = 0.05;

// Each search keeps enough points to be judged by, so of many small searches some are left out whole.
function thinned(points) {
  const stride = Math.ceil(points.length / MOST_FOR_IMPORTANCE);
  if (stride <= 1) return points;
  const searches = [...grouped(points, ({ row }) => row.search).values()];
  const within = Math.min(stride, Math.ceil(points.length / searches.length / 200));
  const every = (items, step) => items.filter((_, index) => index % step === 0);
  return every(searches, Math.ceil(stride / within)).flatMap((own) => every(own, within));
}

// For each search, its points with their ranks from 0 to 1. By the objective, a pruned or paused point
// ranks behind all that got further, and a diverged one last. Other metrics rank completed points alone.
function ranked(sweep, points, metric) {
  const standings = [];
  thinned(points).forEach((point) => {
    if (!sweep.isSearched(point)) return;
    const { status, reached, verdicts } = point.row;
    const { mean } = sampleOf(point, metric);
    const behind = status === "completed" ? -Infinity : status === "diverged" ? 1 : -reached;
    const wasJudged = status === "diverged" || (mean !== null && (status === "pruned" || verdicts.length > 0));
    const counts = status === "completed" ? mean !== null : metric.isObjective && wasJudged;
    if (counts) standings.push({ row: point.row, behind, loss: metric.sign * (mean ?? 0) });
  });
  return [...grouped(standings, ({ row }) => row.search).values()].map((found) => {
    found.sort((a, b) => (a.behind === b.behind ? a.loss - b.loss : a.behind - b.behind));
    // A point that was drawn again had the same seed, so it tells nothing new.
    const own = [...grouped(found, ({ row }) => JSON.stringify(row.params)).values()].map(([first]) => first);
    for (let first = 0, end = 1; first < own.length; first = end++) {
      while (own[end]?.behind === own[first].behind && own[end].loss === own[first].loss) end++;
      for (let index = first; index < end; index++) own[index].rank = (first + end) / 2 / own.length;
    }
    return own;
  });
}

// The key's `part`, and the `chance` of one as large if the key doesn't matter. Null with too few points
// that have the key, and where it has one value, or as many as there are points.
function importance(searches, key) {
  let [within, total, withinFreedom, totalFreedom, most] = [0, 0, 0, 0, 0];
  const squares = (own) => (own.length > 1 ? meanOf(own.map(({ rank }) => rank)).std ** 2 * (own.length - 1) : 0);
  for (const search of searches) {
    const own = search.filter(({ row }) => key.of(row) !== null);
    const bins = binsOf(own, key);
    if (bins.length < 2) continue;
    within += bins.reduce((sum, bin) => sum + squares(bin), 0);
    total += squares(own);
    withinFreedom += own.length - bins.length;
    totalFreedom += own.length - 1;
    most = Math.max(most, own.length);
  }
  // All searches have one seed and draw alike, so together they are the evidence of the largest alone.
  const copies = totalFreedom / (most - 1);
  if (most < FEWEST_FOR_IMPORTANCE || withinFreedom / copies < 2) return null;
  const part = total > 1e-12 ? 1 - within / withinFreedom / (total / totalFreedom) : 0;
  if (part <= 0) return { part: 0, chance: 1 };
  const betweenFreedom = totalFreedom - withinFreedom;
  const noise = within / withinFreedom / ((total - within) / betweenFreedom);
  return { part, chance: tailOfF(noise, betweenFreedom / copies, withinFreedom / copies) };
}

// The p-value of an F test, given 1 / F, which is finite also for a perfect fit. The cube root of F is
// close to normal (Paulson's approximation), and the last line is Lin's for the normal tail.
function tailOfF(inverse, betweenFreedom, withinFreedom) {
  const root = Math.cbrt(inverse);
  const [between, within] = [betweenFreedom, withinFreedom].map((freedom) => 2 / (9 * freedom));
  const z = Math.max(0, (1 - within - (1 - between) * root) / Math.sqrt(within + between * root ** 2));
  return Math.exp(-0.717 * z - 0.416 * z ** 2) / 2;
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

// `found` has the keys with their parts, the largest first. Those that chance may explain come last, with 0.
// `sizes` counts the points behind them, for each search.
function importances(sweep, points, metric) {
  const searches = ranked(sweep, points, metric);
  const tested = sweep.keys.map((key) => [key, importance(searches, key)]).filter(([, result]) => result);
  const found = tested
    .sort((a, b) => b[1].part - a[1].part)
    .map(([key, { part, chance }]) => [key, chance * tested.length <= FALSE_ALARMS ? part : 0])
    .sort((a, b) => b[1] - a[1]);
  return { found, sizes: searches.map((own) => own.length) };
}

function importanceNote(found, sizes) {
  const most = Math.max(0, ...sizes);
  const isSeveral = sizes.length > 1;
  const needed = `${FEWEST_FOR_IMPORTANCE} different ones with a result${isSeveral ? " in one search" : ""}`;
  if (!found.length) return `Too few points: it takes ${needed}, and a key that varies among them.`;
  const bound = sizes.some((size) => size < most) ? "up to " : "";
  const points = `${bound}${counted(most, "point")}${isSeveral ? ` in each of ${sizes.length} searches` : ""}`;
  const opening = most < 30 ? "Too few points: no key" : "No key";
  if (!found[0][1]) return `${opening} explains the ranking of ${points} better than chance would.`;
  return [
    `The part of the ranking of ${points} that each key explains alone, beyond chance.`,
    "Chance alone gives a bar in fewer than 1 of 10 sweeps. What keys do only together isn't counted.",
    most < 30 && "With so few points, a key that matters can go unnoticed.",
  ];
}

// Gives the keys, the most important first.
async function showImportance(sweep, shown, metric) {
  const { found, sizes } = importances(sweep, shown.points, metric);
  const labels = shorten(
    found.map(([key]) => key.name),
    innerWidth < 600 ? 18 : 30,
  );
  await chart("importance", {
    title: "Importance",
    note: importanceNote(found, sizes),
    traces: found[0]?.[1]
      ? [
          {
            type: "bar",
            orientation: "h",
            width: 0.6,
            marker: { color: colour("completed") },
            hoverinfo: "text",
            x: found.map(([, part]) => part),
            text: found.map(([, part]) => (!part ? "within chance" : part < 0.01 ? "under 1%" : percent(part))),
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
      margin: { l: 12 + 7 * Math.max(8, ...labels.map(({ length }) => length)), r: 16, t: 12, b: 48 },
    },
    height: Math.max(140, 60 + 34 * found.length),
    isFixed: true,
  });
  return found.map(([key]) => key);
}
