"""A table as Markdown, LaTeX or CSV."""

import csv
import io
import re
import statistics
import unicodedata
from collections import Counter
from collections.abc import Callable

from hetero.text import count
from hetero.views.notation import decimals, mean_and_spread
from hetero.views.table.cells import Cell, Labels, Table

_EMPTY = "\N{EN DASH}"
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
    "†": r"\dag{}",
    "ß": r"\ss{}",
    "ø": r"\o{}",
    _EMPTY: "--",
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def markdown(table: Table) -> str:
    texts = _texts(table)
    lines = [[*table.row_keys, *(_heading(table, column) for column in table.columns)]]
    lines += [[*row, *texts[row]] for row in table.rows]
    lines = [list(map(_escape_markdown, line)) for line in lines]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    body = "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)
    return f"{body}\n{_escape_markdown(_caption(table))}\n"


def latex(table: Table) -> str:
    texts, left, right = _texts(table), len(table.row_keys), len(table.columns)
    head = []
    if table.column_keys:
        over = rf"\multicolumn{{{right}}}{{c}}{{{_escape_latex(', '.join(table.column_keys))}}}"
        head = [" & " * left + over + r" \\", rf"\cmidrule(lr){{{left + 1}-{left + right}}}"]
    names = [", ".join(column) if column else table.metric for column in table.columns]

    def line(labels: Labels | list[str], cells: list[str]) -> str:
        return " & ".join([*map(_escape_latex, labels), *cells]) + r" \\"

    def minus(text: str) -> str:
        return re.sub("^-(?!-)", "$-$", _escape_latex(text))

    lines = [
        r"% Needs \usepackage{booktabs}",
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{_escape_latex(_caption(table))}}}",
        r"\medskip",
        rf"\begin{{tabular}}{{{'l' * left}{'c' * right}}}",
        r"\toprule",
        *head,
        line([*table.row_keys, *names], []),
        r"\midrule",
        *(line(row, list(map(minus, texts[row]))) for row in table.rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def comma_separated(table: Table) -> str:
    """For programs and spreadsheets: each cell is four columns, and its numbers are not rounded."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    parts = ("mean", "std", "runs", "note")
    names = [f"{_heading(table, column)} {part}" for column in table.columns for part in parts]
    writer.writerow(map(_escape_csv, [*table.row_keys, *names]))
    for row in table.rows:
        fields: list[object] = list(map(_escape_csv, row))
        for cell in (table.cells.get((row, column)) for column in table.columns):
            if cell:
                fields += [cell.mean, cell.std, len(cell.values), _note(table, cell)]
            else:
                fields += [None, None, 0, "No trial."]
        writer.writerow(fields)
    return text.getvalue()


FORMATS: dict[str, Callable[[Table], str]] = {
    "markdown": markdown,
    "csv": comma_separated,
    "latex": latex,
}


def _heading(table: Table, column: Labels) -> str:
    pairs = zip(table.column_keys, column, strict=True)
    return ", ".join(f"{key}={label}" for key, label in pairs) if column else table.metric


def _texts(table: Table) -> dict[Labels, list[str]]:
    """The cells of each row, all with the same decimal places unless one needs more."""
    filled = [(cell.mean, cell.std) for cell in table.cells.values() if cell.mean is not None]
    spread = [(mean, std) for mean, std in filled if std] or filled
    common = statistics.median_high([decimals(*pair) for pair in spread] or [0])
    whole = all(mean.is_integer() and not std for mean, std in filled)
    uneven = len(_sizes(table)) > 1

    def text(cell: Cell | None) -> str:
        if cell is None:
            return _EMPTY
        shown = _EMPTY
        if (mean := cell.mean) is not None:
            places = 0 if whole else max(common, decimals(mean, cell.std, digits=1))
            shown = mean_and_spread(mean, cell.std, places) + "†" * cell.unrepeated
        if cell.missing:
            return f"{shown} ({len(cell.values)}/{cell.expected})"
        return f"{shown} (n={cell.expected})" if uneven and not cell.unrepeated else shown

    return {row: [text(table.cells.get((row, c))) for c in table.columns] for row in table.rows}


def _sizes(table: Table) -> set[int]:
    return {cell.expected for cell in table.cells.values() if not cell.unrepeated}


def _caption(table: Table) -> str:
    cells, sizes = table.cells.values(), _sizes(table)
    if sizes <= {1}:
        sentences = [f"{table.metric}, of one run in each cell."]
    else:
        runs = count(min(sizes), "run") if len(sizes) == 1 else "n runs"
        sentences = [f"{table.metric}: mean ± standard deviation of {runs}."]
    sentences += _pooling(table, list(dict.fromkeys(k for cell in cells for k in cell.varying)))
    if any(cell.unrepeated and cell.values for cell in cells):
        sentences.append("† One run of the search, not repeated on fresh seeds.")
    if missing := sum((cell.missing for cell in cells), Counter[str]()):
        sentences.append(f"(k/n): only k of n runs count; left out are {_tally(missing)}.")
    if len(cells) < len(table.rows) * len(table.columns):
        sentences.append(f"{_EMPTY} alone: no trial.")
    spreads = [cell.std for cell in cells if cell.std is not None]
    if spreads and not any(spreads):
        sentences.append("All runs of each cell gave the same number.")
    return " ".join(sentences + table.caveats)


def _note(table: Table, cell: Cell) -> str:
    sentences = []
    if cell.missing:
        sentences.append(
            f"Missing {cell.missing.total()} of {cell.expected}: {_tally(cell.missing)}."
        )
    if cell.unrepeated and cell.values:
        sentences.append("One run of the search, not repeated on fresh seeds.")
    return _printable(" ".join(sentences + _pooling(table, cell.varying) + table.caveats))


def _pooling(table: Table, keys: list[str]) -> list[str]:
    if not keys:
        return []
    if table.chosen_by:
        return [f"Each cell shows its best point by {table.chosen_by}, over {', '.join(keys)}."]
    return [f"Mean and spread are also over the values of {', '.join(keys)}."]


def _tally(missing: Counter[str]) -> str:
    return ", ".join(f"{number} {reason}" for reason, number in missing.most_common())


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _escape_markdown(text: str) -> str:
    # An underscore inside a word, as in val_loss, is no emphasis.
    special = r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])|^#"
    return re.sub(special, r"\\\g<0>", _printable(text))


def _escape_csv(text: str) -> str:
    """A spreadsheet would run text that starts like a formula."""
    text = _printable(text)
    number = re.fullmatch(r"-[\d.]+(e-?\d+)?", text)
    return "'" + text if text.lstrip().startswith(tuple("=+-@")) and not number else text


def _escape_latex(text: str) -> str:
    """In ASCII, so that every engine compiles it with no package but booktabs."""
    composed = unicodedata.normalize("NFC", _printable(text))
    return "".join(
        "-{}" if character == following == "-" else _latex_character(character)
        for character, following in zip(composed, composed[1:] + " ", strict=False)
    )


def _latex_character(character: str) -> str:
    if character in _LATEX or character.isascii():
        return _LATEX.get(character, character)
    parts = unicodedata.normalize("NFKD", character)
    base, accent = parts[0], parts[1:]
    if base.isascii() and base.isalpha() and accent in _ACCENTS:
        return f"\\{_ACCENTS[accent]}{{{base}}}"
    greek = re.fullmatch(r"GREEK SMALL LETTER (?!OMICRON)(\w+)", unicodedata.name(base, ""))
    if greek and "\u03b1" <= base <= "\u03c9":
        return f"$\\{greek[1].lower().replace('lamda', 'lambda')}$"
    return f"{{[U+{ord(character):04X}]}}"
