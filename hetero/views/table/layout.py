"""What a table says, before any format escapes it: its cells' runs, its numbers and its caption."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hetero.errors import UsageError
from hetero.record.scores import Sample
from hetero.text import count
from hetero.views.runs.protocol import caveats, protocol, scoring_step
from hetero.views.runs.selection import Selection, select
from hetero.views.runs.sweeps import Labels, Sweeps
from hetero.views.wording.names import Names, direction_of, may_be_a_fraction, names_a_data_set
from hetero.views.wording.notation import decimals, mean_and_spread

# A row and a column.
CellKey = tuple[Labels, Labels]

EMPTY = "\N{EN DASH}"
_DIRECTIONS = {"max": "maximize", "min": "minimize"}

_UNREPEATED = "One run of the search, not repeated on fresh seeds."
_SOME_UNREPEATED = "At least one of the runs is a search's own, not repeated on fresh seeds."


@dataclass(frozen=True)
class Table:
    """The runs and the numbers of each cell."""

    sweeps: Sweeps
    metrics: list[str]
    row_keys: list[str]
    column_keys: list[str]
    rows: list[Labels]
    columns: list[Labels]
    # By row and column. A place that no trial has is left out.
    cells: dict[CellKey, Selection]
    samples: dict[str, dict[CellKey, Sample]]


def tabulate(
    sweeps: Sweeps, rows: Sequence[str], columns: Sequence[str], metrics: Sequence[str], how: str
) -> Table:
    """Sort the runs into cells. `how` is the word after `--select`."""
    row_keys = [sweeps.key("--rows", key) for key in rows]
    column_keys = [sweeps.key("--columns", key) for key in columns]
    keys = [*row_keys, *column_keys]
    if not keys:
        raise UsageError(f"A table needs a key in --rows or --columns. {sweeps.describe_keys()}")
    for index, key in enumerate(keys):
        if key in keys[:index]:
            raise UsageError(f"'{key}' is named twice. Give it once, in --rows or in --columns.")
    names = _metric_names(sweeps, metrics)
    row_of, row_labels = sweeps.arrange(row_keys)
    column_of, column_labels = sweeps.arrange(column_keys)
    members = defaultdict(list)
    for run in sweeps.runs:
        members[row_of[run], column_of[run]].append(run)
    cells = {place: select(sweeps, runs, how) for place, runs in members.items()}
    samples = {name: {at: cell.sample(name) for at, cell in cells.items()} for name in names}
    return Table(sweeps, names, row_keys, column_keys, row_labels, column_labels, cells, samples)


def _metric_names(sweeps: Sweeps, given: Sequence[str]) -> list[str]:
    """The metrics that `--metric` names. Commas part names, unless a metric has them in its own."""
    known = sweeps.metrics()
    names = []
    for text in given:
        names += [text] if text in known else text.split(",")
    checked = [sweeps.metric("--metric", name) for name in names]
    return list(dict.fromkeys(checked)) or [sweeps.metric("--metric", None)]


@dataclass(frozen=True)
class Style:
    """The options `--bold`, `--percent` and `--label`."""

    # The words after each option; None if it wasn't given.
    bold: Sequence[str] | None = None
    percent: Sequence[str] | None = None
    labels: Sequence[str] = ()


class CellText(NamedTuple):
    """What a cell shows."""

    number: str
    # Such as ' (2/3)'.
    marks: str = ""
    bold: bool = False


class Layout:
    """A table as text that no format has escaped yet: its labels, and its rounded numbers."""

    def __init__(self, table: Table, style: Style) -> None:
        self.table = table
        values = {
            key: [labels[index] for labels in some]
            for keys, some in ((table.row_keys, table.rows), (table.column_keys, table.columns))
            for index, key in enumerate(keys)
        }
        self.names = Names(style.labels, values, table.metrics)
        self._percent = _in_percent(table.metrics, style.percent)
        self.samples = {
            name: _scaled(samples, 100 if name in self._percent else 1)
            for name, samples in table.samples.items()
        }
        repeated = [at for at, cell in table.cells.items() if not cell.unrepeated]
        # The numbers of runs that the cells should have.
        self.sizes = {self.samples[table.metrics[0]][at].expected for at in repeated}
        self.directions = {} if style.bold is None else _directions(table, style.bold)
        self.compares_in = _compared_in(table, style.bold or ())
        self._texts = {name: self._write(name) for name in table.metrics}

    def metric(self, name: str) -> str:
        unit = " (%)" if name in self._percent else ""
        return self.names.of(name) + unit

    def labels(self, keys: Sequence[str], labels: Labels) -> list[str]:
        return [self.names.of_value(key, label) for key, label in zip(keys, labels, strict=True)]

    def headings(self) -> list[str]:
        """A heading of one line for each column and metric."""
        table = self.table
        headings = []
        for column in table.columns:
            pairs = zip(
                table.column_keys, column, self.labels(table.column_keys, column), strict=True
            )
            parts = [
                new if new != old else f"{self.names.of(key)}={new}" for key, old, new in pairs
            ]
            for name in table.metrics:
                if len(table.metrics) > 1 or not parts:
                    headings.append(", ".join([*parts, self.metric(name)]))
                else:
                    headings.append(", ".join(parts))
        return headings

    def texts(self, row: Labels) -> list[CellText]:
        """A row's cells, in the order of the headings."""
        places = ((name, (row, c)) for c in self.table.columns for name in self.table.metrics)
        return [self._texts[name].get(place, CellText(EMPTY)) for name, place in places]

    def _write(self, name: str) -> dict[CellKey, CellText]:
        """The cells of one metric. All have the same decimal places, unless one needs more."""
        samples = self.samples[name]
        texts = {}
        filled = [(one.mean, one.std) for one in samples.values() if one.mean is not None]
        spread = [(mean, std) for mean, std in filled if std] or filled
        common = statistics.median_high([decimals(*pair) for pair in spread] or [0])
        whole = all(mean.is_integer() and not std for mean, std in filled)
        for at, sample in samples.items():
            mean = sample.mean
            unrepeated = self.table.cells[at].unrepeated
            number = EMPTY
            marks = ""
            if mean is not None:
                places = 0 if whole else max(common, decimals(mean, sample.std, digits=1))
                number = mean_and_spread(mean, sample.std, places)
                marks = "†" if unrepeated else ""
            # Otherwise the caption gives the number of runs.
            needs_size = sample.expected > 1 if unrepeated else len(self.sizes) > 1
            if sample.missing:
                marks += f" ({len(sample.values)}/{sample.expected})"
            elif needs_size:
                marks += f" (n={sample.expected})"
            texts[at] = CellText(number, marks)
        if name in self.directions:
            for at in self._best(name, texts):
                texts[at] = texts[at]._replace(bold=True)
        return texts

    def _best(self, name: str, texts: dict[CellKey, CellText]) -> list[CellKey]:
        """The cells with the best mean, and those that read the same and so can't be told apart."""
        lines = defaultdict[Labels, dict[CellKey, float]](dict)
        best = []
        for (row, column), sample in self.samples[name].items():
            if sample.mean is not None:
                line = row if self.compares_in == "row" else column
                lines[line][row, column] = sample.mean
        best_of = max if self.directions[name] == "maximize" else min
        for means in lines.values():
            first = best_of(means, key=means.__getitem__)
            shown = {at: texts[at].number.partition(" ")[0] for at in means}
            best += [at for at in means if shown[at] == shown[first]]
        return best


