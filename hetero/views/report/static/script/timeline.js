// The timeline: lanes from top to bottom, and the sweep's clock from left to right.

const MOST_BARS = 400;
const BINS = 160;
const MOST_DECISIONS = 200;
const isMove = ({ ending }) => ending === "moved" || ending === "grew" || ending === "stayed";
const hasFailed = (head, { ending, error }) => Boolean(head.timeline.mishaps[ending] || ending === "failed" || error);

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
      const end = isOpen(row, attempt) ? now : attempt.end;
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

// For each lane, the part of each bin in which the sweep had it. An absence counts as a room of -1.
function offeredInBins(lanes, from, to, now) {
  const pieces = lanes.flatMap(({ absences }, lane) => [
    { attempt: { start: 0 }, end: now, lane, low: 0, high: 1 },
    ...absences.map(([start, end]) => ({ attempt: { start }, end: end ?? now, lane, low: 1, high: 0 })),
  ]);
  return heldInBins(pieces, lanes, from, to);
}

const isOpen = (row, attempt) => !attempt.ending && attempt === row.attempts.at(-1) && row.status.endsWith("running");

function describeAttempt({ timeline }, row, attempt) {
  const { ending, reason } = attempt;
  if (!ending) return isOpen(row, attempt) ? row.status : "was cut off when the sweep's driver ended";
  if (timeline.mishaps[ending]) return reason ?? timeline.mishaps[ending];
  return [timeline.endings[ending] ?? ending, reason].filter(Boolean).join(": ");
}

// How it ended, and what was decided on its trial until the next attempt.
function endingLines(head, row, index) {
  const [attempt, next] = row.attempts.slice(index);
  const error = attempt.error ?? ((hasFailed(head, attempt) || !next) && row.error);
  const verdicts = row.verdicts.filter(([time]) => (!index || time > attempt.start) && (!next || time <= next.start));
  const isTold = verdicts.length > 0 && (attempt.ending === "pruned" || attempt.ending === "paused");
  return [
    !isTold && describeAttempt(head, row, attempt),
    error && error.trim().split("\n")[0],
    ...verdicts.map(([, what, why]) => `${what}: ${why}`),
  ].filter(Boolean);
}

