"use strict";

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const body = document.querySelector("#trials tbody");
const headings = all("#trials th");
const filter = document.querySelector("#trials input");
const tip = document.getElementById("tip");
const collator = new Intl.Collator("en", { numeric: true });

// Empty cells, and numbers that aren't finite, come last in both directions.
function sortBy(heading) {
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  const numeric = heading.classList.contains("number");
  const keyed = [...body.rows].map((row) => {
    const cell = row.cells[heading.cellIndex];
    const number = Number(cell.dataset.number);
    const text = cell.textContent;
    return { row, number, text, last: numeric ? Number.isNaN(number) : text === "" };
  });
  keyed.sort(
    (a, b) => a.last - b.last || sign * (a.number - b.number || collator.compare(a.text, b.text)),
  );
  body.replaceChildren(...keyed.map(({ row }) => row));
  headings.forEach((other) => other.removeAttribute("aria-sort"));
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
}

function applyFilter() {
  const words = filter.value.toLowerCase().split(/\s+/);
  for (const row of body.rows) {
    const text = [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase();
    row.hidden = !words.every((word) => text.includes(word));
  }
}

function describe(mark) {
  const { trial, note } = mark.dataset;
  const cells = document.getElementById(`trial-${trial}`).cells;
  const lines = headings
    .filter((heading) => heading.matches(".objective, .param") && cells[heading.cellIndex].textContent)
    .map((heading) => `${heading.textContent} = ${cells[heading.cellIndex].textContent}`);
  return [`trial ${trial}, ${cells[1].textContent}`, ...(note ? [note] : []), ...lines].join("\n");
}

// The trial under the pointer is lit in every chart.
function point(event) {
  const mark = event.target.closest("[data-trial]");
  all(".lit").forEach((element) => element.classList.remove("lit"));
  tip.hidden = !mark;
  if (!mark) return;
  all(`svg [data-trial="${mark.dataset.trial}"]`).forEach((same) => same.classList.add("lit"));
  tip.textContent = describe(mark);
  tip.style.left = "0";
  tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 8)}px`;
  tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 24)}px`;
}

headings.forEach((heading) => heading.addEventListener("click", () => sortBy(heading)));
filter.addEventListener("input", applyFilter);
document.addEventListener("mouseover", point);

document.addEventListener("click", (event) => {
  const mark = event.target.closest("svg [data-trial]");
  if (!mark) return;
  filter.value = "";
  applyFilter();
  location.hash = `trial-${mark.dataset.trial}`;
});

for (const box of all(".legend input")) {
  box.addEventListener("change", () => {
    const marks = all(`.mark.${box.value}`, box.closest("section"));
    marks.forEach((mark) => mark.classList.toggle("off", !box.checked));
  });
}

// Selecting works everywhere. The clipboard may be closed to a local file.
for (const button of all(".command button")) {
  button.addEventListener("click", () => {
    const code = button.previousElementSibling;
    getSelection().selectAllChildren(code);
    navigator.clipboard?.writeText(code.textContent).catch(() => {});
  });
}