def _scaled(samples: dict[CellKey, Sample], factor: int) -> dict[CellKey, Sample]:
    return {
        at: Sample([value * factor for value in sample.values], sample.missing)
        for at, sample in samples.items()
    }


def _in_percent(metrics: Sequence[str], given: Sequence[str] | None) -> Sequence[str]:
    """The metrics to show as percentages."""
    if given is None:
        return ()
    for name in given:
        if name not in metrics:
            raise UsageError(
                f"--percent names '{name}', but the table shows: {', '.join(metrics)}."
            )
    return given or [name for name in metrics if len(metrics) == 1 or may_be_a_fraction(name)]


def _directions(table: Table, words: Sequence[str]) -> dict[str, str]:
    """Whether a high or a low value of each metric is best, given the words after `--bold`."""
    given = [_DIRECTIONS[word] for word in words if word in _DIRECTIONS]
    metrics = table.metrics
    if len(given) == 1:
        return dict.fromkeys(metrics, given[0])
    if len(given) == len(metrics):
        return dict(zip(metrics, given, strict=True))
    if given:
        raise UsageError("--bold takes one max or min for all metrics, or one for each.")
    objectives = dict(zip(table.sweeps.objectives, table.sweeps.directions, strict=False))
    directions = {name: objectives.get(name) or direction_of(name) for name in metrics}
    for name, direction in directions.items():
        if not direction:
            raise UsageError(
                f"--bold can't tell whether a high or a low {name} is best. Say --bold max or "
                "--bold min; for several metrics, one of those words for each."
            )
    return {name: direction for name, direction in directions.items() if direction}


