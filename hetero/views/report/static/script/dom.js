// Elements. Text only ever goes in as text nodes, so nothing that a user wrote becomes markup.

const byId = (id) => document.getElementById(id);

function h(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat(Infinity).filter((child) => child !== false && child != null && child !== ""));
  return element;
}

// Changes only what differs, so that an update keeps the focus, the selection and what is unfolded.
// An element with a `data-key` is only ever mended into one with the same.
function fill(element, ...children) {
  mendChildren(element, h("div", null, children));
}

function mendChildren(old, wanted) {
  const nodes = [...wanted.childNodes];
  nodes.forEach((node, index) => {
    const hasKey = (one) => one?.dataset?.key === node.dataset?.key;
    if (!hasKey(old.childNodes[index])) {
      const same = node.dataset?.key !== undefined && [...old.children].find(hasKey);
      old.insertBefore(same || node, old.childNodes[index] ?? null);
    }
    const there = old.childNodes[index];
    if (!there) old.append(node);
    else if (there.nodeName !== node.nodeName) there.replaceWith(node);
    else if (!there.isEqualNode(node)) mend(there, node);
  });
  while (old.childNodes.length > nodes.length) old.lastChild.remove();
}

function mend(old, wanted) {
  if (old instanceof Text) {
    if (wanted.data.startsWith(old.data)) old.appendData(wanted.data.slice(old.length));
    else old.data = wanted.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !wanted.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  mendChildren(old, wanted);
}

function tell(id, text) {
  fill(byId(id), text);
  byId(id).hidden = !text;
}

// `options` are pairs of a value and its label.
function offer(select, options, value = select.value) {
  fill(
    select,
    options.map(([own, label]) => h("option", { value: own }, label)),
  );
  const wanted = options.some(([own]) => own === value) ? value : (options[0]?.[0] ?? "");
  if (select.value !== wanted) select.value = wanted;
  return wanted;
}

// A heading may be a `th` already. `marked` tells by its index whether a row stands out.
function table(headings, rows, { id, marked = () => false } = {}) {
  const head = headings.map((one) => (one?.nodeName === "TH" ? one : h("th", null, one)));
  const body = rows.map((cells, index) =>
    h(
      "tr",
      { class: marked(index) && "marked" },
      cells.map((one, column) => h("td", { "data-heading": head[column]?.textContent }, one)),
    ),
  );
  return h(
    "div",
    { class: head.length > 3 ? "scroll wide" : "scroll", tabindex: 0 },
    h("table", { id }, h("thead", null, h("tr", null, head)), h("tbody", null, body)),
  );
}

const quiet = (...text) => h("p", { class: "quiet" }, text);
const prose = (...text) => h("span", { class: "prose" }, text);
const notice = (text) => h("p", { class: "notice" }, text);
const folded = (summary, ...inside) => h("details", null, h("summary", null, summary), inside);
const figure = (name, value, lead) => h("div", { class: lead && "lead" }, h("dt", null, name), h("dd", null, value));
const button = (label, action, more) => h("button", { type: "button", "data-action": action, ...more }, label);
const command = (text) => h("div", { class: "command" }, h("code", null, text), button("Copy", "copy"));

// By a button's `data-action`. Each gets the button.
const actions = {
  copy(pressed) {
    const code = pressed.previousSibling;
    getSelection().selectAllChildren(code);
    navigator.clipboard?.writeText(code.textContent).catch(() => {}); // it stays selected for Ctrl-C
  },
};

function save(name, text, type) {
  const url = URL.createObjectURL(new Blob([text], { type }));
  h("a", { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}
