"""A table as Markdown, LaTeX or CSV, in which users' text stays text."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Callable

from hetero.text import printable
from hetero.views.table.layout import CellText, Layout, caption, for_all_cells, note

_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    # After a row's end, LaTeX would take these for an option of \\.
    **{character: f"{{{character}}}" for character in "[*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
    "≥": r"$\geq$",
    "\N{MINUS SIGN}": "$-$",
    "†": r"\dag{}",
    "‡": r"\ddag{}",
    "ß": r"\ss{}",
    "ø": r"\o{}",
    "\N{EN DASH}": "--",
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def markdown(layout: Layout) -> str:
    table = layout.table
    head = [*map(layout.names.of, table.row_keys), *layout.headings()]
    lines = [list(map(escape_markdown, head))]
    for row in table.rows:
        cells = map(_markdown_cell, layout.texts(row))
        lines.append([*map(escape_markdown, layout.labels(table.row_keys, row)), *cells])
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    body = "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)
    return f"{body}\n{escape_markdown(caption(layout))}\n"


def latex(layout: Layout) -> str:
    table = layout.table
    body = [
        [
            *map(escape_latex, layout.labels(table.row_keys, row)),
            *map(_latex_cell, layout.texts(row)),
        ]
        for row in table.rows
    ]
    columns = "l" * len(table.row_keys) + "c" * len(table.columns) * len(table.metrics)
    lines = [
        r"% Needs \usepackage{booktabs}",
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{escape_latex(caption(layout))}}}",
        r"\medskip",
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        *_latex_head(layout),
        r"\midrule",
        *(" & ".join(cells) + r" \\" for cells in body),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def comma_separated(layout: Layout) -> str:
    """The table for programs and spreadsheets: each cell is four columns, and isn't rounded."""
    table = layout.table
    text = io.StringIO()
    shared = for_all_cells(layout)
    writer = csv.writer(text, lineterminator="\n")
    parts = ("mean", "std", "runs", "note")
    names = [f"{heading} {part}" for heading in layout.headings() for part in parts]
    writer.writerow(map(escape_csv, [*map(layout.names.of, table.row_keys), *names]))
    for row in table.rows:
        fields: list[object] = list(map(escape_csv, layout.labels(table.row_keys, row)))
        for column, metric in itertools.product(table.columns, table.metrics):
            sample = layout.samples[metric].get((row, column))
            if sample is None:
                fields += [None, None, 0, "No trial."]
            else:
                told = escape_csv(" ".join(note(layout, metric, (row, column)) + shared))
                fields += [sample.mean, sample.std, len(sample.values), told]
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


def _latex_head(layout: Layout) -> list[str]:
    """The lines of the table's head.

    One names the columns. Another spans them, with their keys or over their metrics.
    """
    table = layout.table
    left = len(layout.table.row_keys)
    names = [", ".join(layout.labels(table.column_keys, column)) for column in table.columns]
    over = [", ".join(map(layout.names.of, table.column_keys))]
    width = len(names)
    if len(table.metrics) > 1 or not table.column_keys:
        over = names
        width = len(table.metrics)
        names = list(map(layout.metric, table.metrics)) * len(over)
    last = " & ".join(map(escape_latex, [*map(layout.names.of, table.row_keys), *names])) + r" \\"
    if not table.column_keys:
        return [last]
    spans = [rf"\multicolumn{{{width}}}{{c}}{{{escape_latex(text)}}}" for text in over]
    starts = range(left + 1, left + 1 + width * len(over), width)
    rules = "".join(rf"\cmidrule(lr){{{start}-{start + width - 1}}}" for start in starts)
    return [" & " * left + " & ".join(spans) + r" \\", rules, last]


def _latex_cell(text: CellText) -> str:
    number = re.sub("^-(?!-)", "$-$", escape_latex(text.number))
    if text.bold:
        number = rf"\textbf{{{number}}}"
    return number + escape_latex(text.marks)


def escape_markdown(text: str) -> str:
    # An underscore inside a word, as in val_loss, is no emphasis.
    special = r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])|^#"
    return re.sub(special, r"\\\g<0>", printable(text))


def escape_csv(text: str) -> str:
    """Keep a spreadsheet from running text that starts like a formula."""
    text = printable(text)
    is_number = re.fullmatch(r"-[\d.]+(e-?\d+)?", text)
    if text.lstrip().startswith(("=", "+", "-", "@")) and not is_number:
        return "'" + text
    return text


def escape_latex(text: str) -> str:
    """`text` in ASCII, so that every engine compiles it with no package but booktabs."""
    composed = unicodedata.normalize("NFC", printable(text))
    # Two hyphens in a row would become a dash.
    return "".join(
        "-{}" if character == following == "-" else _latex_character(character)
        for character, following in zip(composed, composed[1:] + " ", strict=False)
    )


def _latex_character(character: str) -> str:
    if character in _LATEX or character.isascii():
        return _LATEX.get(character, character)
    parts = unicodedata.normalize("NFKD", character)
    base = parts[0]
    accent = parts[1:]
    if base.isascii() and base.isalpha() and accent in _ACCENTS:
        return f"\\{_ACCENTS[accent]}{{{base}}}"
    greek = re.fullmatch(r"GREEK SMALL LETTER (?!OMICRON)(\w+)", unicodedata.name(base, ""))
    if greek and "\u03b1" <= base <= "\u03c9":
        return f"$\\{greek[1].lower().replace('lamda', 'lambda')}$"
    return f"{{[U+{ord(character):04X}]}}"