def _compared_in(table: Table, words: Sequence[str]) -> str:
    """Whether bold marks the best of a row or of a column.

    Methods are compared on one data set, wherever the table has those.
    """
    for word in words:
        if word in ("row", "column"):
            return word
    if len(table.columns) <= 1 or any(map(names_a_data_set, table.column_keys)):
        return "column"
    if len(table.rows) == 1 or any(map(names_a_data_set, table.row_keys)):
        return "row"
    return "column"


def caption(layout: Layout) -> str:
    """What a reader must be told about the table."""
    table = layout.table
    sizes = layout.sizes
    names = ", ".join(map(layout.metric, table.metrics))
    samples = [(at, one) for some in layout.samples.values() for at, one in some.items()]
    marked = [one.expected for at, one in samples if table.cells[at].unrepeated and one.values]
    several = max(marked, default=0) > 1
    if sizes <= {1} and not several:
        sentences = [f"{names}, of one run in each cell."]
    else:
        runs = count(min(sizes), "run") if len(sizes) == 1 and sizes != {1} else "n runs"
        sentences = [f"{names}: mean ± standard deviation of {runs}."]
    sentences += protocol(table.cells.values(), "cell")
    if marked:
        sentences.append(f"† {_SOME_UNREPEATED if several else _UNREPEATED}")
    missing = Counter[str]()
    for some in layout.samples.values():
        missing |= sum((sample.missing for sample in some.values()), Counter[str]())
    if missing:
        sentences.append(f"(k/n): only k of n runs count; left out are {_tally(missing)}.")
    if len(table.cells) < len(table.rows) * len(table.columns):
        sentences.append(f"{EMPTY} alone: no trial.")
    spreads = [sample.std for _, sample in samples if sample.std is not None]
    if spreads and not any(spreads):
        sentences.append("All runs of each cell gave the same number.")
    return " ".join(sentences + _explain_bold(layout) + for_all_cells(layout))


def note(layout: Layout, metric: str, place: CellKey) -> list[str]:
    """What a reader must be told about one cell, where the format has no caption."""
    sample = layout.samples[metric][place]
    cell = layout.table.cells[place]
    sentences = []
    if sample.missing:
        missing = f"{sample.missing.total()} of {sample.expected}"
        sentences.append(f"Missing {missing}: {_tally(sample.missing)}.")
    if cell.unrepeated and sample.values:
        sentences.append(_SOME_UNREPEATED if sample.expected > 1 else _UNREPEATED)
    return sentences + protocol([cell], "cell")


def for_all_cells(layout: Layout) -> list[str]:
    """The sentences that hold for every cell."""
    table = layout.table
    considered = (run for cell in table.cells.values() for run in cell.considered)
    return scoring_step(table.sweeps, table.metrics) + caveats(table.sweeps, considered)


def _explain_bold(layout: Layout) -> list[str]:
    ends = {
        name: "highest" if direction == "maximize" else "lowest"
        for name, direction in layout.directions.items()
    }
    if not ends:
        return []
    if len(set(ends.values())) == 1:
        best = f"{next(iter(ends.values()))} mean"
    else:
        best = " and the ".join(f"{end} {layout.names.of(name)}" for name, end in ends.items())
    return [f"Bold: the {best} in each {layout.compares_in}."]


def _tally(missing: Counter[str]) -> str:
    return ", ".join(f"{number} {reason}" for reason, number in missing.most_common())
