// Stopping and steering the sweep, after a question that names it.

// What the question is about, and what has been asked for.
let question = null;
let pending = null;

const NOT_SENT = "The request was not sent: hetero ui didn't answer. Try again once the page is updated.";
const NO_ANSWER = "The connection broke, so the request may not have arrived. Look at the sweep before you ask again.";

const sweepName = () => `the sweep “${current.name === "." ? current.sweep.head.title : current.name}”`;

function askFirst(what, asked, text, yes, ...more) {
  question = { what, asked: { sweep: current.name, ...asked } };
  fill(byId("question"), text);
  byId("question-more").replaceChildren(...more);
  fill(byId("confirm").querySelector("[data-action=keep]"), what === "stop" ? "Keep it running" : "Leave it as it is");
  fill(byId("confirm").querySelector(".danger"), yes);
  byId("confirm").showModal();
}

actions.stop = ({ dataset: { trial } }) =>
  askFirst(
    "stop",
    trial && { trial },
    trial
      ? `Cancel trial ${trial} of ${sweepName()}? It ends for good: it can't win, and a resume doesn't run it again.`
      : `Stop ${sweepName()}? Its running trials save first, and hetero resume carries on.`,
    trial ? `Cancel trial ${trial}` : "Stop the sweep",
  );

actions.finish = ({ dataset: { trial } }) =>
  askFirst(
    "steer",
    { finish: trial },
    `Finish trial ${trial} of ${sweepName()}? It trains to its end, and is no longer pruned or paused.`,
    `Finish trial ${trial}`,
  );

actions.more = () => {
  const whose = current.sweep.head.searches.length > 1 ? "each search of " : "";
  const amount = h("input", { id: "more", type: "number", min: 1, step: 1, value: 10, required: true });
  const label = current.sweep.head.repeats > 1 ? "New points " : "New trials ";
  askFirst("steer", {}, `Add trials to ${whose}${sweepName()}?`, "Add them", h("label", null, label, amount));
};

// Only a swept key has a value before its trial has run.
function clausesOnKeys({ columns }) {
  return readClauses().flatMap(([id, low, high]) => {
    const column = columns.get(id);
    if (column?.kind !== "key") return [];
    if (Array.isArray(low)) return [[column.name, low]];
    if (low === null && high === null) return [];
    return [[column.name, low === null ? null : column.outTo(low, -1), high === null ? null : column.outTo(high, 1)]];
  });
}

actions.narrow = async () => {
  const [address, { name, sweep }] = [location.hash, current];
  const filter = JSON.stringify(clausesOnKeys(sweep));
  const others = readClauses().filter(([id]) => sweep.columns.get(id)?.kind !== "key");
  try {
    const conditions = await ask("conditions", { sweep: name, filter });
    if (location.hash !== address) return;
    askFirst(
      "steer",
      { filter },
      `Narrow ${sweepName()}? The trials so far stay, and count. New points must meet:`,
      "Narrow the search",
      ...conditions.map((text) => h("p", null, h("code", null, text))),
      ...sweep.keys
        .filter((key) => readClauses().some(([id]) => id === key.id) && sweep.rows.some((row) => key.of(row) === null))
        .map((key) => quiet(`Points that don't sweep ${key.name} may still be drawn. To rule them out, filter on what they have.`)),
      ...(clausesOnKeys(sweep).some(([key]) => sweep.head.search_keys.includes(key))
        ? [notice("The searches outside the filter get no more points, so they end early.")]
        : []),
      ...others.map((clause) => quiet(`Left out, since it is on no swept key: ${describeClause(sweep, clause)}`)),
    );
  } catch (error) {
    tell("told", error instanceof Unanswered ? NOT_SENT : error.message);
  }
};

actions.keep = () => byId("confirm").close();

actions.confirm = async () => {
  const amount = byId("more");
  if (amount && !amount.reportValidity()) return;
  const { what, asked } = question;
  byId("confirm").close();
  pending = null;
  tell("told", "Asking the sweep…");
  const sentence = await send(what, { ...asked, ...(amount && { more: amount.valueAsNumber }) });
  tell("told", asked.sweep === current?.name ? sentence : `${asked.sweep}: ${sentence}`);
  render();
};

async function send(what, asked) {
  let lost = NOT_SENT;
  try {
    await ask("names"); // a request that fails can't tell whether it has arrived
    lost = NO_ANSWER;
    const sentence = await ask(what, asked, "POST");
    if (what === "stop") pending = asked;
    return sentence;
  } catch (error) {
    return error instanceof Unanswered ? lost : error.message;
  }
}

function showSteering({ isLive, sweep }) {
  settleRequest(sweep);
  const isOpen = isLive && sweep.head.phase === "running";
  fill(
    byId("steer"),
    isOpen && clausesOnKeys(sweep).length > 0 && button("Narrow the search to this filter", "narrow"),
    isOpen && button("Add trials", "more"),
  );
}

// The sentence stays until the page shows the request's effect.
function settleRequest({ head, byNumber }) {
  if (!pending || (head.phase === "running" && (!pending.trial || byNumber.get(Number(pending.trial))?.ended === null)))
    return;
  pending = null;
  tell("told", "");
}

addEventListener("hashchange", () => {
  byId("confirm").close();
  if (pending && !isOneSweep && pending.sweep !== setting("sweep")) pending = null;
  if (!pending) tell("told", "");
});
