// Where a sweep's data comes from: the page itself, or the server. Both kinds have `sweep`,
// `update`, `paper`, `export`, `curves` and `details`.

// What the reader can mend, in a sentence.
class Refusal extends Error {}
class Unanswered extends Refusal {}

async function unpack(element) {
  if (element.type === "application/json") return element.textContent;
  const text = atob(element.textContent);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).text();
}

class Mailed {
  isLive = false;
  #parts = {};

  constructor(page) {
    this.page = page;
  }

  #part(name) {
    return (this.#parts[name] ??= unpack(this.page.getElementById(`data-${name}`)).then(JSON.parse));
  }

  async update() {
    if (this.sweep) return false;
    const { head, rows, now } = await this.#part("sweep");
    this.now = now;
    // Under Compare, this may be an earlier release's file, which has only the phase.
    head.finished = !this.page.getElementById("outdated") && (head.finished ?? head.phase === "finished");
    this.sweep = new Sweep(
      head,
      rows.map((cells) => rowFrom(cells, head, "was ")),
    );
    return true;
  }

  paper() {
    return this.#part("paper");
  }

  export() {
    return this.#part("export");
  }

  async curves(metric) {
    const { by_metric: all, only_best: onlyBest } = await this.#part("curves");
    return { byTrial: all[metric] ?? {}, onlyBest };
  }

  async details(trial) {
    return (await this.#part("details"))[trial] ?? null;
  }
}

async function ask(what, asked = {}, method = "GET") {
  const query = new URLSearchParams({ ...asked, token: new URLSearchParams(location.search).get("token") });
  const response = await fetch(`api/${what}?${query}`, { method }).catch(() => {
    throw new Unanswered(
      "hetero ui doesn't answer, so this page is no longer updated. Is it running, and is the tunnel open?",
    );
  });
  if (!response.ok) throw new Refusal(await response.text());
  const { answer, refusal } = await response.json();
  if (refusal) throw new Refusal(refusal);
  return answer;
}

class Live {
  isLive = true;
  #version = "";
  #rows = new Map();

  constructor(name) {
    this.name = name;
  }

  // Gives whether anything has changed.
  async update() {
    const { waiting, version, now, head, rows, order } = await ask("sweep", { sweep: this.name, since: this.#version });
    Object.assign(this, { waiting, now });
    this.#version = version ?? "";
    if (waiting) this.sweep = null;
    if (!head) return Boolean(waiting);
    for (const row of rows.map((cells) => rowFrom(cells, head, ""))) this.#rows.set(row.number, row);
    this.sweep = new Sweep(
      head,
      order.map((number) => this.#rows.get(number)),
    );
    return true;
  }

  paper() {
    return ask("paper", { sweep: this.name });
  }

  export() {
    return ask("export", { sweep: this.name });
  }

  async curves(metric, trials) {
    return { byTrial: trials.length ? await ask("curves", { sweep: this.name, metric, trials }) : {} };
  }

  details(trial) {
    return ask("trial", { sweep: this.name, trial });
  }
}

const UNENDED = ["running", "waiting", "paused"];

// A mailed page can only say what a trial was doing, so it gives a `tense` of "was ".
function rowFrom(cells, head, tense) {
  const row = named(head.row_fields, cells);
  row.attempts = row.attempts.map((attempt) => named(head.attempt_fields, attempt));
  if (UNENDED.includes(row.status)) row.status = tense + row.status;
  row.status = row.status.replace("_", " ");
  return row;
}

function named(names, values) {
  const object = {};
  for (let index = 0; index < names.length; index++) object[names[index]] = values[index];
  return object;
}
