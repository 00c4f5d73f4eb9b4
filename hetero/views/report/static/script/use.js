// How much of each group and card the whole sweep used, and how fast the groups were.

const meter = (part) =>
  part !== null && [
    h("span", { class: "meter" }, h("i", { style: `width: ${percent(Math.min(1, part))}` })),
    percent(part),
  ];
const amount = (value) => (isNumber(value) ? rounded(value, 3) : "");

function use({ groups, cards, notes, speeds, restart_seconds: restart }) {
  return [
    h(
      "h2",
      null,
      "Groups",
      h("small", null, "of the whole sweep. Held: the part of their slots' time that trials had"),
    ),
    table(
      ["group", "a worker takes", "slots", "trials", "steps", "trial time", "held"],
      groups.map((one) => [
        one.group,
        one.share,
        amount(one.slots),
        amount(one.trials),
        amount(one.steps),
        duration(one.seconds),
        meter(one.held),
      ]),
      { id: "groups" },
    ),
    cards.length > 0 && [
      h(
        "h2",
        null,
        "Cards",
        h("small", null, "held: a trial had it. Busy: a kernel ran, of the time that it was held"),
      ),
      table(
        ["node", "card", "most memory", "held", "busy"],
        cards.map(([node, card, memory, held, busy]) => [
          node,
          card,
          `${Math.floor(memory / 2 ** 20).toLocaleString("en")} MiB`,
          meter(held),
          meter(busy),
        ]),
        { id: "cards" },
      ),
    ],
    notes.length > 0 && h("pre", null, notes.join("\n")),
    speeds.length > 0 && [
      h("h2", null, "Measured speed", restart !== null && h("small", null, `a restart costs ${duration(restart)}`)),
      table(
        ["group", "workers", "cores each", "samples", "seconds a step", "speed, of the fastest"],
        speeds.map((one) => [
          one.group,
          ...[one.workers, one.cpu, one.samples, one.seconds_per_step].map(amount),
          meter(speeds[0].seconds_per_step / one.seconds_per_step),
        ]),
        { id: "speeds" },
      ),
    ],
  ];
}
