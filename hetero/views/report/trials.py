"""The table of all trials, and what went wrong with some."""

import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from hetero.record.files import log_file
from hetero.record.results import status_of
from hetero.record.state import FAILURES, TrialState
from hetero.views.console import first_line
from hetero.views.history import History
from hetero.views.notation import duration, finite, is_number, spell
from hetero.views.report.timeline import MISHAPS

# Each has a colour. Earlier ones are drawn over later ones.
LOOKS = ("best", "failed", "diverged", "unfinished", "completed", "pruned")
_MOST_METRICS = 12
_MOST_CHARACTERS = 200


class Column(NamedTuple):
    name: str
    kind: str
    numeric: bool


class Entry(NamedTuple):
    text: str
    # What the column is sorted by, where the text is rounded.
    number: float | None = None


class TrialTable(NamedTuple):
    columns: list[Column]
    # Each trial's number, look and entries, best first.
    rows: list[tuple[int, str, list[Entry]]]
    metrics_left_out: int


class Failure(NamedTuple):
    what: str
    reason: str
    # The whole error of its first trial.
    detail: str
    # Each trial's number, and the link to its log.
    trials: dict[int, str]


def looks(history: History) -> dict[int, str]:
    won = {trial.number for trial, _ in history.state.winners()}
    names = {None: "unfinished", "timed_out": "failed"}

    def look(trial: TrialState) -> str:
        if trial.number in won or (trial.repeat_of in won and trial.status == "completed"):
            return "best"
        name = names.get(trial.status, trial.status)
        return name if name in LOOKS else "unfinished"

    return {number: look(trial) for number, trial in history.state.trials.items()}


def back_to_front(looks: dict[int, str]) -> list[int]:
    return sorted(looks, key=lambda number: -LOOKS.index(looks[number]))


def table(history: History, looks: dict[int, str]) -> TrialTable:
    state, objectives = history.state, history.objective_names
    trials = sorted(state.trials.values(), key=lambda trial: _rank(history, trial, looks))
    reported = dict.fromkeys(name for trial in state.trials.values() for name in trial.metrics)
    metrics = [name for name in reported if name not in objectives]
    scores = [trial.values or trial.score(state.objective) or () for trial in trials]
    columns: list[tuple[str, str, list[Any]]] = [
        ("trial", "trial", [trial.number for trial in trials]),
        ("status", "status", [status_of(trial, state) for trial in trials]),
    ]
    for index, name in enumerate(objectives):
        columns.append((name, "objective", [v[index] if v[index:] else "" for v in scores]))
    for name, key in history.keys.items():
        columns.append((name, "param", [trial.params.get(key, "") for trial in trials]))
    if any(trial.repeat_of is not None for trial in trials):
        firsts = ["" if trial.repeat_of is None else trial.repeat_of for trial in trials]
        columns.append(("repeat of", "run", firsts))
        columns.append(("seed", "param", [trial.seed for trial in trials]))
    for name in metrics[:_MOST_METRICS]:
        columns.append((name, "metric", [trial.metrics.get(name, "") for trial in trials]))
    columns.append(("steps", "run", [trial.steps for trial in trials]))
    columns.append(("time", "time", [trial.seconds for trial in trials]))
    ways = _ways(history)
    columns.append(("ran on", "run", [" → ".join(ways[trial.number]) for trial in trials]))
    return TrialTable(
        [Column(name, kind, _is_numeric(values)) for name, kind, values in columns],
        [
            (trial.number, looks[trial.number], [_entry(k, v[row]) for _, k, v in columns])
            for row, trial in enumerate(trials)
        ],
        len(metrics[_MOST_METRICS:]),
    )


def failures(history: History) -> list[Failure]:
    """By their reason: failed trials first, then those that diverged, then lost attempts."""
    found: dict[tuple[str, str], Failure] = {}
    trials = history.state.trials

    def add(what: str, error: str, trial: TrialState) -> None:
        reason = first_line(error)
        detail = error[:4000] if error.strip() != reason.strip() else ""
        failure = found.setdefault((what, reason), Failure(what, reason, detail, {}))
        rank = re.match(r"rank (\d+):", error)
        log = log_file(Path(trial.folder), int(rank[1]) if rank else 0)
        link = "./" * (not log.is_absolute()) + quote(log.as_posix(), errors="surrogateescape")
        failure.trials[trial.number] = link if trial.attempts else ""

    for trial in trials.values():
        if trial.status in FAILURES:
            add(trial.status.replace("_", " "), trial.error or "no reason was recorded", trial)
    sizes = Counter({key: len(failure.trials) for key, failure in found.items()})
    found = {key: found[key] for key, _ in sizes.most_common()}
    for trial in trials.values():
        if trial.status == "diverged":
            add("diverged", "The objective was NaN or infinite.", trial)
    for stretch in history.stretches:
        if stretch.ending in MISHAPS:
            add(MISHAPS[stretch.ending], stretch.error or "", trials[stretch.trial])
    return list(found.values())


def _rank(history: History, trial: TrialState, looks: dict[int, str]) -> tuple[Any, ...]:
    ranked = trial.status in ("completed", "pruned") and trial.values
    loss = history.state.objective.loss(trial.values or ()) if ranked else ()
    return looks[trial.number] != "best", not ranked, bool(ranked) and trial.status, loss


def _ways(history: History) -> dict[int, list[str]]:
    ways: dict[int, list[str]] = defaultdict(list)
    for stretch in history.stretches:
        workers = len(stretch.workers)
        place = stretch.group + f" \N{MULTIPLICATION SIGN}{workers}" * (workers > 1)
        if place not in ways[stretch.trial][-1:]:
            ways[stretch.trial].append(place)
    return ways


def _is_numeric(values: list[Any]) -> bool:
    return all(is_number(value) or value in ("", None) for value in values)


def _entry(kind: str, value: Any) -> Entry:
    if kind == "time":
        return Entry(duration(value), round(value, 3))
    text = spell(value, 5 if kind == "objective" else 4)
    text = text if len(text) <= _MOST_CHARACTERS else text[:_MOST_CHARACTERS] + "…"
    return Entry(text, finite(value))
