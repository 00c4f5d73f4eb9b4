// A figure with a Plotly chart, its tools, and a zoom that is kept in the address.

// Beyond this, the arithmetic of an axis overflows.
const LARGEST = 1e150;
const MOST_TIP_LINES = 8;
const DOUBLE_CLICK_MS = 400;
const touchScreen = matchMedia("(pointer: coarse)");
let library;

// Plotly reads a few tags in its labels.
const plain = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const tip = (lines) => lines.flatMap(wrapped).map(plain).join("<br>");
const axisTitle = (text) => ({ text: plain(shorten([text], 32)[0]), font: { size: 12 }, standoff: 8 });
const drawable = (value) => (isNumber(value) ? Math.max(-LARGEST, Math.min(LARGEST, value)) : null);

// Plotly breaks no line of a tooltip.
function wrapped(line) {
  const most = Math.min(72, Math.floor(innerWidth / 9));
  if (line.length <= most) return line;
  const parts = line.match(new RegExp(`\\S.{0,${most - 1}}(?=\\s|$)|\\S{${most}}`, "g")) ?? [];
  return parts.length > MOST_TIP_LINES ? [...parts.slice(0, MOST_TIP_LINES), "…"] : parts;
}

function loadLibrary() {
  return (library ??= unpack(byId("library")).then((source) => document.head.append(h("script", null, source))));
}

// `traces` may have trial numbers as `customdata`, which a click opens. With `brush`, dragging
// calls it with the box. Without traces, the figure is its note alone. A time axis gives its `unit`
// in seconds: the address has seconds, so a zoom stays in place when a growing sweep changes the unit.
async function chart(
  id,
  { title, note, traces = [], layout = {}, height = 320, leastWidth = 0, brush, isFixed, unit = 1 },
) {
  const frame = byId(id);
  if (!frame.firstChild) build(frame);
  const [caption, pane, remark] = frame.children;
  const plot = pane.firstChild;
  fill(caption, title, traces.length > 0 && tools(id, isFixed));
  fill(remark, [note].flat().filter(Boolean).join(" "));
  pane.hidden = !traces.length;
  if (!traces.length) return;
  plot.setAttribute("aria-label", `${title}.${isFixed ? "" : " Plus and minus zoom, the arrows move, 0 resets."}`);
  plot.style.height = `${height}px`;
  await loadLibrary();
  const width = Math.max(pane.clientWidth - 6, leastWidth);
  if (width > pane.clientWidth) remark.append(" The chart scrolls sideways.");
  const dragmode = touchScreen.matches ? false : brush ? "select" : !isFixed && "zoom";
  const whole = themed({ ...layout, width, height, dragmode });
  const [x, y] = zoomOf(id);
  if (x) whole.xaxis.range = x.map((end) => end / unit);
  if (y) whole.yaxis.range = y;
  Object.assign(plot, { brush, isFixed, unit });
  await Plotly.react(plot, traces, whole, {
    displayModeBar: false,
    doubleClick: false,
    doubleClickDelay: DOUBLE_CLICK_MS,
    showTips: false,
    showAxisRangeEntryBoxes: false,
  });
  if (!plot.isHeard) listen(id, plot);
}

function themed({ xaxis, yaxis, legend, ...layout }) {
  const axis = {
    gridcolor: colour("idle"),
    linecolor: colour("rule"),
    zeroline: false,
    automargin: true,
    exponentformat: "e",
    minorloglabels: "complete",
  };
  return {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: colour("quiet") },
    paper_bgcolor: colour("card"),
    plot_bgcolor: colour("card"),
    // Mostly enough for the labels and the legend. If not, Plotly draws the chart a second time.
    margin: { l: 68, r: 16, t: layout.showlegend === false ? 12 : legend?.title?.text ? 56 : 38, b: 48 },
    hovermode: "closest",
    hoverlabel: {
      bgcolor: colour("ink"),
      bordercolor: colour("ink"),
      font: { color: colour("card"), size: 12 },
      align: "left",
    },
    showlegend: true,
    selections: [],
    ...layout,
    // Held to the plot's top, it would stay behind when that moves, and cover the plot.
    legend: {
      orientation: "h",
      x: 0,
      yref: "container",
      y: 1,
      yanchor: "top",
      itemclick: false,
      itemdoubleclick: false,
      ...legend,
    },
    xaxis: { ...axis, showline: true, ...xaxis },
    yaxis: { ...axis, ...yaxis },
  };
}

