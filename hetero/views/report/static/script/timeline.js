// The timeline: lanes from top to bottom, and the sweep's clock from left to right.

const MOST_BARS = 400;
const BINS = 160;
const MOST_DECISIONS = 200;
const isMove = ({ ending }) => ending === "moved" || ending === "grew";

// Each lane with its top and its height, in pixels.
function placeLanes(lanes) {
  let bottom = -4;
  return lanes.map((lane) => {
    const height =
      lane.card === null ? Math.max(36, Math.min(20 * Math.ceil(lane.used), 200)) : lanes.length > 16 ? 22 : 44;
    // Of many CPU slots, those that were never used would leave no room for the others.
    const drawnRoom = lane.card === null && lane.room > 8 ? Math.max(1, Math.ceil(lane.used)) : lane.room;
    const top = bottom + 8;
    bottom = top + height;
    return { ...lane, top, height, drawnRoom, y: (part) => top + (part / drawnRoom) * height };
  });
}

// The parts of the rows' attempts that lie between two times, one for each lane that they held.
function piecesOf(rows, from, to, now) {
  const pieces = [];
  for (const row of rows) {
    row.attempts.forEach((attempt, index) => {
      const end = row.status === "running" && index === row.attempts.length - 1 ? now : attempt.end;
      if (end < from || attempt.start > to) return;
      for (const [lane, low, high] of attempt.blocks) pieces.push({ row, attempt, index, end, lane, low, high });
    });
  }
  return pieces;
}

// For each lane, the room that was held in each bin, on average.
function heldInBins(pieces, lanes, from, to) {
  const held = lanes.map(() => new Float64Array(BINS));
  const scale = BINS / (to - from);
  for (const { attempt, end, lane, low, high } of pieces) {
    const [left, right] = [Math.max(0, (attempt.start - from) * scale), Math.min(BINS, (end - from) * scale)];
    for (let bin = Math.floor(left); bin < right; bin++)
      held[lane][bin] += (high - low) * (Math.min(right, bin + 1) - Math.max(left, bin));
  }
  return held;
}

function describeAttempt(head, { ending, reason }) {
  const words = { ...head.timeline.mishaps, scored: "spent its budget" };
  return [words[ending] ?? ending?.replace("_", " "), reason].filter(Boolean).join(": ");
}

function describeSteps(head, { first_step: first, last_step: last, budget }) {
  return (
    [budget !== null && `${head.budget_key}=${budget}`, last > first && `${first + 1} to ${last}`]
      .filter(Boolean)
      .join(", ") || "none"
  );
}

