"""What a table says, before any format escapes it: its labels, its numbers and its caption."""

import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hetero.errors import UsageError
from hetero.record.scores import Sample
from hetero.text import count
from hetero.views.runs.protocol import caveats, cut_by_max_t, protocol, scoring_step
from hetero.views.runs.sweeps import Labels
from hetero.views.t_tests import TTests, t_tests
from hetero.views.table.against import MARK, Against
from hetero.views.table.bold import Bold
from hetero.views.table.cells import CellKey, Table
from hetero.views.wording.names import (
    Names,
    may_be_a_fraction,
)
from hetero.views.wording.notation import decimals, mean_and_spread, mean_apart

EMPTY = "\N{EN DASH}"

_UNREPEATED = "One run of the search, not repeated on fresh seeds."
_SOME_UNREPEATED = "At least one of the runs is a search's own, not repeated on fresh seeds."


@dataclass(frozen=True)
class Style:
    """The options `--bold`, `--percent`, `--label` and `--against`."""

    # The words after each option; None if it wasn't given.
    bold: Sequence[str] | None = None
    percent: Sequence[str] | None = None
    labels: Sequence[str] = ()
    against: str | None = None


class Slot(NamedTuple):
    """A printed column: one metric of one of the table's, or its differences."""

    column: Labels
    metric: str
    is_difference: bool = False


class CellText(NamedTuple):
    """What a cell shows."""

    number: str
    # Such as ' (2/3)'.
    marks: str = ""
    bold: bool = False


class Layout:
    """A table as text that no format has escaped yet: its labels, and its rounded numbers."""

    def __init__(self, table: Table, style: Style, t_tests: TTests = t_tests) -> None:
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
        self.bold = None if style.bold is None else Bold(table, style.bold, t_tests)
        self.against = None if style.against is None else Against(table, style.against, t_tests)
        self.slots = []
        for column, name in itertools.product(table.columns, table.metrics):
            self.slots.append(Slot(column, name))
            if self.against and not self.against.is_reference(column):
                self.slots.append(Slot(column, name, is_difference=True))
        self._places = {name: _common_places(self.samples[name]) for name in table.metrics}
        self._texts = {name: self._write(name) for name in table.metrics}

    def metric(self, name: str) -> str:
        unit = " (%)" if name in self._percent else ""
        return self.names.of(name) + unit

    def labels(self, keys: Sequence[str], labels: Labels) -> list[str]:
        return [self.names.of_value(key, label) for key, label in zip(keys, labels, strict=True)]

    def headings(self) -> list[str]:
        return list(map(self.heading, self.slots))

    def heading(self, slot: Slot) -> str:
        """In one line."""
        if slot.is_difference and self.against:
            return self.against.heading(self.names)
        keys = self.table.column_keys
        pairs = zip(keys, slot.column, self.labels(keys, slot.column), strict=True)
        parts = [new if new != old else f"{self.names.of(key)}={new}" for key, old, new in pairs]
        if len(self.table.metrics) > 1 or not parts:
            parts.append(self.metric(slot.metric))
        return ", ".join(parts)

    def texts(self, row: Labels) -> list[CellText]:
        """A row's cells, in the order of the headings."""
        return [
            self._write_difference(name, (row, column))
            if is_difference
            else self._texts[name].get((row, column), CellText(EMPTY))
            for column, name, is_difference in self.slots
        ]

    def number(self, name: str, at: CellKey) -> str:
        """A cell's mean and spread, without its marks."""
        return self._texts[name][at].number

    def difference(self, name: str, at: CellKey) -> list[float | None]:
        """The difference, the ends of its interval and its p-value, as far as it has those."""
        found = self.against.of(name, at) if self.against else None
        if found is None:
            return [None] * 4
        factor = 100 if name in self._percent else 1
        if found.test is None:
            return [found.value * factor, None, None, None]
        low, high, p = found.test
        return [found.value * factor, low * factor, high * factor, p]

    def _write_difference(self, name: str, at: CellKey) -> CellText:
        value, low, high, p = self.difference(name, at)
        if value is None or not self.against:
            return CellText("")
        places = self._places[name]
        if low is None or high is None or p is None:
            return CellText(
                _signed(value, max(places, decimals(value, None, digits=1) if value else 0))
            )
        places = max(places, decimals(high - low, high - low, digits=1))
        interval = " to ".join(mean_and_spread(end, None, places) for end in (low, high))
        chance = "p < 0.001" if p < 0.001 else f"p = {p:.{3 if p < 0.1 else 2}f}"
        mark = MARK if self.against.holds(name, at) else ""
        return CellText(f"{_signed(value, places)} ({interval}), {chance}", mark)

    def _write(self, name: str) -> dict[CellKey, CellText]:
        """The cells of one metric. All have the same decimal places, unless one needs more."""
        samples = self.samples[name]
        texts = {}
        filled = [(one.mean, one.std) for one in samples.values() if one.mean is not None]
        common = self._places[name]
        whole = all(mean.is_integer() and not std for mean, std in filled)
        in_row = _means_along(samples, 0)
        in_column = _means_along(samples, 1)
        for at, sample in samples.items():
            mean = sample.mean
            unrepeated = self.table.cells[at].unrepeated
            number = EMPTY
            marks = ""
            if mean is not None:
                places = 0 if whole else max(common, decimals(mean, sample.std, digits=1))
                number = mean_apart(mean, sample.std, places, in_row[at[0]], in_column[at[1]])
                marks = "†" if unrepeated else ""
                if self.table.cells[at].cut_by_max_t:
                    marks += "‡"
            # Otherwise the caption gives the number of runs.
            needs_size = sample.expected > 1 if unrepeated else len(self.sizes) > 1
            if sample.missing:
                marks += f" ({len(sample.values)}/{sample.expected})"
            elif needs_size:
                marks += f" (n={sample.expected})"
            texts[at] = CellText(number, marks)
        if self.bold:
            for at in self.bold.cells(name):
                texts[at] = texts[at]._replace(bold=True)
        return texts