function build(frame) {
  const plot = h("div", { class: "plot", tabindex: 0, role: "img" });
  frame.append(h("figcaption"), h("div", { class: "scroll" }, plot), h("p"));
  plot.addEventListener("keydown", (event) => {
    const move = { "+": [0.5], "=": [0.5], "-": [2], ArrowLeft: [1, -0.25], ArrowRight: [1, 0.25] }[event.key];
    if (plot.isFixed || event.ctrlKey || event.metaKey || event.altKey || !(move || event.key === "0")) return;
    event.preventDefault();
    if (move) shift(frame.id, ...move);
    else go({ [`zoom-${frame.id}`]: null });
  });
}

function tools(id, isFixed) {
  const tool = (label, action, name, more) =>
    button(label, action, { "data-chart": id, "aria-label": name, title: name, ...more });
  const isZoomed = setting(`zoom-${id}`) !== null;
  return h(
    "span",
    { class: "controls" },
    !isFixed && [
      tool("+", "shift", "Zoom in", { "data-by": "0.5" }),
      tool("−", "shift", "Zoom out", { "data-by": "2" }),
      tool("←", "shift", "Move left", { "data-by": "1 -0.25", hidden: !isZoomed }),
      tool("→", "shift", "Move right", { "data-by": "1 0.25", hidden: !isZoomed }),
      tool("Reset", "unzoom", "Reset the zoom", { hidden: !isZoomed }),
    ],
    ["png", "svg"].map((format) =>
      tool(format.toUpperCase(), "picture", `Save as ${format.toUpperCase()}`, { "data-format": format }),
    ),
  );
}

function listen(id, plot) {
  plot.isHeard = true;
  plot.on("plotly_relayout", (changes) => {
    const asked = (axis) =>
      Object.keys(changes).some((key) => key.startsWith(`${axis}.range`)) && plot.layout[axis].range;
    const [x, y] = zoomOf(id);
    if (asked("xaxis") || asked("yaxis")) setZoom(id, asked("xaxis") ? xRange(plot) : x, asked("yaxis") || y);
  });
  plot.on("plotly_selected", (selection) => {
    if (!selection?.range) return;
    plot.brush(...[selection.range.x, selection.range.y].map((ends) => ends.toSorted((a, b) => a - b)));
    render(); // which takes the box away, also if the filter has stayed the same
  });
  listenToClicks(id, plot);
}

// Plotly takes the end of a swipe for a click, and each half of a double click too.
function listenToClicks(id, plot) {
  let [wasClick, isClick, timer] = [false, false, null];
  const stopWaiting = () => {
    clearTimeout(timer);
    plot.removeAttribute("aria-busy");
  };
  plot.addEventListener("pointerdown", () => {
    [wasClick, isClick] = [isClick, true];
    stopWaiting();
  });
  plot.addEventListener("pointercancel", () => (isClick = false));
  plot.on("plotly_doubleclick", () => {
    if (!wasClick || !isClick) return;
    isClick = false;
    go({ [`zoom-${id}`]: null });
  });
  plot.on("plotly_click", ({ points: [{ customdata: trial }] }) => {
    if (!isClick || !isNumber(trial)) return;
    const open = () => {
      stopWaiting();
      go({ view: "trial", trial });
    };
    if (setting(`zoom-${id}`) === null) return open();
    plot.setAttribute("aria-busy", "true");
    timer = setTimeout(open, DOUBLE_CLICK_MS);
  });
}

const xRange = (plot) => plot.layout.xaxis.range.map((end) => end * plot.unit);

// The ranges of x and y. Either may be null.
function zoomOf(id) {
  const ends = (setting(`zoom-${id}`) ?? "").split("_").map(parseFloat);
  return [ends.slice(0, 2), ends.slice(2, 4)].map((range) =>
    range.length === 2 && range.every(Number.isFinite) ? range : null,
  );
}

