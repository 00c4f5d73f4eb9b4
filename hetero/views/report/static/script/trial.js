// What happened to one trial.

function rankOf({ objectives, head }) {
  if (objectives.length > 1) return head.finished ? "on the Pareto front" : "on the Pareto front so far";
  return head.finished ? "the winner" : "the best so far";
}

async function showTrial(source) {
  const { sweep } = source;
  const row = sweep.byNumber.get(parseInt(setting("trial")));
  byId("trial-learning").hidden = !row?.steps || !sweep.head.charted.length;
  if (!row) {
    for (const id of ["trial-course", "trial-config", "trial-logs"]) fill(byId(id));
    return fill(byId("trial"), h("h2", null, `The sweep has no trial ${setting("trial") ?? ""}`));
  }
  const hasWon = sweep.head.winners.some(({ trial, runs }) => trial === row.number || runs.includes(row.number));
  const rival = !hasWon && sweep.winnerFor(row);
  const [own, theirs] = await Promise.all([row, rival].map((one) => one && source.details(one.number)));
  const isOpen = source.isLive && sweep.head.phase === "running";
  const canCancel = isOpen && UNENDED.includes(row.status);
  const isSetAside = ({ status }) => status === "pruned" || status === "paused";
  const canFinish = isOpen && (isSetAside(row) || (canCancel && sweep.rows.some(isSetAside)));
  const results = sweep.objectives.filter((metric) => metric.of(row) !== null);
  const seeds = sweep.rows.filter(({ repeat_of: first }) => first !== null && first === (row.repeat_of ?? row.number));
  fill(
    byId("trial"),
    h(
      "h2",
      null,
      h("span", null, swatch(row.look), `Trial ${row.number}: ${row.cut_short ?? row.status}`),
      hasWon && h("small", null, seeds.length ? `its point is ${rankOf(sweep)}` : rankOf(sweep)),
      (canCancel || canFinish) &&
        h(
          "span",
          { class: "controls" },
          canFinish && button("Finish this trial", "finish", { "data-trial": row.number }),
          canCancel && button("Cancel this trial", "stop", { class: "danger", "data-trial": row.number }),
        ),
    ),
    h(
      "dl",
      { class: "figures" },
      results.map((metric) =>
        figure(
          `${metric.name}${row.scored_step ? `, at step ${row.scored_step}` : ""}`,
          metric.label(metric.of(row)),
          true,
        ),
      ),
      figure("steps", String(row.steps)),
      figure("time", duration(row.seconds)),
      figure("seed", String(row.seed)),
    ),
    seeds.length > 0 &&
      h(
        "p",
        null,
        "The seeds of its point are trials ",
        seeds.sort((a, b) => a.number - b.number).map(({ number }) => [trialLink(number), " "]),
        sweep.objectives.map((metric) => `· ${metric.name} = ${sweep.describeValue(seeds[0].point, metric)} `),
      ),
    own && howToRun(own),
    row.error && h("pre", { id: "error" }, row.error),
    own?.metrics.length > 0 &&
      folded(
        "All its metrics",
        table(
          ["metric", "value"],
          own.metrics.map(([name, value]) => [prose(name), prose(String(value))]),
        ),
      ),
  );
  fill(byId("trial-course"), course(source, row));
  fill(byId("trial-config"), configAgainst(sweep, row, rival, own?.config, theirs?.config));
  fill(byId("trial-logs"), logs(own, row));
  if (!byId("trial-learning").hidden) await showOwnCurve(source, row, rival);
}

function course(source, row) {
  const { head } = source.sweep;
  return [
    h("h2", null, "Attempts"),
    row.attempts.length
      ? table(
          ["from", "for", "on", "steps", "how it ended"],
          row.attempts.map((attempt) => [
            duration(attempt.start),
            duration((isOpen(row, attempt) ? clockOf(source) : attempt.end) - attempt.start),
            prose(attempt.holding, h("br"), h("small", null, attempt.place)),
            describeSteps(head, attempt),
            [
              prose(describeAttempt(head, row, attempt)),
              attempt.error && folded(attempt.error.split("\n")[0].slice(0, 200), h("pre", null, attempt.error)),
            ],
          ]),
        )
      : quiet("It has not started."),
    row.verdicts.length > 0 && [
      h("h2", null, "The scheduler's decisions"),
      table(
        ["at", "what", "why"],
        row.verdicts.map(([time, what, why]) => [duration(time), prose(what), prose(why)]),
      ),
    ],
  ];
}

