// All that the reader has chosen is in the address, after its #. Controls are set from it, and
// change nothing else, so a reload or Back can't make them disagree with the view.

const settings = () => new URLSearchParams(location.hash.slice(1));
const setting = (name) => settings().get(name);

// A change to null takes the setting away.
function link(changes) {
  const all = settings();
  if (!all.has("view")) all.set("view", "overview"); // an empty # would scroll to the top
  if ("trial" in changes) all.delete("zoom-trial-curve");
  for (const [name, value] of Object.entries(changes)) {
    if (value == null) all.delete(name);
    else all.set(name, value);
  }
  return `#${all}`;
}

function go(changes) {
  location.hash = link(changes);
}

// Back finds the page scrolled as it was left, and another view or trial begins at its top. The browser
// would scroll before the view is drawn. An entry of its history has a number, by which its place is kept.
history.scrollRestoration = "manual";
const scrolls = new Map();
let drawnAt = {};

async function keepingScroll(drawView) {
  if (history.state === null) history.replaceState(Math.random(), "");
  const [before, entry] = [drawnAt, history.state];
  drawnAt = { entry, page: [setting("sweep"), setting("view") ?? "overview", setting("trial")].join() };
  if (entry === before.entry) return drawView();
  scrolls.set(before.entry, scrollY);
  const top = scrolls.get(entry) ?? (before.page && before.page !== drawnAt.page ? 0 : null);
  await drawView();
  if (top !== null) scrollTo(0, top);
}

const trialLink = (number) => h("a", { href: link({ view: "trial", trial: number }) }, String(number));
const control = (name) => document.querySelector(`[data-view]:not([hidden]) [data-setting="${name}"]`);

// Fills the menu of a setting, and gives the value that holds.
function chosen(name, options, usual = "") {
  const isOffered = options.some(([value]) => value === setting(name));
  return offer(control(name), options, isOffered ? setting(name) : usual);
}

function ticked(name, usual) {
  return (control(name).checked = setting(name) === null ? usual : setting(name) === "1");
}

document.addEventListener("change", ({ target }) => {
  const { setting: name, resets } = target.dataset;
  if (!name) return;
  const zooms = (resets?.split(" ") ?? []).map((chart) => [`zoom-${chart}`, null]);
  go({ ...Object.fromEntries(zooms), [name]: target.type === "checkbox" ? Number(target.checked) : target.value });
});
