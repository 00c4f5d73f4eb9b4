"""A table as Markdown, LaTeX or CSV."""

import csv
import io
import itertools
import re
from collections.abc import Callable

from hetero.views.markup import escape_csv, escape_latex, escape_markdown, markdown_table
from hetero.views.runs.sweeps import Labels
from hetero.views.table.layout import CellText, Layout, Slot, caption, for_all_cells, note

_OF_A_DIFFERENCE = ("difference", "low", "high", "p")


def markdown(layout: Layout) -> str:
    table = layout.table
    head = [*map(layout.names.of, table.row_keys), *layout.headings()]
    lines = [list(map(escape_markdown, head))]
    for row in table.rows:
        cells = map(_markdown_cell, layout.texts(row))
        lines.append([*map(escape_markdown, layout.labels(table.row_keys, row)), *cells])
    return f"{markdown_table(lines)}\n{escape_markdown(caption(layout))}\n"


def latex(layout: Layout) -> str:
    """Differences stand in a row below their means, since a page has no room for them beside."""
    table = layout.table
    slots = [slot for slot in layout.slots if not slot.is_difference]
    left = max(len(table.row_keys), bool(layout.against))
    body = []
    for row in table.rows:
        labels = list(map(escape_latex, layout.labels(table.row_keys, row))) or [""] * left
        texts = dict(zip(layout.slots, layout.texts(row), strict=True))
        body.append([*labels, *(_latex_cell(texts[slot]) for slot in slots)])
        below = [texts.get(slot._replace(is_difference=True), CellText("")) for slot in slots]
        if layout.against and any(text.number for text in below):
            heading = escape_latex(layout.against.heading(layout.names))
            labels = [*[""] * (left - 1), rf"\quad\footnotesize {heading}"]
            body.append([*labels, *map(_latex_difference, below)])
    columns = "l" * left + "c" * len(slots)
    lines = [
        r"% Needs \usepackage{booktabs}",
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{escape_latex(caption(layout))}}}",
        r"\medskip",
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        *_latex_head(layout, slots, left),
        r"\midrule",
        *(" & ".join(cells) + r" \\" for cells in body),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def comma_separated(layout: Layout) -> str:
    """The table for programs and spreadsheets: each cell is several columns, and isn't rounded."""
    table = layout.table
    text = io.StringIO()
    shared = for_all_cells(layout)
    writer = csv.writer(text, lineterminator="\n")
    parts = ["mean", "std", "runs", "note", *(_OF_A_DIFFERENCE if layout.against else ())]
    slots = [slot for slot in layout.slots if not slot.is_difference]
    names = [f"{layout.heading(slot)} {part}" for slot in slots for part in parts]
    writer.writerow(map(escape_csv, [*map(layout.names.of, table.row_keys), *names]))
    for row in table.rows:
        fields: list[object] = list(map(escape_csv, layout.labels(table.row_keys, row)))
        for column, metric, _ in slots:
            sample = layout.samples[metric].get((row, column))
            if sample is None:
                fields += [None, None, 0, "No trial."]
            else:
                told = escape_csv(" ".join(note(layout, metric, (row, column)) + shared))
                fields += [sample.mean, sample.std, len(sample.values), told]
            if layout.against:
                fields += layout.difference(metric, (row, column))
        writer.writerow(fields)
    return text.getvalue()


FORMATS: dict[str, Callable[[Layout], str]] = {
    "markdown": markdown,
    "csv": comma_separated,
    "latex": latex,
}


def _markdown_cell(text: CellText) -> str:
    number = f"**{text.number}**" if text.bold else text.number
    return number + text.marks


def _latex_head(layout: Layout, slots: list[Slot], left: int) -> list[str]:
    """The lines of the table's head, which has so many columns `left` of its slots.

    One names the columns. Another spans them, with their keys or over their metrics.
    """
    table = layout.table
    spans_metrics = len(table.metrics) > 1 or not table.column_keys
    names = list(map(layout.names.of, table.row_keys)) or [""] * left
    # For each slot: what spans it.
    over: list[tuple[Labels, str]] = []
    for slot in slots:
        column = ", ".join(layout.labels(table.column_keys, slot.column))
        if spans_metrics:
            over.append((slot.column, column))
        else:
            over.append(((), ", ".join(map(layout.names.of, table.column_keys))))
        names.append(layout.metric(slot.metric) if spans_metrics else column)
    last = " & ".join(map(escape_latex, names)) + r" \\"
    if not table.column_keys:
        return [last]
    spans = []
    rules = ""
    start = left + 1
    for (_, text), spanned in itertools.groupby(over):
        width = len(list(spanned))
        spans.append(rf"\multicolumn{{{width}}}{{c}}{{{escape_latex(text)}}}")
        rules += rf"\cmidrule(lr){{{start}-{start + width - 1}}}"
        start += width
    return [" & " * left + " & ".join(spans) + r" \\", rules, last]


def _latex_cell(text: CellText) -> str:
    number = re.sub(r"(?<![\w-])-(?=\d)", "$-$", escape_latex(text.number))
    if text.bold:
        number = rf"\textbf{{{number}}}"
    return number + escape_latex(text.marks)


def _latex_difference(text: CellText) -> str:
    """Its interval gets a line of its own."""
    value, _, rest = _latex_cell(text).partition(" (")
    interval, _, p = rest.partition("), ")
    if not interval:
        return rf"\footnotesize {value}"
    lines = rf"{value}, {p} \\ ({interval})"
    return rf"\footnotesize\begin{{tabular}}[t]{{@{{}}c@{{}}}}{lines}\end{{tabular}}"