async function showTimeline(source, shown) {
  const { sweep } = source;
  const now = Math.max(clockOf(source), 0.001);
  const [unit, unitName] = clockUnit(now);
  const lanes = placeLanes(sweep.head.timeline.lanes);
  const [from, to] = zoomOf("timeline")[0] ?? [0, now];
  const all = piecesOf(sweep.rows, from, to, now);
  const pieces = shown.isAll ? all : piecesOf(shown.rows, from, to, now);
  const isCrowded = pieces.length > MOST_BARS;
  const discarded = sweep.head.timeline.discarded.map(([start, end, lane, low, high]) => ({
    attempt: { start },
    end,
    lane,
    low,
    high,
  }));
  const held = heldInBins([...all, ...discarded], lanes, from, to);
  const area = (name, bins, fillcolor) => heldArea(name, bins, fillcolor, lanes, from / unit, to / unit);
  const bottom = lanes.length ? lanes.at(-1).top + lanes.at(-1).height + 4 : 0;
  const events = sweep.head.timeline.events.filter(([time]) => time >= from && time <= to).slice(0, 60);
  const seen = Math.max(1e-9, Math.min(to, now) - Math.max(from, 0)) / (to - from);
  const part = (lane, index) =>
    percent(Math.min(1, held[index].reduce((sum, room) => sum + room, 0) / BINS / seen / lane.room));
  const headings = shorten(
    lanes.map(({ heading }) => heading),
    innerWidth < 600 ? 10 : 22,
  );
  const traces = [
    {
      ...area(
        "idle",
        lanes.map(({ drawnRoom }) => Array(BINS).fill(drawnRoom)),
        colour("idle"),
      ),
      showlegend: true,
    },
    !shown.isAll && area("outside the filter", held, colour("rule")),
    discarded.length > 0 && area("discarded by a rerun", heldInBins(discarded, lanes, from, to), colour("marked-rule")),
    ...(isCrowded
      ? [
          area(
            "held",
            shown.isAll && !discarded.length ? held : heldInBins(pieces, lanes, from, to),
            colour("completed"),
          ),
        ]
      : bars(sweep, pieces, lanes, unit, to - from)),
    ...(isCrowded ? [] : handovers(sweep, pieces, lanes, unit)),
    loadLine(lanes, unit),
    events.length > 0 && {
      name: "event",
      mode: "lines+markers",
      hoverinfo: "text",
      line: { color: colour("ink"), width: 1, dash: "dot" },
      marker: { size: 6, symbol: "square" },
      x: events.flatMap(([time]) => [time / unit, time / unit, null]),
      y: events.flatMap(() => [1, bottom, null]),
      hovertext: events.flatMap(([, text]) => Array(3).fill(tip([text]))),
    },
  ];
  await chart("timeline", {
    title: "Trials on each card and CPU slot",
    note: lanes.length
      ? [
          "Drag to zoom. The percentage is the part of a lane that trials held in the time shown.",
          isCrowded &&
            `${counted(pieces.length, "bar")} would be too thin, so the height is the part that was held. Zoom in or filter to see trials.`,
        ]
      : "The cluster hasn't been described yet.",
    traces: lanes.length ? traces.filter(Boolean) : [],
    layout: {
      barmode: "overlay",
      uniformtext: { mode: "hide", minsize: 10 },
      xaxis: { title: axisTitle(`time (${unitName})`), range: [0, now / unit], showgrid: false },
      yaxis: {
        range: [bottom, 0],
        fixedrange: true,
        showgrid: false,
        tickvals: lanes.map(({ top, height }) => top + height / 2),
        ticktext: lanes.map((lane, index) => {
          const what =
            lane.card === null ? counted(Math.round(lane.room), "slot") : `card ${shorten([lane.card], 12)[0]}`;
          return `${plain(headings[index])}${lane.height > 30 ? "<br>" : " "}${plain(what)}, ${part(lane, index)} `;
        }),
      },
    },
    height: bottom + (innerWidth < 600 ? 170 : 100),
    unit,
  });
  fill(byId("decisions"), decisions(sweep, shown.rows));
  fill(byId("use"), use(sweep.head.use));
}

function heldArea(name, held, fillcolor, lanes, from, to) {
  const [x, y] = [[], []];
  lanes.forEach((lane, index) => {
    const edges = [...held[index]].flatMap((room, bin) => [
      [bin, room],
      [bin + 1, room],
    ]);
    for (const [bin, room] of [[0, 0], ...edges, [BINS, 0]]) {
      x.push(from + (bin * (to - from)) / BINS);
      y.push(lane.y(Math.max(0, lane.drawnRoom - room)));
    }
    x.push(null);
    y.push(null);
  });
  return { name, x, y, fillcolor, mode: "none", fill: "toself", hoverinfo: "skip", zorder: -1 };
}

function bars(sweep, pieces, lanes, unit, seconds) {
  const { head } = sweep;
  const byLook = grouped(pieces, ({ row, attempt }) =>
    head.timeline.mishaps[attempt.ending] || attempt.ending === "failed" ? "failed" : row.look,
  );
  return LOOKS.toReversed()
    .filter((look) => byLook.has(look))
    .map((look) => {
      const own = byLook.get(look);
      return {
        type: "bar",
        orientation: "h",
        name: look,
        hoverinfo: "text",
        marker: { color: colour(look), line: { color: colour("card"), width: pieces.length > 150 ? 0.3 : 1 } },
        base: own.map(({ attempt }) => attempt.start / unit),
        x: own.map(({ attempt, end }) => Math.max(end - attempt.start, seconds / 1000) / unit),
        y: own.map(({ lane, low, high }) => lanes[lane].y((low + high) / 2)),
        width: own.map(({ lane, low, high }) => lanes[lane].y(high) - lanes[lane].y(low)),
        text: own.map(({ row, attempt, end }) => (end - attempt.start > seconds / 40 ? String(row.number) : "")),
        textposition: "inside",
        insidetextanchor: "middle",
        textangle: 0,
        customdata: own.map(({ row }) => row.number),
        hovertext: own.map(({ row, attempt, end }) =>
          tip(
            [
              `trial ${row.number}, ${row.status}`,
              `${duration(end - attempt.start)} on ${attempt.holding}`,
              `steps: ${describeSteps(head, attempt)}`,
              describeAttempt(head, attempt),
            ].filter(Boolean),
          ),
        ),
      };
    });
}