function describeSteps(head, { first_step: first, last_step: last, budget }) {
  const range = last > first + 1 ? `${first + 1} to ${last}` : String(last);
  return (
    [budget !== null && `${head.budget_key}=${budget}`, last > first && range]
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
  const pieces = piecesOf(shown.rows, from, to, now);
  const isCrowded = pieces.length > MOST_BARS;
  const discarded = sweep.head.timeline.discarded.map(([start, end, lane, low, high]) => ({
    attempt: { start },
    end,
    lane,
    low,
    high,
  }));
  const span = [from, to, now].join();
  if (sweep.held?.span !== span)
    sweep.held = { span, bins: heldInBins([...piecesOf(sweep.rows, from, to, now), ...discarded], lanes, from, to) };
  const held = sweep.held.bins;
  const offered = offeredInBins(lanes, from, to, now);
  const area = (name, bins, fillcolor) => heldArea(name, bins, fillcolor, lanes, from / unit, to / unit);
  const bottom = lanes.length ? lanes.at(-1).top + lanes.at(-1).height + 4 : 0;
  const events = sweep.head.timeline.events.filter(([time]) => time >= from && time <= to).slice(0, 60);
  const total = (bins) => bins.reduce((sum, room) => sum + room, 0);
  const part = (lane, index) =>
    total(offered[index]) > 1e-6
      ? percent(Math.min(1, total(held[index]) / total(offered[index]) / lane.room))
      : "absent";
  const headings = shorten(
    lanes.map(({ heading }) => heading),
    innerWidth < 600 ? 10 : 22,
  );
  const traces = [
    {
      ...area(
        "idle",
        lanes.map(({ drawnRoom }, index) => offered[index].map((part) => (part > 1e-6 ? drawnRoom : 0))),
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
          !touchScreen.matches && "Drag to zoom, and double-click to reset.",
          "The percentage is the part of a lane that trials held in the time shown.",
          lanes.some(({ absences }) => absences.length) && "A lane is blank while the sweep didn't have its node.",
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
  fill(byId("decisions"), decisions(sweep, shown));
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
  const byLook = grouped(pieces, ({ row, attempt }) => (hasFailed(head, attempt) ? "failed" : row.look));
  const pixel = seconds / Math.max(100, byId("timeline").clientWidth - 150);
  return LOOKS.toReversed()
    .filter((look) => byLook.has(look))
    .map((look) => {
      const own = byLook.get(look);
      const least = (look === "failed" ? 4 : 1) * pixel;
      const lengths = own.map(({ attempt, end }) => Math.max(end - attempt.start, least));
      const widths = own.map(({ lane, low, high }) => lanes[lane].y(high) - lanes[lane].y(low));
      // A thin bar would be all outline.
      const outlines = lengths.map((length, at) => (Math.min(length / pixel, widths[at]) > 5 ? 1 : 0));
      return {
        type: "bar",
        orientation: "h",
        name: look,
        hoverinfo: "text",
        marker: { color: colour(look), line: { color: colour("card"), width: outlines } },
        base: own.map(({ attempt }) => attempt.start / unit),
        x: lengths.map((length) => length / unit),
        y: own.map(({ lane, low, high }) => lanes[lane].y((low + high) / 2)),
        width: widths,
        text: own.map(({ row, attempt, end }) => (end - attempt.start > seconds / 40 ? String(row.number) : "")),
        textposition: "inside",
        insidetextanchor: "middle",
        textangle: 0,
        customdata: own.map(({ row }) => row.number),
        hovertext: own.map(({ row, attempt, index, end }) =>
          tip([
            `trial ${row.number}, ${row.status}`,
            `${duration(end - attempt.start)} on ${attempt.holding}`,
            `steps: ${describeSteps(head, attempt)}`,
            ...endingLines(head, row, index).filter((line) => line !== row.status),
          ]),
        ),
      };
    });
}

// Where trials paused, and where they moved or grew to.
function handovers(sweep, pieces, lanes, unit) {
  const middle = ([lane, low, high]) => lanes[lane].y((low + high) / 2);
  const mark = (name, symbol, own, time, attemptsBack, part = 0.5) =>
    own.length > 0 && {
      name,
      mode: "markers",
      hoverinfo: "text",
      marker: { symbol, size: pieces.length > 60 ? 5 : 9, color: colour("ink") },
      x: own.map((piece) => time(piece) / unit),
      y: own.map(({ lane, low, high }) => lanes[lane].y(low + part * (high - low))),
      customdata: own.map(({ row }) => row.number),
      hovertext: own.map(({ row, index }) =>
        tip([`trial ${row.number}`, ...endingLines(sweep.head, row, index - attemptsBack)]),
      ),
    };
  const before = ({ row, index }) => row.attempts[index - 1] ?? {};
  const arrived = pieces.filter((piece) => isMove(before(piece)) && before(piece).blocks.length);
  // Each worker comes from its own former place, as far as there were so many.
  const origin = (piece) => {
    const { blocks } = before(piece);
    const at = piece.attempt.blocks.findIndex(([lane]) => lane === piece.lane);
    return blocks.find(([lane]) => lane === piece.lane) ?? blocks[at % blocks.length];
  };
  const arrivals = (ending, symbol) =>
    mark(
      ending,
      symbol,
      arrived.filter((piece) => before(piece).ending === ending),
      ({ attempt }) => attempt.start,
      1,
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
        middle(origin(piece)),
        middle([piece.lane, piece.low, piece.high]),
        null,
      ]),
    },
    arrivals("moved", "triangle-right"),
    arrivals("grew", "triangle-up"),
    arrivals("stayed", "circle-open"),
    mark(
      "paused",
      "hourglass",
      pieces.filter(({ attempt }) => attempt.ending === "paused"),
      ({ end }) => end,
      0,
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
function movesOf(head, row) {
  return row.attempts.flatMap((attempt, index) => {
    const next = row.attempts[index + 1];
    return isMove(attempt) ? [[next.start, row, describeMove(head, attempt, next), attempt.reason]] : [];
  });
}

function describeMove(head, attempt, next) {
  if (attempt.ending === "stayed") return `${head.timeline.endings.stayed}: ${next.holding}`;
  const side = attempt.holding === next.holding ? "place" : "holding";
  return `${attempt.ending}: ${attempt[side]} → ${next[side]}`;
}

function decisions(sweep, shown) {
  const inOrder = (of) => sweep.rows.flatMap(of).sort(([a], [b]) => a - b);
  sweep.decisions ??= {
    moves: inOrder((row) => movesOf(sweep.head, row)),
    verdicts: inOrder((row) => row.verdicts.map(([time, what, why]) => [time, row, what, why])),
  };
  const passing = !shown.isAll && new Set(shown.rows);
  const listed = (all, noun, purpose) => {
    const own = passing ? all.filter(([, row]) => passing.has(row)) : all;
    return h(
      "div",
      null,
      own.length > 0 &&
        folded(
          `${counted(own.length, noun)} ${purpose}, with reasons`,
          own.length > MOST_DECISIONS && quiet(`The last ${MOST_DECISIONS}. Each trial's page has all of its own.`),
          table(
            ["at", "trial", "what", "why"],
            own
              .slice(-MOST_DECISIONS)
              .map(([time, row, what, why]) => [duration(time), trialLink(row.number), prose(what), prose(why)]),
          ),
        ),
    );
  };
  const { events } = sweep.head.timeline;
  return [
    listed(sweep.decisions.moves, "restart", "to move or grow a trial"),
    listed(sweep.decisions.verdicts, "decision", "to pause, recall, clone or prune a trial"),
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
