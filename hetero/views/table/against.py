"""`--against`: each cell's difference from one row or column, and what the caption says of it."""

import shlex
from collections.abc import Collection

from hetero.errors import UsageError, suggestion
from hetero.text import count, some_of
from hetero.views.runs.sweeps import Labels
from hetero.views.t_tests import TTests
from hetero.views.table.cells import CellKey, Table
from hetero.views.table.differences import LEVEL, Difference, Pair, compare, holding_after_holm
from hetero.views.wording.names import Names

MARK = "*"
_SEEDS = 5


class Against:
    """Compares each cell with the one that has the given value of a key, and is else the same."""

    def __init__(self, table: Table, given: str, t_tests: TTests) -> None:
        self._table = table
        name, equals, text = given.partition("=")
        self._key = name.lstrip("+~")
        keys = [*table.row_keys, *table.column_keys]
        if not equals or self._key not in keys:
            raise UsageError(
                f"--against is '{given}', but takes KEY=VALUE, with a key of the table's rows or "
                f"columns: {', '.join(keys)}.{suggestion(name, keys) if equals else ''}"
            )
        self._label = self._find_label(text)
        pairs = [
            Pair(metric, cell, reference)
            for metric in table.metrics
            for cell in table.cells
            if (reference := self._reference_of(cell)) != cell and reference in table.cells
        ]
        self._differences = compare(table, pairs, t_tests)
        self._holding = holding_after_holm(self._differences)
        if not self._differences:
            raise UsageError(f"No cell with a value has one with {given} to be compared with.")
        if all(difference.lacks_seeds for difference in self._differences.values()):
            raise UsageError(f"With one run in a cell there is no test. {self._how_to_add_seeds()}")

    def of(self, metric: str, cell: CellKey) -> Difference | None:
        return self._differences.get(self._pair(metric, cell))

    def holds(self, metric: str, cell: CellKey) -> bool:
        return self._pair(metric, cell) in self._holding

    def is_reference(self, column: Labels) -> bool:
        return (self._key, self._label) in zip(self._table.column_keys, column, strict=True)

    def heading(self, names: Names) -> str:
        return f"vs {names.of_value(self._key, self._label)}"

    def explain(self, names: Names) -> list[str]:
        """The caption's sentences."""
        differences = self._differences.values()
        sentences = [f"{self.heading(names)}: the cell's mean minus that of {self._name(names)}"]
        tested = [difference for difference in differences if difference.test]
        if tested:
            sentences[0] += f", its 95% interval, and the p-value of {_describe_tests(tested)}"
            sentences.append(f"{MARK} holds {self._after_correction()}")
        return [*(f"{one}." for one in sentences), *self._limits(differences)]

    def note(self, metric: str, cell: CellKey, names: Names) -> list[str]:
        """The same for one cell, where the format has no caption."""
        difference = self.of(metric, cell)
        if difference is None:
            return []
        sentences = [f"The difference is from {self._name(names)}."]
        if difference.test:
            holds = "holds" if self.holds(metric, cell) else "doesn't hold"
            sentences.append(f"The interval of 95% and p are of {_describe_tests([difference])}.")
            sentences.append(f"It {holds} {self._after_correction()}.")
        return sentences + self._limits([difference])

    def _name(self, names: Names) -> str:
        return f"{names.of(self._key)}={names.of_value(self._key, self._label)}"

    def _after_correction(self) -> str:
        tests = sum(bool(difference.test) for difference in self._differences.values())
        correction = f", after Holm's correction over {tests} tests" if tests > 1 else ""
        return f"at the {LEVEL:.0%} level{correction}"

    def _limits(self, differences: Collection[Difference]) -> list[str]:
        sentences = []
        most = max((one.candidates for one in differences if one.test), default=1)
        if most > 1:
            sentences.append(
                "Where these very runs have chosen a cell's point, the correction also covers all "
                f"points that it was chosen from, up to {most}."
            )
        if any(one.lacks_seeds for one in differences):
            sentences.append("A cell of one run has no test.")
        if any(not one.lacks_seeds and not one.test for one in differences):
            sentences.append("A difference that is the same for all seeds has no test.")
        return [*sentences, "Seeds don't cover the luck of the tuning or of the data's split."]

    def _pair(self, metric: str, cell: CellKey) -> Pair:
        return Pair(metric, cell, self._reference_of(cell))

    def _reference_of(self, cell: CellKey) -> CellKey:
        table = self._table
        row, column = (
            tuple(
                self._label if key == self._key else own
                for key, own in zip(keys, labels, strict=True)
            )
            for keys, labels in zip((table.row_keys, table.column_keys), cell, strict=True)
        )
        return row, column

    def _find_label(self, text: str) -> str:
        """The table may spell a value otherwise than the user, as 0.001 for 1e-3."""
        sweeps = self._table.sweeps
        label_of, _ = sweeps.arrange([self._key])
        runs = {label: run for run, (label,) in label_of.items()}
        for spelling in (text, text.rstrip("/")):
            if spelling in runs:
                return spelling
        from hetero.record.overrides import value_or_text  # the grammar is slow to load

        wanted = value_or_text(text)
        for label, run in runs.items():
            if sweeps.value(run, self._key) == [wanted]:
                return label
        raise UsageError(
            f"--against has {self._key}={text}, but its values are: {some_of(list(runs), 30)}."
            + suggestion(text, runs)
        )

    def _how_to_add_seeds(self) -> str:
        table = self._table
        history = table.sweeps.histories[0]
        is_tuned = any(cell.chosen_over for cell in table.cells.values())
        seeds = f"hydra.sweeper.repeats={max(_SEEDS, history.state.launch.repeats)}"
        if is_tuned:
            seeds += " hydra.sweeper.repeat_top=1"
        keys = [key for key in (*table.row_keys, *table.column_keys) if key in history.keys]
        if is_tuned and not set(keys) <= set(history.search_keys):
            for_each = shlex.quote(f"hydra.sweeper.for_each=[{','.join(keys)}]")
            return (
                "Each cell needs a search of its own, whose best point is repeated. Run a new "
                f"sweep with {for_each} {seeds}"
            )
        sweeps = count(len(table.sweeps.histories), "sweep")
        each = f" to each of the {sweeps}" if len(table.sweeps.histories) > 1 else ""
        return (
            f"Add seeds{each}:\n  hetero resume {shlex.quote(str(history.folder))} --extend {seeds}"
        )


def _describe_tests(differences: Collection[Difference]) -> str:
    keys = dict.fromkeys(key for one in differences for key in one.over)
    over = f"over the values of {', '.join(keys)}" if keys else "over the seeds"
    kinds = {one.is_paired for one in differences}
    if kinds == {False}:
        return f"Welch's two-sided t-test {over}"
    others = ", or of Welch's where two cells don't share those" if len(kinds) > 1 else ""
    return f"a two-sided paired t-test {over}{others}"