// The swept keys, then whatever else differs, and the rest folded away.
function configAgainst(sweep, row, rival, config, theirs) {
  const swept = sweep.keys.map((key) => [
    key.name,
    ...[row, rival].filter(Boolean).map((one) => key.label(key.of(one))),
  ]);
  const maps = [config, rival && config && theirs].filter(Boolean).map((pairs) => new Map(pairs));
  const names = [...new Set(maps.flatMap((map) => [...map.keys()]))].filter(
    (name) => !sweep.columns.has(`key:${name}`),
  );
  const saved = names.map((name) => [name, ...maps.map((map) => map.get(name) ?? "")]);
  const differs = (line) => line.length > 2 && line[1] !== line[2];
  const [lines, rest] = [[...swept, ...saved.filter(differs)], saved.filter((line) => !differs(line))];
  const headings = [
    "key",
    `trial ${row.number}`,
    ...(rival ? [["trial ", trialLink(rival.number), `, ${rankOf(sweep)}`]] : []),
  ];
  return (
    (lines.length > 0 || rest.length > 0) && [
      h("h2", null, "Its config", rival && h("small", null, `against trial ${rival.number}; what differs is marked`)),
      table(
        headings,
        lines.map((line) => line.map((text) => prose(text))),
        { marked: (index) => differs(lines[index]) },
      ),
      maps.length < headings.length - 1 &&
        quiet("A saved config is missing here or can't be read, so this has the swept keys alone."),
      rest.length > 0 &&
        folded(
          `${counted(rest.length, "more key")}${maps.length > 1 ? ", the same in both" : ""}`,
          table(
            ["key", "value"],
            rest.map(([name, text]) => [prose(name), prose(text)]),
          ),
        ),
    ]
  );
}

function logs(details, row) {
  const whole = `hetero logs DIR ${row.number}`;
  if (!details)
    return [
      h("h2", null, "Log"),
      quiet(
        `This file has the logs, commands and configs of the best and the failed trials. For this one, use hetero ui, or ${whole}.`,
      ),
    ];
  if (!details.logs.length) return [h("h2", null, "Log"), quiet("The sweep's folder has no log of it.")];
  return details.logs.map(({ name, text, cut }) => [
    h("h2", null, "Log", h("small", null, cut ? `the end of ${name}; ${whole} has all` : name)),
    text ? h("div", { class: "log", tabindex: 0 }, h("pre", null, text)) : quiet("It is empty."),
  ]);
}

async function showOwnCurve(source, row, rival) {
  const [name, index] = chosenCurve(source.sweep);
  const rows = [rival, row].filter(Boolean);
  const { byTrial, onlyBest } = await source.curves(
    index,
    rows.map(({ number }) => number),
  );
  const traces = rows
    .filter(({ number }) => byTrial[number])
    .map((one) => {
      const { steps: x, values: y } = unpackCurve(byTrial[one.number]);
      const label = `trial ${one.number}${one === rival ? `, ${rankOf(source.sweep)}` : ""}`;
      return {
        x,
        y,
        name: label,
        mode: x.length > 40 ? "lines" : "lines+markers",
        line: { color: colour(one === rival ? "best" : "completed") },
        hovertemplate: "step %{x}: %{y:.7~g}<extra></extra>",
      };
    });
  const lacking = onlyBest ? "This file lacks its curve; hetero ui has it." : "It has not reported this metric.";
  const layout = { xaxis: stepAxis(traces.map(({ x }) => ({ steps: x }))), yaxis: { title: axisTitle(name) } };
  await chart("trial-curve", { title: name, traces, layout, note: !byTrial[row.number] && lacking, height: 280 });
}
