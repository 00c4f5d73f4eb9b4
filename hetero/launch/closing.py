"""What a launch says and writes besides its trials' events, and the status that it exits with."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from hetero.config.space.study import Study
from hetero.record.events import Ended, Event, Launched
from hetero.record.ranking import Ranking, by_search
from hetero.record.recorder import Recorder
from hetero.record.state import SweepState
from hetero.record.trial import FAILURES
from hetero.views.doubts import cut_short
from hetero.views.terminal.console import say

_EARLY_TRIAL = 19


def outdate_report(folder: Path, event: Event) -> None:
    """If this launch is killed, the page of an earlier one must not pass for the sweep's result."""
    if isinstance(event, Launched) and (folder / "report.html").is_file():
        from hetero.views.report import mark_outdated

        with suppress(OSError, UnicodeError):  # the sweep doesn't need it
            mark_outdated(folder)


def warn_early(recorder: Recorder, event: Event) -> None:
    """A long sweep shouldn't have to end before it says that its trials are all cut short."""
    early = isinstance(event, Ended) and event.trial == _EARLY_TRIAL
    if early and (text := cut_short(recorder.state)):
        recorder.warn_once(text)


def warn(warnings: Iterable[str]) -> None:
    for text in warnings:
        say(f"Warning: {text}")


def write_report_if_possible(folder: Path) -> None:
    """The record is whole without it, so a fault here must not change the exit status."""
    try:
        from hetero.views.report import write_report

        say(f"Report: {write_report(folder)}")
    except Exception as error:
        say(f"hetero: report.html wasn't written ({error!r}). Try `hetero report`.", error=True)


def exit_status(state: SweepState, study: Study, signals: list[int]) -> int:
    if signals:
        return 128 + signals[0]
    ended = [trial for trial in state.trials.values() if trial.status]
    failures = sum(trial.status in FAILURES for trial in ended)
    if failures > study.settings.max_failure_rate * len(ended) + 1e-9:
        return 1
    if state.outcome != "done":
        return 0 if state.outcome == "out_of_time" else 1
    has_objective = state.objective.metrics or any(trial.values for trial in ended)
    lacking = [search for search in by_search(state) if not search.winners]
    return 1 if has_objective and not all(map(_is_cancelled, lacking)) else 0


def _is_cancelled(search: Ranking) -> bool:
    """Then it lacks a winner because the user wanted none."""
    return {trial.status for trial in search.trials} == {"cancelled"}
