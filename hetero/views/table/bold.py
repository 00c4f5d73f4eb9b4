"""`--bold`: the cells that win their column or row, by the rules that crown a sweep's winner."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from hetero.errors import UsageError
from hetero.text import some_of
from hetero.views.runs.sweeps import Labels, is_finished
from hetero.views.t_tests import TTests
from hetero.views.table.cells import CellKey, Table
from hetero.views.table.differences import LEVEL, Pair, compare
from hetero.views.wording.names import Names, direction_of, names_a_data_set, superlative
from hetero.views.wording.notation import are_equal

_DIRECTIONS = {"max": "maximize", "min": "minimize"}
_MOST_NAMED = 8


class Bold:
    """Ranks a table's cells, given the words after `--bold`."""

    def __init__(self, table: Table, words: Sequence[str], t_tests: TTests) -> None:
        self._table = table
        self._directions = _directions(table, words)
        self._compared_in = _compared_in(table, words)
        _check_agrees_with_winner(table, self._directions)
        pairs = [
            Pair(metric, other, best)
            for metric in table.metrics
            for best, *others in self._ranked(metric)
            for other in others
        ]
        self._runners_up = compare(table, pairs, t_tests)

    def cells(self, metric: str) -> list[CellKey]:
        """The best cells, and those that tie with them."""
        best = []
        for first, *others in self._ranked(metric):
            tier = self._table.cells[first].tier(metric)
            loss = self._loss(metric, first)
            tied = (at for at in others if are_equal(self._loss(metric, at), loss))
            best += [first, *(at for at in tied if self._table.cells[at].tier(metric) == tier)]
        return best

    def explain(self, names: Names) -> list[str]:
        ends = {name: superlative(direction) for name, direction in self._directions.items()}
        if len(set(ends.values())) == 1:
            best = f"{next(iter(ends.values()))} mean"
        else:
            best = " and the ".join(f"{end} {names.of(name)}" for name, end in ends.items())
        if not all(map(is_finished, self._table.sweeps.histories)):
            best += " so far"
        sentences = [f"Bold: the {best} in each {self._compared_in}."]
        if any(map(self._passes_over_a_better_mean, self._directions)):
            sentences.append("A cell that lacks runs or fresh seeds loses to one that has them.")
        if self._averages_away_the_winner():
            sentences.append("The best single point is in another cell than the best mean.")
        return sentences + self._too_close(names)

    def _too_close(self, names: Names) -> list[str]:
        """Those that fail even a single test, so it takes no correction for their number."""
        found = self._runners_up.items()
        close = [
            self._name(pair, names)
            for pair, one in found
            if one.p_after_choice > LEVEL and one.test
        ]
        sentences = []
        if close:
            sentences.append(
                f"By a t-test at the {LEVEL:.0%} level, these can't be told from the best: "
                f"{some_of(close, _MOST_NAMED)}."
            )
        if any(one.lacks_seeds for _, one in found):
            sentences.append("A cell of one run can't be told from its rivals.")
        return sentences

    def _name(self, pair: Pair, names: Names) -> str:
        """The cell's place in its line, with the line and the metric if there are several."""
        table = self._table
        row, column = (
            list(map(names.standing_alone, keys, labels))
            for keys, labels in zip((table.row_keys, table.column_keys), pair.cell, strict=True)
        )
        own, line = (column, row) if self._compared_in == "row" else (row, column)
        if len(table.metrics) > 1:
            line.append(names.of(pair.metric))
        return " ".join(own) + (f" ({', '.join(line)})" if line else "")

    def _ranked(self, metric: str) -> list[list[CellKey]]:
        """The cells that have a value, best first, in a list for each column or row."""
        table = self._table
        lines = defaultdict[Labels, list[CellKey]](list)
        for (row, column), sample in table.samples[metric].items():
            if sample.values:
                lines[row if self._compared_in == "row" else column].append((row, column))
        return [
            sorted(line, key=lambda at: (table.cells[at].tier(metric), self._loss(metric, at)))
            for line in lines.values()
        ]

    def _loss(self, metric: str, at: CellKey) -> float:
        mean = self._table.samples[metric][at].mean or 0.0
        return -mean if self._directions[metric] == "maximize" else mean

    def _passes_over_a_better_mean(self, metric: str) -> bool:
        lines = ([self._loss(metric, at) for at in line] for line in self._ranked(metric))
        return any(min(losses) < losses[0] for losses in lines)

    def _averages_away_the_winner(self) -> bool:
        """Whether a cell that loses on its mean over several points has the sweep's winner."""
        table = self._table
        history, *others = table.sweeps.histories
        if others or len(history.rankings) > 1 or len(table.sweeps.objectives) != 1:
            return False
        [objective] = table.sweeps.objectives
        if objective not in table.metrics:
            return False
        won = {trial.number for trial, _ in history.rankings[0].winners}
        losers = (table.cells[at] for line in self._ranked(objective) for at in line[1:])
        return any(run.trial.number in won for one in losers if one.pooled_over for run in one.runs)


def _directions(table: Table, words: Sequence[str]) -> dict[str, str]:
    """Whether a high or a low value of each metric is best."""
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


def _check_agrees_with_winner(table: Table, directions: Mapping[str, str]) -> None:
    cells = table.cells.values()
    if table.sweeps.objectives and any(cell.averages_survivors for cell in cells):
        raise UsageError(
            "--bold would rank means over the runs that pruning has left, and so might crown "
            "another than the sweep's winner. Leave out --select mean, or --bold."
        )
    choosers = {runs[0].sweep for cell in cells if cell.chosen_over for runs in cell.contests}
    for sweep in choosers:
        name = sweep.scores.objectives[0]
        direction = sweep.state.objective.directions[0]
        if directions.get(name, direction) != direction:
            raise UsageError(
                f"--bold would mark the {superlative(directions[name])} {name}, but each cell is "
                f"its point with the {superlative(direction)}, which {sweep.folder} has sought. "
                "Give --bold a max or min for each metric. If the sweep's direction is wrong, "
                "resume it with another hydra.sweeper.direction."
            )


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
