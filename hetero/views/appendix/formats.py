"""An appendix as Markdown, LaTeX or CSV."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from hetero.views.appendix.facts import Appendix, SearchFacts
from hetero.views.markup import escape_csv, escape_latex, escape_markdown, markdown_table
from hetero.views.wording.notation import identity, spell

_HOUR = 3600
_NONE = "\N{EN DASH}"
# A LaTeX table can't break between pages, so a long one is cut into parts of so many rows.
_ROWS_TO_A_PAGE = 24
# A LaTeX column with longer text than so many characters wraps.
_WIDEST = 24
_OF_A_BUDGET = ("points tried", "ran to the end", "on seed", "winner's seeds")
_HOW_HOURS_COUNT = (
    "Hours are those for which trials held a card or cores, over all launches, and with pruned, "
    "failed and interrupted runs. A share of a card counts by its part."
)


class _Section(NamedTuple):
    title: str
    head: list[str]
    rows: list[list[str]]
    # Paragraphs that go with the table.
    notes: Sequence[str] = ()


def markdown(appendix: Appendix) -> str:
    parts = []
    for title, head, rows, notes in _sections(appendix):
        parts.append(f"## {title}\n")
        if rows:
            parts.append(markdown_table([list(map(escape_markdown, one)) for one in (head, *rows)]))
        parts += [f"{escape_markdown(note)}\n" for note in notes]
    return "\n".join(parts)


def latex(appendix: Appendix) -> str:
    lines = [r"% Needs \usepackage{booktabs}"]
    for title, head, rows, notes in _sections(appendix):
        if notes:  # in a caption they could outgrow the page
            text = "\n\n".join(map(escape_latex, notes))
            lines += [rf"\begin{{sloppypar}}\noindent\textbf{{{title}.}}", text, r"\end{sloppypar}"]
        columns = _latex_columns([head, *rows])
        for first in range(0, len(rows), _ROWS_TO_A_PAGE):
            text = f"{title}, continued." if first else f"{title}."
            lines += [r"\begin{table}[htbp]", r"\centering", r"\small"]
            lines += [rf"\caption{{{escape_latex(text)}}}", r"\medskip"]
            lines += [
                rf"\begin{{tabular}}{{{columns}}}",
                r"\toprule",
                _latex_row(head),
                r"\midrule",
            ]
            lines += map(_latex_row, rows[first : first + _ROWS_TO_A_PAGE])
            lines += [r"\bottomrule", r"\end{tabular}", r"\end{table}"]
            if first:
                lines.append(r"\clearpage")  # LaTeX holds only so many tables back
    return "\n".join(lines) + "\n"


def comma_separated(appendix: Appendix) -> str:
    """A row for each fact. Numbers aren't rounded."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["sweep", "section", "of", "name", "value"])
    for row in _facts(appendix):
        writer.writerow(escape_csv(part) if isinstance(part, str) else part for part in row)
    return text.getvalue()


FORMATS: dict[str, Callable[[Appendix], str]] = {
    "markdown": markdown,
    "csv": comma_separated,
    "latex": latex,
}


def _facts(appendix: Appendix) -> Iterator[tuple[object, ...]]:
    for search in appendix.searches:
        for key in search.keys:
            yield search.sweep, "range", search.name, key.key, key.range
            for value in key.chosen:
                exact = value if isinstance(value, str) else identity(value)
                yield search.sweep, "chosen", search.name, key.key, exact
        for name, value in _budget(search).items():
            yield search.sweep, "budget", search.name, name, value
    for sweep, uses in appendix.compute.items():
        for use in uses:
            yield sweep, "GPU hours", use.purpose, use.device, use.gpu_seconds / _HOUR
            yield sweep, "core hours", use.purpose, use.device, use.core_seconds / _HOUR
    for kind, machines in appendix.hardware.items():
        yield "", "machines", "", kind, machines
    for name, versions in appendix.versions.items():
        yield from (("", "version", "", name, version) for version in versions)
    for sweep, notes in appendix.notes.items():
        yield from ((sweep, "note", "", "", note) for note in notes)


def _budget(search: SearchFacts) -> dict[str, object]:
    values = (search.tried, search.ran_to_the_end, search.seeds, search.winner_seeds)
    return dict(zip(_OF_A_BUDGET, values, strict=True))


def _sections(appendix: Appendix) -> list[_Section]:
    searches = appendix.searches
    # The columns that say whose a row is.
    owners = {
        "sweep": len({one.sweep for one in searches}) > 1,
        "search": any(one.name for one in searches),
    }
    head = [name for name, is_shown in owners.items() if is_shown]

    def whose(search: SearchFacts) -> list[str]:
        return [{"sweep": search.sweep, "search": search.name or _NONE}[name] for name in head]

    ranges = [
        [*whose(search), key.key, key.range, "; ".join(map(spell, key.chosen)) or _NONE]
        for search in searches
        for key in search.keys
    ]
    budgets = [
        [*whose(search), *(str(value) or _NONE for value in _budget(search).values())]
        for search in searches
    ]
    notes = [
        f"{sweep}: {' '.join(own)}" if appendix.has_several_sweeps else " ".join(own)
        for sweep, own in appendix.notes.items()
    ]
    hardware = [[str(machines), kind] for kind, machines in appendix.hardware.items()]
    versions = [[name, ", ".join(found)] for name, found in appendix.versions.items()]
    sections = [
        _Section("Ranges and chosen values", [*head, "key", "range", "chosen"], ranges),
        _Section("Budgets and seeds", [*head, *_OF_A_BUDGET], budgets, notes),
        _compute(appendix),
        _Section("Hardware", ["machines", "each with"], hardware),
        _Section("Versions", ["software", "version"], versions),
    ]
    return [section for section in sections if section.rows or section.notes]


def _compute(appendix: Appendix) -> _Section:
    uses = [(sweep, use) for sweep, own in appendix.compute.items() for use in own]
    rows = [
        [sweep, use.purpose, use.device, _hours(use.gpu_seconds), _hours(use.core_seconds)]
        for sweep, use in uses
    ]
    if len(rows) > 1:
        gpu_seconds = sum(use.gpu_seconds for _, use in uses)
        core_seconds = sum(use.core_seconds for _, use in uses)
        rows.append(["", "total", "", _hours(gpu_seconds), _hours(core_seconds)])
    head = ["sweep", "part", "device", "GPU hours", "core hours"]
    first = 0 if appendix.has_several_sweeps else 1
    return _Section("Compute", head[first:], [row[first:] for row in rows], [_HOW_HOURS_COUNT])


def _hours(seconds: float) -> str:
    hours = seconds / _HOUR
    return f"{hours:,.0f}" if hours >= 100 else spell(hours, 3)


def _latex_row(cells: Sequence[str]) -> str:
    return " & ".join(map(escape_latex, cells)) + r" \\"


def _latex_columns(rows: Sequence[Sequence[str]]) -> str:
    """Columns of long text share what the others leave of a line, which has about 72 characters."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    wide = sum(width for width in widths if width > _WIDEST)
    room = max(0.25, 1 - sum(width + 3 if width <= _WIDEST else 3 for width in widths) / 72)
    return "".join(
        rf"p{{{room * width / wide:.2f}\linewidth}}" if width > _WIDEST else "l" for width in widths
    )
