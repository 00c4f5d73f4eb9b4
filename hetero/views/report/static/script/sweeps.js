// The list of all sweeps under the server's folder.

async function showSweeps() {
  const lines = await ask("sweeps");
  document.title = "Sweeps · hetero";
  fill(byId("header"), h("h1", null, "Sweeps"));
  fill(
    byId("sweeps"),
    lines.length
      ? table(
          ["sweep", "state", "began", "trials", "best"],
          lines.map(({ name, phase, began, statuses = [], best }) => [
            prose(h("a", { href: `#${new URLSearchParams({ view: "overview", sweep: name })}` }, name)),
            phaseBadge(phase),
            began && moment(began),
            h("span", { class: "tally" }, tally(statuses)),
            prose(best),
          ]),
        )
      : quiet("This folder has no sweep yet. One that starts here will appear by itself."),
  );
}
