"""The top of the report: what was swept, how it ended, and who won."""

from collections import Counter
from datetime import datetime, timezone
from typing import NamedTuple

from hetero.record.results import status_of
from hetero.record.state import Repeated, TrialState, Values
from hetero.views.console import DECLARED, describe_methods, rerun_command, seed_warnings
from hetero.views.history import History
from hetero.views.notation import mean_and_spread, spell

_MOST_POINTS = 20
_OUTCOMES = {
    None: "The sweep is unfinished: it was still running when this was written, or was killed.",
    "interrupted": "The sweep was interrupted.",
    "out_of_time": "The sweep stopped when its time budget was spent.",
    "failing": "The sweep stopped because its first trials all failed.",
    "disk_full": "The sweep stopped because the disk was full.",
    "nodes_lost": "The sweep stopped because no node was left for the waiting trials.",
}


class Point(NamedTuple):
    """A trial's values of the swept keys, with its result or the mean of its repeats."""

    trial: int
    values: list[str]
    # Such as '4 of 5 seeds'; empty if it ran once.
    runs: str
    params: dict[str, str]
    # None if PBT changed its values on the way. `schedule` then has them, by step.
    command: str | None
    schedule: list[tuple[int, str]]


class Overview(NamedTuple):
    title: str
    began: str
    seconds: float
    method: str
    planned: int
    statuses: list[tuple[str, int]]
    # Each objective's name and direction.
    objectives: list[tuple[str, str]]
    keys: list[str]
    notices: list[str]
    winners: list[Point]
    no_winner: str
    repeated: list[Point]
    points_left_out: int


def describe(history: History) -> Overview:
    state, launch = history.state, history.state.launch
    repeated = state.repeated()
    began = datetime.fromtimestamp(history.launches[0].began, timezone.utc)
    statuses = Counter(status_of(trial, state) for trial in state.trials.values())
    return Overview(
        launch.study_name or "/".join(history.folder.resolve().parts[-2:]).lstrip("/"),
        f"{began:%Y-%m-%d %H:%M} UTC",
        history.seconds,
        _method(history),
        launch.n_trials or 0,
        statuses.most_common(),
        list(zip(history.objective_names, state.objective.directions, strict=False)),
        list(history.keys),
        _notices(history),
        [_point(history, t, values, repeated.get(t.number)) for t, values in state.winners()],
        _no_winner(history),
        [_point(history, p.first, p.mean, p) for p in list(repeated.values())[:_MOST_POINTS]],
        max(0, len(repeated) - _MOST_POINTS),
    )


def _method(history: History) -> str:
    launch = history.state.launch
    parts = describe_methods(launch)
    if launch.max_t:
        parts.append(f"up to {launch.max_t} steps")
    if launch.repeats > 1:
        top = launch.repeat_top
        parts.append(f"{launch.repeats} seeds for {f'the best {top}' if top else 'each point'}")
    if history.state.objective.score == "best":
        parts.append("scored at each trial's best step")
    return " · ".join(parts)


def _notices(history: History) -> list[str]:
    state, notices = history.state, []
    if state.outcome != "done":
        notices.append(_OUTCOMES.get(state.outcome, "The sweep stopped on an error."))
    emulated = any(cluster.emulated for _, cluster in history.clusters)
    declared = any(cluster.declared for _, cluster in history.clusters)
    declared |= any(trial.declared for trial in state.trials.values())
    if emulated or declared:
        notices.append(("Emulated cluster. " * emulated + DECLARED * declared).strip())
    repeated = state.repeated()
    if any(t.status == "pruned" and t.number not in repeated for t, _ in state.winners()):
        notices.append("No trial completed, so the best is chosen from the pruned ones.")
    return notices + seed_warnings(state)


def _no_winner(history: History) -> str:
    trials = history.state.trials.values()
    if history.objective_names or any(trial.status != "completed" for trial in trials):
        return "No trial has finished with a value."
    return "The sweep has no objective: no task returned a number, and no metric was set."


def _point(history: History, trial: TrialState, values: Values, point: Repeated | None) -> Point:
    shown, runs = [spell(value, 5) for value in values], ""
    if point:
        shown = list(map(mean_and_spread, values, point.std or [None] * len(values)))
        of = f" of {point.expected}" * (len(point.values) < point.expected)
        runs = f"{len(point.values)}{of} seeds"
    return Point(
        trial.number,
        shown,
        runs,
        {key.lstrip("+~"): spell(value) for key, value in trial.params.items()},
        None if trial.schedule else rerun_command(trial, history.state),
        [
            (stretch["step"], " ".join(f"{k}={spell(v)}" for k, v in stretch["params"].items()))
            for stretch in trial.schedule
        ],
    )
