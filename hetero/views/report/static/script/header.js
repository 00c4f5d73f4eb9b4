// What was swept, how it stands, and the tabs.

const TABS = {
  overview: "Overview",
  keys: "Keys",
  curves: "Curves",
  timeline: "Timeline",
  trials: "Trials",
  compare: "Compare",
};
const PHASES = { died: "driver died" };
const isUnderWay = (phase) => ["starting", "running", "stopping"].includes(phase);
const hasTrialsRunning = (phase) => phase === "running" || phase === "stopping";

const phaseBadge = (phase, tense = "") =>
  h("span", { class: `phase ${phase}` }, PHASES[phase] ?? (isUnderWay(phase) ? tense : "") + phase);
const tally = (statuses) =>
  statuses.map(([status, amount]) =>
    h(
      "span",
      null,
      swatch(lookOf(status.replace("_", " "))),
      `${amount.toLocaleString("en")} ${status.replace("_", " ")}`,
    ),
  );

function showHeader(source, hasList) {
  const { sweep } = source;
  const back = hasList && h("p", null, h("a", { href: "#view=overview" }, "← All sweeps"));
  if (!sweep)
    return fill(
      byId("header"),
      back,
      h("h1", null, hasList ? source.name : "hetero"),
      source.waiting ? notice(source.waiting) : quiet("Reading the sweep…"),
    );
  const { head, rows } = sweep;
  const statuses = [...grouped(rows, (row) => row.status)].map(([status, own]) => [status, own.length]);
  const isRunning = source.isLive && head.phase === "running";
  const when = source.isLive
    ? hasTrialsRunning(head.phase) && `last event ${duration(Math.round(silence(source)))} ago`
    : `written ${moment(source.now)}`;
  const unfinished =
    !source.isLive &&
    isUnderWay(head.phase) &&
    `The sweep was still ${head.phase} when this page was written, on ${moment(source.now)}. It may have gone on, or been killed.`;
  document.title = `${head.title} · hetero`;
  fill(
    byId("header"),
    back,
    h(
      "h1",
      null,
      head.title,
      phaseBadge(head.phase, source.isLive ? "" : "was "),
      isRunning && h("span", { class: "controls" }, button("Stop the sweep", "stop", { class: "danger" })),
    ),
    quiet([`began ${moment(head.began)}`, duration(clockOf(source)), head.method, when].filter(Boolean).join(" · ")),
    h(
      "p",
      { class: "tally", id: "tally" },
      h(
        "b",
        null,
        counted(rows.length, "trial"),
        head.planned > rows.length && ` of ${head.planned.toLocaleString("en")}`,
      ),
      tally(statuses.sort((a, b) => b[1] - a[1])),
    ),
    [unfinished, ...head.notices].filter(Boolean).map(notice),
  );
}

// The seconds since a running sweep's last event.
const silence = ({ isLive, now, sweep: { head } }) =>
  isLive && hasTrialsRunning(head.phase) ? Math.max(0, now - head.latest) : 0;
const clockOf = (source) => source.sweep.head.seconds + silence(source);

function showTabs(view) {
  const tabs = Object.entries(TABS).concat(setting("trial") ? [["trial", `Trial ${setting("trial")}`]] : []);
  fill(
    byId("tabs"),
    tabs.map(([name, label]) => h("a", { href: link({ view: name }), "aria-current": name === view && "page" }, label)),
  );
}
