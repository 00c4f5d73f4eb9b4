"""A row for each trial, with the numbers that `hetero table` has for it."""

import hashlib
import math
from collections import defaultdict
from typing import Any, NamedTuple

from hetero.record.ranking import Ranking
from hetero.record.scores import scored_step
from hetero.record.trial import TrialState, Values
from hetero.views.history import History
from hetero.views.report.packing import Cell, cell
from hetero.views.report.reading import MOST_METRICS
from hetero.views.report.timeline import Attempt
from hetero.views.wording.phrases import describe_verdict

# Over all trials. It bounds the size of the page.
_MOST_METRIC_CELLS = 160_000
_FEWEST_METRICS = 6
_MOST_ERROR_CHARACTERS = 4000


class Row(NamedTuple):
    number: int
    status: str
    search: int
    repeat_of: int | None
    seed: Cell
    # In the order of the head's keys and metrics. None where the trial has no such value.
    params: list[Cell | None]
    values: list[Cell | None]
    scored_step: int
    steps: int
    # In the scheduler's units, which may be budgets.
    reached: int
    seconds: float
    # On the sweep's clock.
    ended: float | None
    error: str | None
    attempts: list[Attempt]
    # Each pause, recall, drop or clone: when, what and why.
    verdicts: list[tuple[float, str, str]]


def metric_names(history: History) -> list[str]:
    scores = history.scores
    names = list(dict.fromkeys([*scores.objectives, *scores.closing, *scores.names]))
    room = _MOST_METRIC_CELLS // max(1, len(history.state.trials))
    return names[: max(len(scores.objectives), _FEWEST_METRICS, min(room, MOST_METRICS))]


def rows(history: History, metrics: list[str], attempts: dict[int, list[Attempt]]) -> list[Row]:
    state = history.state
    keys = list(history.keys.values())
    verdicts = defaultdict(list)
    for time, event in history.verdicts:
        verdicts[event.trial].append((round(time, 2), describe_verdict(event, state), event.reason))
    for time, clone in history.clones:
        what = f"goes on from step {clone.step} of trial {clone.donor}"
        values = " ".join(f"{key}={cell(value)}" for key, value in clone.params.items())
        verdicts[clone.trial].append((round(time, 2), what, f"it was behind, and now has {values}"))

    def row(trial: TrialState) -> Row:
        number = trial.number
        scores = history.scores.of(trial)
        return Row(
            number,
            state.status_of(trial),
            trial.search,
            trial.repeat_of,
            cell(trial.seed),
            [cell(trial.params[key]) if key in trial.params else None for key in keys],
            [cell(scores[name]) if name in scores else None for name in metrics],
            scored_step(trial),
            trial.steps,
            trial.reached,
            round(trial.seconds, 2),
            round(history.ends[number], 3) if trial.status else None,
            bounded(trial.error),
            [
                one._replace(error=bounded(one.error)) if one.error else one
                for one in attempts[number]
            ],
            verdicts.get(number, []),
        )

    return list(map(row, _best_first(history)))


def bounded(error: str | None) -> str | None:
    """Errors that differ still do."""
    if not error or len(error) <= _MOST_ERROR_CHARACTERS:
        return error
    half = _MOST_ERROR_CHARACTERS // 2
    digest = hashlib.sha256(error.encode(errors="backslashreplace")).hexdigest()[:8]
    return f"{error[:half]}\n[cut here ({digest}); the journal has it whole]\n{error[-half:]}"


def _best_first(history: History) -> list[TrialState]:
    """The winners' runs, then the searches in turn, so that each has its best near the top."""
    state = history.state
    places = dict[int, tuple[Any, ...]]()
    for ranking in history.rankings:
        won = set(_runs(ranking, ranking.winners))
        ranked = _runs(ranking, ranking.ranked)
        others = sorted(ranking.trials, key=lambda trial: _standing(history, trial))
        for place, number in enumerate(dict.fromkeys(ranked + [t.number for t in others])):
            places[number] = (number not in won, place)
    return sorted(state.trials.values(), key=lambda trial: places[trial.number])


def _runs(ranking: Ranking, points: list[tuple[TrialState, Values]]) -> list[int]:
    """Of each point: the seeds that count, and the trial that it is named by."""
    return [
        run.number
        for trial, _ in points
        for run in (*ranking.runs_of(trial), trial)
        if run.status == "completed" or run is trial
    ]


def _standing(history: History, trial: TrialState) -> tuple[Any, ...]:
    if trial.status in ("completed", "pruned") and trial.values:
        behind = -trial.reached * (trial.status == "pruned")
        return 2 * (trial.status == "pruned"), behind, history.state.objective.loss(trial.values)
    so_far = None if trial.status else trial.score(history.state.objective)
    if so_far and all(map(math.isfinite, so_far)):
        return 1, 0, history.state.objective.loss(so_far)
    return 3, 0, ()
