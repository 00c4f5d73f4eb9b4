"""All that the page has of a sweep from the start: a head, and a row for each trial."""

import hashlib
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from hetero.record.history import History
from hetero.record.ranking import Ranking, counts, cut_short, is_cut_by_max_t
from hetero.record.reader import Liveness
from hetero.record.scores import is_number, scored_step
from hetero.record.state import SweepState
from hetero.record.statuses import Status
from hetero.record.trial import TrialState, Values
from hetero.views.report import curves, means, overview, reasons, timeline
from hetero.views.report.means import TableMeans
from hetero.views.report.page import Cell, cell, cell_among

# A task may report thousands.
MOST_METRICS = 200
# Over all trials. It bounds the size of the page.
_MOST_METRIC_CELLS = 160_000
_FEWEST_METRICS = 6
_MOST_ERROR_CHARACTERS = 4000
# Orders points by how far they got, and then by their value. Lower is better.
_Standing = tuple[int, int, Values]


class KeptMetrics:
    """Chooses the metrics that the page holds: the objectives, and the first numbers reported."""

    def __init__(self) -> None:
        self._names: dict[str, None] = {}

    def __call__(self, metrics: dict[str, Any], state: SweepState) -> dict[str, Any]:
        names = self._names
        if metrics.keys() <= names.keys():
            return metrics
        for name, value in metrics.items():
            if is_number(value) and (len(names) < MOST_METRICS or name in state.objective.metrics):
                names[name] = None
        return {name: value for name, value in metrics.items() if name in names}

    def charted(self, history: History) -> list[str]:
        return sorted(self._names, key=lambda name: name not in history.state.objective.metrics)


class TrialRow(NamedTuple):
    """A trial on the page, with the numbers that `hetero table` has for it."""

    number: int
    status: str
    search: int
    repeat_of: int | None
    seed: Cell
    # In the order of the head's keys and metrics. None where the trial has no such value.
    params: list[Cell | None]
    values: list[Cell | None]
    # Of a repeated point's first run: each metric's mean and deviation, as all views write them.
    means: list[str] | None
    scored_step: int
    steps: int
    # Only of a trial whose status doesn't tell, since it has completed.
    cut_short: str | None
    # In the scheduler's units, which may be budgets.
    reached: int
    seconds: float
    # Of its latest attempt.
    workers: int | None
    # On the sweep's clock.
    ended: float | None
    error: str | None
    attempts: list[timeline.AttemptRow]
    # Each pause, recall, drop, clone or run to the end: when, what and why.
    verdicts: list[tuple[float, str, str]]


def metric_names(history: History) -> list[str]:
    scores = history.scores
    names = list(dict.fromkeys([*scores.objectives, *scores.closing, *scores.names]))
    room = _MOST_METRIC_CELLS // max(1, len(history.state.trials))
    return names[: max(len(scores.objectives), _FEWEST_METRICS, min(room, MOST_METRICS))]


def rows(
    history: History,
    metrics: list[str],
    attempts: dict[int, list[timeline.AttemptRow]],
    written: dict[int, list[str]],
) -> list[TrialRow]:
    state = history.state
    trials = state.trials.values()
    keys = [
        (key, cell_among([trial.params.get(key) for trial in trials]))
        for key in history.keys.values()
    ]
    verdicts = reasons.verdicts_by_trial(history)

    def row(trial: TrialState) -> TrialRow:
        number = trial.number
        scores = history.scores.of(trial)
        return TrialRow(
            number,
            str(state.status_of(trial)),
            trial.search,
            trial.repeat_of,
            cell(trial.seed),
            [write(trial.params[key]) if key in trial.params else None for key, write in keys],
            [cell(scores[name]) if name in scores else None for name in metrics],
            written.get(number),
            scored_step(trial),
            trial.steps,
            cut_short(trial, state) if is_cut_by_max_t(trial, state) else None,
            trial.reached,
            round(trial.seconds, 2),
            trial.workers,
            round(history.ends[number], 3) if trial.status else None,
            _bounded(trial.error),
            [
                one._replace(error=_bounded(one.error)) if one.error else one
                for one in attempts[number]
            ],
            verdicts.get(number, []),
        )

    return list(map(row, _best_first(history)))


def _bounded(error: str | None) -> str | None:
    """An error cut to a size that the page can hold. Errors that differ still do."""
    if not error or len(error) <= _MOST_ERROR_CHARACTERS:
        return error
    half = _MOST_ERROR_CHARACTERS // 2
    digest = hashlib.sha256(error.encode(errors="backslashreplace")).hexdigest()[:8]
    return f"{error[:half]}\n[cut here ({digest}); the journal has it whole]\n{error[-half:]}"


def _best_first(history: History) -> list[TrialState]:
    """The winners, then each search's next point in turn. In a turn, the better value leads."""
    places = dict[int, tuple[Any, ...]]()
    for ranking in history.rankings:
        won = {trial.number for trial, _ in ranking.winners}
        for turn, (first, runs, standing) in enumerate(_points_in_order(history, ranking)):
            for index, run in enumerate(runs):
                place = (first.number not in won, turn, standing, first.search, index)
                places.setdefault(run.number, place)
    return sorted(history.state.trials.values(), key=lambda trial: places[trial.number])


def _points_in_order(
    history: History, ranking: Ranking
) -> Iterator[tuple[TrialState, list[TrialState], _Standing]]:
    """Each ranked point with the seeds that count and the trial that names it, then the others."""
    loss = history.state.objective.loss
    repeated = [(point.first, point.mean) for point in ranking.repeated.values()]
    ranked = set[int]()
    for trial, values in repeated or ranking.ranked:
        runs = [run for run in (*ranking.runs_of(trial), trial) if counts(run) or run is trial]
        ranked.update(run.number for run in runs)
        yield trial, runs, (0, 0, loss(values)) if repeated else _standing(history, trial)
    ruled_out = {point.first.number for point in ranking.ruled_out}
    others = [(one, _standing(history, one)) for one in ranking.trials if one.number not in ranked]
    others.sort(key=lambda other: (other[0].number in ruled_out, other[1]))
    for trial, standing in others:
        yield trial, [trial], standing


def _standing(history: History, trial: TrialState) -> _Standing:
    """Completed trials come first, then the unfinished, the pruned, and those without a value."""
    objective = history.state.objective
    if trial.values and counts(trial):
        return 0, 0, objective.loss(trial.values)
    if trial.values and trial.status == Status.PRUNED:
        return 2, -trial.reached, objective.loss(trial.values)
    so_far = None if trial.status else trial.score(objective)
    if so_far and all(map(math.isfinite, so_far)):
        return 1, 0, objective.loss(so_far)
    return 3, 0, ()


def describe(
    history: History, liveness: Liveness, charted: list[str], in_table: TableMeans
) -> tuple[dict[str, Any], list[TrialRow]]:
    """The head, and the rows with the best first."""
    lanes = timeline.arrange(history)
    metrics = metric_names(history)
    head = {
        **overview.describe(history, liveness),
        "metrics": metrics,
        "metrics_left_out": len(set(history.scores.names) - set(metrics)),
        "charted": charted,
        "gains": curves.gains(history),
        "timeline": timeline.describe(history, lanes),
        "use": timeline.describe_use(history),
        "provenance": overview.provenance(history),
        "row_fields": TrialRow._fields,
        "attempt_fields": timeline.AttemptRow._fields,
    }
    attempts = timeline.attempts_by_trial(history, lanes)
    return head, rows(history, metrics, attempts, means.describe(history, metrics, in_table))
