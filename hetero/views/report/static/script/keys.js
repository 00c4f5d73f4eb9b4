// Which keys matter, and a metric against one of them.

async function showKeys(source, shown) {
  const { sweep } = source;
  fill(byId("edges"), sweep.head.edges.map(notice));
  const metric = sweep.columns.get(chosen("metric", optionsOf(sweep.metrics)));
  if (!metric) {
    chosen("against", []);
    await chart("importance", { title: "Importance", note: "No trial has reported a number." });
    return Promise.all(["scatter", "parallel"].map((id) => chart(id, { title: "" })));
  }
  const byImportance = await showImportance(sweep, shown, metric);
  const others = [...sweep.keys, ...sweep.metrics.filter((other) => other !== metric).map((other) => other.ofPoints)];
  const rival = sweep.objectives.find((other) => other !== metric && metric.isObjective)?.ofPoints;
  // It is chosen once and from all trials, so that no filter or update swaps the chart under the reader.
  source.leadingKey ??= importances(sweep, sweep.points, sweep.metrics[0]).found[0]?.[0].id;
  const usual = rival?.id ?? source.leadingKey;
  await showScatter(sweep, shown, metric, sweep.columns.get(chosen("against", optionsOf(others), usual)));
  await showParallel(sweep, shown, metric, byImportance);
}

function showScatter(sweep, shown, metric, across) {
  if (!across) return chart("scatter", { title: "", note: "No key was swept." });
  const axis = axisOf(across);
  const valued = shown.points.filter((point) => sampleOf(point, metric).n && axis.place(across.of(point.row)) !== null);
  const drawn = some(valued, MOST_MARKERS);
  // Spread by a fixed rule, so that neither status nor age shows as a trend within a value.
  const aside = ({ number }) => (((number * 0.618) % 1) - 0.5) * Math.min(0.5, drawn.length / 60);
  const x = ({ row }) => (across.isScale ? drawable(across.of(row)) : axis.place(across.of(row)) + aside(row));
  const means = (points) => points.map((point) => drawable(sampleOf(point, metric).mean));
  const fit = rangeOfMost(means(drawn), means(drawn.filter(({ look }) => look === "best")));
  const described = [metric, ...sweep.metrics.filter((other) => other.ofPoints === across)];
  const upright = axisOf(metric.ofPoints);
  // With more, Plotly labels each digit of a log axis, and the labels run into each other.
  const ends = zoomOf("scatter")[0] ?? drawn.map(({ row }) => axis.place(across.of(row)));
  const nticks = Math.min(8, Math.max(3, Math.ceil(1.2 * (Math.max(...ends) - Math.min(...ends)))));
  return chart("scatter", {
    title: `${metric.name} against ${across.name}`,
    note: drawn.length
      ? [
          !touchScreen.matches && "Drag a box to filter all views.",
          sampleNote(drawn.length, valued.length, "point"),
          earlyNote(drawn),
          fit.note,
          lackingNote(shown, metric),
        ]
      : "No point has a result.",
    traces: markers(sweep, drawn, metric, x, described),
    layout: {
      selectdirection: "d",
      xaxis: across.isScale
        ? { title: axisTitle(across.name), ...(across.isLog ? { type: "log", nticks } : { type: "linear" }) }
        : {
            title: axisTitle(across.name),
            type: "linear",
            range: [-0.6, across.size - 0.4],
            tickvals: axis.ticks.map(([place]) => place),
            ticktext: axis.ticks.map(([, label]) => plain(label)),
          },
      yaxis: { title: axisTitle(metric.name), ...fit.axis },
      margin: { l: 68, r: 28, t: 50, b: 48 },
    },
    brush: ([left, right], [low, high]) => {
      const { xaxis, yaxis } = byId("scatter").querySelector(".plot").layout;
      const places = across.isScale
        ? withSlack([left, right].map(axis.place), xaxis.range)
        : [left - 0.25, right + 0.25];
      brushed(sweep, [axis.clause(...places), upright.clause(...withSlack([low, high], yaxis.range))]);
    },
  });
}
