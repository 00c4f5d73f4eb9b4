"""The pandas frames that `hetero.load` gives."""

import math
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import fields
from typing import Any

import pandas

from hetero.record.history import History
from hetero.record.ranking import Ranking
from hetero.record.results import COLUMNS, table
from hetero.record.scores import scored_step
from hetero.record.trial import TrialState
from hetero.text import encodable
from hetero.views.runs.winners import Best, best_of
from hetero.views.wording.notation import equal_numbers, identity, spell_exactly

_STEP_COLUMNS = ("trial", "step", "seconds", "group", "workers")
_BEST_COLUMNS = tuple(field.name for field in fields(Best))


def stacked(
    histories: Sequence[History], frame_of: Callable[[History], pandas.DataFrame]
) -> pandas.DataFrame:
    """One frame for all the sweeps. With several, it begins with the column `sweep`."""
    frames = [frame_of(history) for history in histories]
    if len(frames) == 1:
        return frames[0]
    whole = pandas.concat(frames, ignore_index=True)
    whole = whole.rename(columns={"sweep": _free("sweep", "own", list(whole))})
    pairs = zip(histories, frames, strict=True)
    whole.insert(0, "sweep", [_cell(str(own.folder)) for own, frame in pairs for _ in frame.index])
    return whole


def keys_as_text(histories: Sequence[History]) -> set[str]:
    """The swept keys whose columns must be text, since some of their values would pass for one.

    Even in a column of objects, `unique`, `groupby` and `==` merge 1, 1.0 and True.
    """
    found = defaultdict[str, dict[str, Any]](dict)
    for history in histories:
        given = [search["for"] for search in history.state.searches]
        for params in (*given, *(trial.params for trial in history.state.trials.values())):
            for key, value in params.items():
                found[key.lstrip("+~")][identity(value)] = value
    return {key for key, distinct in found.items() if _look_alike(distinct)}


def _look_alike(by_identity: dict[str, Any]) -> bool:
    texts = {value if isinstance(value, str) else text for text, value in by_identity.items()}
    return len(texts) < len(by_identity) or bool(equal_numbers(by_identity.values()))


def results(history: History, as_text: Collection[str]) -> pandas.DataFrame:
    return _trials(history, history.scores.metrics, as_text)


def scores(history: History, as_text: Collection[str]) -> pandas.DataFrame:
    # A returned value is a column of its own.
    is_returned = not history.state.objective.metrics and "value" in history.scores.objectives
    skipped = ["value"] if is_returned else []

    def metrics_of(trial: TrialState) -> dict[str, Any]:
        return {name: one for name, one in history.scores.of(trial).items() if name not in skipped}

    frame = _trials(history, metrics_of, as_text)
    trials = [history.state.trials[number] for number in frame["trial"]]
    finished = (ranking for ranking in history.rankings if ranking.finished)
    won = {run.number for one in finished for trial, _ in one.winners for run in one.runs_of(trial)}
    added = {
        "search": [trial.search for trial in trials],
        "step": [scored_step(trial) for trial in trials],
        "winner": [trial.number in won for trial in trials],
    }
    taken = {*frame, *added}
    frame = frame.rename(columns={name: _free(name, "metric", taken) for name in added})
    return frame.assign(**added)


def steps(history: History) -> pandas.DataFrame:
    found = [(trial, step) for trial in sorted(history.steps) for step in history.steps[trial]]
    places = pandas.DataFrame(
        [(n, s.number, s.seconds, s.attempt.group, len(s.attempt.workers)) for n, s in found],
        columns=_STEP_COLUMNS,
    )
    names = list(dict.fromkeys(name for _, step in found for name in step.metrics))
    rows = [[step.metrics.get(name, math.nan) for name in names] for _, step in found]
    taken = {*_STEP_COLUMNS, *names}
    header = [_free(name, "metric", taken) if name in _STEP_COLUMNS else name for name in names]
    return places.join(_frame(rows, header))


def best(history: History) -> pandas.Series | pandas.DataFrame | None:
    ranking = history.rankings[0]
    if history.state.launch.searches or not ranking.winners:
        return None
    winners = pandas.DataFrame(_winners(history, ranking), columns=_BEST_COLUMNS, dtype=object)
    several = len(history.state.objective.directions) > 1
    return winners.infer_objects() if several else winners.iloc[0]


def searches(history: History, as_text: Collection[str]) -> pandas.DataFrame:
    """A row for each search with its winner, or for each trial on its Pareto front."""
    names = [name for name in history.scores.names if name != "value"]
    rows = []
    for index, ranking in enumerate(history.rankings):
        given = zip(history.search_keys, history.state.searches[index]["for"].values(), strict=True)
        own_values = [spell_exactly(value) if key in as_text else value for key, value in given]
        start = [index, *own_values, len(ranking.trials)]
        for (trial, _), winner in zip(ranking.winners, _winners(history, ranking), strict=True):
            samples = [history.scores.sample(ranking.runs_of(trial), name) for name in names]
            numbers = [number for sample in samples for number in (sample.mean, sample.std)]
            rows.append([*start, *winner, *numbers])
        if not ranking.winners:
            nobody = {**dict.fromkeys(_BEST_COLUMNS), "finished": ranking.finished}
            rows.append([*start, *nobody.values(), *[None] * (2 * len(names))])
    own = ["trials", *_BEST_COLUMNS]
    header = ["search"]
    for key in history.search_keys:
        header.append(_free(key, "param", [*header, *own]))
    header += own
    for name in names:
        for column in (name, f"{name}_std"):
            header.append(_free(column, "metric", header))
    return _frame(rows, header).astype({"trial": "Int64", "runs": "Int64"})


def _trials(
    history: History, metrics_of: Callable[[TrialState], dict[str, Any]], as_text: Collection[str]
) -> pandas.DataFrame:
    header, *rows = table(history.state, metrics_of)
    trials = history.state.trials
    first = len(COLUMNS) + any(trial.budget for trial in trials.values())
    for column, (name, key) in enumerate(history.keys.items(), first):
        if name in as_text:
            for row in rows:
                params = trials[row[0]].params
                row[column] = spell_exactly(params[key]) if key in params else None
    types = {"workers": "Int64"}
    if len(history.state.objective.directions) == 1:
        types["value"] = "float"
    if history.state.launch.repeats > 1:
        types["repeat_of"] = "Int64"
    return _frame(rows, header).astype(types)


def _winners(history: History, ranking: Ranking) -> list[list[Any]]:
    found = best_of(history.state, history.folder, ranking)
    return [list(map(_cell, vars(winner).values())) for winner in found]


def _free(name: str, prefix: str, taken: Collection[str]) -> str:
    while name in taken:
        name = f"{prefix}.{name}"
    return name


def _frame(rows: list[list[Any]], header: list[str]) -> pandas.DataFrame:
    cells = [list(map(_cell, row)) for row in rows]
    return pandas.DataFrame(cells, columns=list(map(_cell, header)))


def _cell(value: Any) -> Any:
    """A value that pandas takes: no text that isn't Unicode, and no number beyond a float's."""
    if isinstance(value, str):
        return encodable(value, "utf-8")
    return str(value) if isinstance(value, int) and abs(value) > sys.float_info.max else value
