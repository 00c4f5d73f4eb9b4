// Draws the view that the address names, whenever the address or the sweep changes.

const VIEWS = {
  overview: showOverview,
  keys: showKeys,
  curves: showCurves,
  timeline: showTimeline,
  trials: showTrials,
  trial: showTrial,
  compare: showCompare,
};
// These change with the clock or a log, also while the journal doesn't.
const RESTLESS = ["timeline", "trial"];
const POLL_MS = 1000;
const SLOW_POLL_MS = 3000;

let current = byId("data-sweep") && new Mailed(document);
let isOneSweep = Boolean(current) || null;
let isDragging = false;
let needsDraw = false;
// Draws and updates take turns, so that a view never sees its sweep change.
let queue = Promise.resolve();
let waitingRenders = 0;

const viewName = () => (Object.hasOwn(VIEWS, setting("view")) ? setting("view") : "overview");

function report(error) {
  tell("trouble", error instanceof Refusal ? error.message : `This view can't be drawn: ${error}`);
  if (!(error instanceof Refusal)) console.error(error);
}

function render() {
  const main = document.querySelector("main");
  main.setAttribute("aria-busy", "true");
  waitingRenders++;
  queue = queue
    .then(() => waitingRenders === 1 && keepingScroll(draw))
    .catch(report)
    .then(() => {
      main.setAttribute("aria-busy", String(--waitingRenders > 0));
    });
  return queue;
}

async function draw() {
  isOneSweep ??= (await ask("names")).one;
  if (!(current instanceof Mailed)) follow(isOneSweep ? "." : setting("sweep"));
  byId("sweeps").hidden = Boolean(current);
  byId("sweep").hidden = !current?.sweep;
  if (!current) return showSweeps();
  if (!current.sweep) {
    showHeader(current, !isOneSweep);
    await current.update();
  }
  showHeader(current, !isOneSweep);
  byId("sweep").hidden = !current.sweep;
  if (!current.sweep) return;
  showSteering(current);
  const [view, shown] = [viewName(), filtered(current.sweep)];
  for (const pane of document.querySelectorAll("[data-view]")) pane.hidden = pane.dataset.view !== view;
  showTabs(view);
  showFilter(current.sweep, shown);
  await VIEWS[view](current, shown);
}

function follow(name) {
  if (name === (current?.name ?? null)) return;
  current = name === null ? null : new Live(name);
  for (const id of ["told", "trouble"]) tell(id, "");
  fill(byId("paper"));
}

async function poll() {
  let isCalm = true;
  if (!document.hidden && !isDragging) {
    await (queue = queue
      .then(async () => {
        const hasChanged = !current || (await current.update());
        isCalm = !isUnderWay(current?.sweep?.head.phase) && !current?.waiting;
        tell("trouble", "");
        if (hasChanged || (RESTLESS.includes(viewName()) && !isCalm)) needsDraw = true;
        else if (viewName() === "compare") needsDraw ||= await isCompareStale(current);
        if (needsDraw && !isDragging) {
          needsDraw = false;
          await draw();
        } else if (current) showHeader(current, !isOneSweep);
      })
      .catch(report));
  }
  setTimeout(poll, isCalm && !document.hidden && !isDragging ? SLOW_POLL_MS : POLL_MS);
}

document.addEventListener("click", ({ target }) => {
  const pressed = target.closest("[data-action]");
  if (pressed) actions[pressed.dataset.action](pressed);
});
// A redraw would take a chart from under the mouse.
document.addEventListener("pointerdown", ({ target }) => (isDragging = Boolean(target.closest(".plot"))), true);
for (const kind of ["pointerup", "pointercancel"]) addEventListener(kind, () => (isDragging = false), true);
byId("filter-column").addEventListener("input", () => offerValues(current.sweep));
addEventListener("hashchange", render);
darkness.addEventListener("change", render);
let drawnWidth = innerWidth;
addEventListener("resize", () => {
  if (drawnWidth !== innerWidth) render();
  drawnWidth = innerWidth;
});

render().then(() => current instanceof Mailed || setTimeout(poll, POLL_MS));
loadLibrary();
