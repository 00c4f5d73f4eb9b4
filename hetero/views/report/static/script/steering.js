// Stopping the sweep or a trial, after a question.

// What the question is about, and what has been asked for.
let toStop = null;
let pending = null;

actions.stop = ({ dataset: { trial } }) => {
  toStop = { sweep: current.name, ...(trial && { trial }) };
  fill(
    byId("question"),
    trial
      ? `Cancel trial ${trial}? It ends for good: it can't win, and a resume doesn't run it again.`
      : "Stop the sweep? Its running trials save first, and hetero resume carries on.",
  );
  fill(byId("confirm").querySelector(".danger"), trial ? `Cancel trial ${trial}` : "Stop the sweep");
  byId("confirm").showModal();
};

actions.keep = () => byId("confirm").close();

actions.confirm = async () => {
  byId("confirm").close();
  pending = null;
  try {
    tell("told", await ask("stop", toStop, "POST"));
    pending = toStop;
  } catch (error) {
    tell("told", error.message);
  }
  render();
};

// The sentence stays until the page shows the request's effect.
function settleRequest({ head, byNumber }) {
  if (!pending || (head.phase === "running" && (!pending.trial || byNumber.get(Number(pending.trial))?.ended === null)))
    return;
  pending = null;
  tell("told", "");
}

addEventListener("hashchange", () => pending || tell("told", ""));