def _common_places(samples: dict[CellKey, Sample]) -> int:
    filled = [(one.mean, one.std) for one in samples.values() if one.mean is not None]
    spread = [(mean, std) for mean, std in filled if std] or filled
    return statistics.median_high([decimals(*pair) for pair in spread] or [0])


def _means_along(samples: dict[CellKey, Sample], side: int) -> dict[Labels, list[float]]:
    """The means in each row, or with a `side` of 1 in each column, rising."""
    lines = defaultdict[Labels, list[float]](list)
    for at, sample in samples.items():
        if sample.mean is not None:
            lines[at[side]].append(sample.mean)
    return {labels: sorted(means) for labels, means in lines.items()}


def _signed(value: float, places: int) -> str:
    return ("+" if value > 0 else "") + mean_and_spread(value, None, places)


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
    sentences += [f"‡ {sentence}" for sentence in cut_by_max_t(table.cells.values())]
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
    if layout.bold:
        sentences += layout.bold.explain(layout.names)
    if layout.against:
        sentences += layout.against.explain(layout.names)
    return " ".join(sentences + for_all_cells(layout))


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
    sentences += cut_by_max_t([cell]) + protocol([cell], "cell")
    if layout.against:
        sentences += layout.against.note(metric, place, layout.names)
    return sentences


def for_all_cells(layout: Layout) -> list[str]:
    """The sentences that hold for every cell."""
    table = layout.table
    considered = (run for cell in table.cells.values() for run in cell.considered)
    return scoring_step(table.sweeps, table.metrics) + caveats(table.sweeps, considered)


def _tally(missing: Counter[str]) -> str:
    return ", ".join(f"{number} {reason}" for reason, number in missing.most_common())