// Where trials paused, and where they moved or grew to.
function handovers(sweep, pieces, lanes, unit) {
  const middle = ([lane, low, high]) => lanes[lane].y((low + high) / 2);
  const mark = (name, symbol, own, time, told, part = 0.5) =>
    own.length > 0 && {
      name,
      mode: "markers",
      hoverinfo: "text",
      marker: { symbol, size: pieces.length > 60 ? 5 : 9, color: colour("ink") },
      x: own.map((piece) => time(piece) / unit),
      y: own.map(({ lane, low, high }) => lanes[lane].y(low + part * (high - low))),
      customdata: own.map(({ row }) => row.number),
      hovertext: own.map((piece) => tip([`trial ${piece.row.number}`, describeAttempt(sweep.head, told(piece))])),
    };
  const before = ({ row, index }) => row.attempts[index - 1] ?? {};
  const arrived = pieces.filter((piece) => isMove(before(piece)) && before(piece).blocks.length);
  const arrivals = (ending, symbol) =>
    mark(
      ending,
      symbol,
      arrived.filter((piece) => before(piece).ending === ending),
      ({ attempt }) => attempt.start,
      before,
    );
  return [
    arrived.length > 0 && {
      mode: "lines",
      hoverinfo: "skip",
      showlegend: false,
      line: { color: colour("ink"), width: 1 },
      opacity: arrived.length > 40 ? 0.12 : 0.7,
      x: arrived.flatMap((piece) => [before(piece).end / unit, piece.attempt.start / unit, null]),
      y: arrived.flatMap((piece) => [
        middle(before(piece).blocks[0]),
        middle([piece.lane, piece.low, piece.high]),
        null,
      ]),
    },
    arrivals("moved", "triangle-right"),
    arrivals("grew", "triangle-up"),
    mark(
      "paused",
      "hourglass",
      pieces.filter(({ attempt }) => attempt.ending === "paused"),
      ({ end }) => end,
      ({ attempt }) => attempt,
      0.12,
    ),
  ];
}

function loadLine(lanes, unit) {
  const points = lanes.flatMap((lane) => [
    ...lane.load.flatMap(([start, end, load]) =>
      [start, end].map((time) => [time / unit, lane.y((1 - load) * lane.drawnRoom), `measured load ${percent(load)}`]),
    ),
    [null, null, ""],
  ]);
  return (
    points.length > lanes.length && {
      name: "measured load",
      mode: "lines",
      hoverinfo: "text",
      line: { color: colour("ink"), width: 1.5 },
      x: points.map(([x]) => x),
      y: points.map(([, y]) => y),
      hovertext: points.map(([, , text]) => text),
    }
  );
}

// Each is a time, a row, what was done and why.
function decisionsOf(row) {
  const moves = row.attempts.flatMap((attempt, index) => {
    const next = row.attempts[index + 1];
    return isMove(attempt) && next
      ? [[next.start, row, `${attempt.ending}: ${attempt.holding} → ${next.holding}`, attempt.reason]]
      : [];
  });
  return [...moves, ...row.verdicts.map(([time, what, why]) => [time, row, what, why])];
}

function decisions(sweep, rows) {
  const all = rows
    .filter(({ attempts, verdicts }) => attempts.length > 1 || verdicts.length)
    .flatMap(decisionsOf)
    .sort(([a], [b]) => a - b);
  const { events } = sweep.head.timeline;
  return [
    h(
      "div",
      null,
      all.length > 0 &&
        folded(
          `${counted(all.length, "decision")} to move, pause, recall, clone or drop a trial, with reasons`,
          all.length > MOST_DECISIONS && quiet(`The last ${MOST_DECISIONS}. Each trial's page has all of its own.`),
          table(
            ["at", "trial", "what", "why"],
            all
              .slice(-MOST_DECISIONS)
              .map(([time, row, what, why]) => [duration(time), trialLink(row.number), prose(what), prose(why)]),
          ),
        ),
    ),
    events.length > 0 &&
      folded(
        counted(events.length, "event"),
        table(
          ["at", "what"],
          events.map(([time, what]) => [duration(time), prose(what)]),
        ),
      ),
  ];
}