function setZoom(id, x, y) {
  const ends = [x, y].flatMap((range) =>
    range
      ? range.map((end) =>
          distinctly(
            end,
            range.toSorted((a, b) => a - b),
            7,
          ),
        )
      : ["", ""],
  );
  go({ [`zoom-${id}`]: ends.join("_") });
}

function shift(id, factor, part = 0) {
  const [low, high] = zoomOf(id)[0] ?? xRange(byId(id).querySelector(".plot"));
  const [middle, half] = [(low + high) / 2 + part * (high - low), (factor * (high - low)) / 2];
  setZoom(id, [middle - half, middle + half], zoomOf(id)[1]);
}

actions.shift = ({ dataset }) => shift(dataset.chart, ...dataset.by.split(" ").map(Number));
actions.unzoom = ({ dataset }) => go({ [`zoom-${dataset.chart}`]: null });
actions.picture = ({ dataset: { chart: id, format } }) => {
  const plot = byId(id).querySelector(".plot");
  const { width, height } = plot.layout;
  Plotly.downloadImage(plot, { format, width, height, scale: format === "png" ? 2 : 1, filename: id });
};

// A range that a few blown-up values don't stretch, with a note on those. `kept` stay in it, and
// the `usual` ones decide what is far.
function rangeOfMost(values, kept = [], usual = values) {
  const rising = Float64Array.from((new Set(usual).size > 2 ? usual : values).filter(isNumber)).sort();
  const at = (part) => rising[Math.round(part * (rising.length - 1))];
  const reach = 6 * (at(0.85) - at(0.15));
  const inside = Float64Array.from(
    values.filter((value) => isNumber(value) && value >= at(0.15) - reach && value <= at(0.85) + reach),
  ).sort();
  const ends = Float64Array.from([inside[0], inside.at(-1), ...kept].filter(isNumber)).sort();
  const [low, high] = [ends[0], ends.at(-1)];
  const margin = (high - low) / 20;
  const off = values.filter((value) => isNumber(value) && (value < low - margin || value > high + margin)).length;
  if (!reach || !off) return {};
  return {
    axis: { range: [low - margin, high + margin] },
    note: `${counted(off, "value is", "values are")} off the scale.`,
  };
}

// A trace for each look. `x` takes a point. A repeated one gets its deviation as a bar.
function markers(sweep, points, metric, x, described = [metric]) {
  const byLook = grouped(points, (point) => point.look);
  return LOOKS.toReversed()
    .filter((look) => byLook.has(look))
    .map((look) => {
      const own = byLook.get(look);
      const samples = own.map((point) => sampleOf(point, metric));
      const hasSpread = samples.some(({ std }) => std);
      return {
        name: look,
        mode: "markers",
        hoverinfo: "text",
        x: own.map(x),
        y: samples.map(({ mean }) => drawable(mean)),
        error_y: {
          visible: hasSpread,
          array: hasSpread ? samples.map(({ std }) => drawable(std)) : [],
          color: colour(look),
          thickness: 1,
          width: 3,
        },
        customdata: own.map(({ row }) => row.number),
        hovertext: own.map((point) => tip(sweep.describe(point, described))),
        marker:
          look === "best"
            ? { color: colour(look), size: 11, symbol: "diamond", line: { color: colour("ink"), width: 1 } }
            : {
                color: colour(look),
                size: points.length > 100 ? 5 : 8,
                symbol: look === "pruned" || look === "unfinished" ? "circle-open" : "circle",
              },
      };
    });
}

const MOST_MARKERS = 300;
const earlyNote = (points) =>
  points.some(({ row }) => isEarly(row)) && "A pruned or unfinished trial has the value of an earlier step.";

function lackingNote({ points }, metric) {
  const lacking = grouped(
    points.filter((point) => !sampleOf(point, metric).n),
    ({ row }) => row.status,
  );
  return (
    lacking.size > 0 &&
    `Without a result that counts, and so not drawn: ${[...lacking].map(([status, own]) => counted(own.length, `${status} point`)).join(", ")}.`
  );
}

const sampleNote = (drawn, all, noun) =>
  drawn < all &&
  `${drawn} of ${counted(all, noun)} are drawn: the best, and others spread evenly. A filter shows more of a part.`;
