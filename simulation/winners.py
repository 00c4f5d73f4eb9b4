"""The rules on who wins, checked against the curves that the scenario made.

The journal says only how far each trial got. Nothing here asks hetero's ranking, or its values.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from hetero.config.settings import Settings
from hetero.record.events import BeganAgain, Cloned, Reported, Started
from hetero.record.journal import read_events
from hetero.record.state import SweepState
from hetero.record.statuses import Status
from hetero.record.trial import TrialState
from hetero.views.terminal.summary import summary
from simulation.world import Task, Violation


@dataclass(frozen=True)
class _Contender:
    """A trial or a repeated point that may win."""

    # Lower wins, before the value does.
    tier: float
    value: float
    # Any of these may give it its number.
    runs: list[TrialState]


def check_winners(folder: Path, task: Task, settings: Settings, is_done: bool) -> set[int]:
    """Checks a launch's YAML and summary. Gives the searches that they call finished."""
    truth = _Truth(folder, task, settings)
    written = yaml.safe_load((folder / "optimization_results.yaml").read_text())
    finished = set()
    for index, best in enumerate(written.get("searches") or [written]):
        trials = [trial for trial in truth.state.trials.values() if trial.search == index]
        truth.check_winner(trials, best)
        if best["finished"]:
            truth.check_finished(trials)
            finished.add(index)
    if is_done and not written["finished"]:
        raise Violation("the sweep has ended, but its results are called unfinished")
    final = ("Best:", "The best of each search (")
    lines = summary(truth.state, folder)
    if not written["finished"] and any(line.startswith(final) for line in lines):
        raise Violation("the summary calls the best so far the best")
    return finished


class _Truth:
    """What the trials of a sweep have really reached."""

    def __init__(self, folder: Path, task: Task, settings: Settings) -> None:
        self._task = task
        self._settings = settings
        self._sign = -1 if settings.objective.directions[0] == "maximize" else 1
        self.state = SweepState()
        # By trial: its objective at each step, or None where it has none.
        self._curves = defaultdict[int, list[float | None]](list)
        for event in read_events(folder):
            self.state.apply(event)
            if isinstance(event, Started | Cloned):
                source = event.donor if isinstance(event, Cloned) else event.trial
                self._curves[event.trial] = self._curves[source][: event.step]
            elif isinstance(event, BeganAgain):
                self._curves[event.trial] = []
            elif isinstance(event, Reported):
                point = self.state.trials[event.trial].point
                metrics = task.metrics(event.trial, point, event.step)
                self._curves[event.trial].append(metrics.get("loss"))

    def check_winner(self, trials: list[TrialState], best: dict[str, Any]) -> None:
        contenders = self._repeated(trials) or self._completed(trials) or self._pruned(trials)
        number = best["best_trial"]
        if number is None:
            if contenders:
                raise Violation(f"nobody wins, but trial {contenders[0].runs[0].number} can")
            return
        own = [one for one in contenders if number in _numbers_of(one.runs)]
        if not own:
            raise Violation(f"trial {number} wins, but can't")
        winner = own[0]
        truly = min(contenders, key=lambda one: (one.tier, self._sign * one.value))
        if winner.tier != truly.tier or not math.isclose(winner.value, truly.value):
            raise Violation(f"trial {number} wins, but trial {truly.runs[0].number} is better")
        if not math.isclose(best["best_value"], winner.value):
            raise Violation(f"trial {number} wins with {best['best_value']}, not {winner.value}")
        is_cut = any(map(self._is_cut_short, winner.runs))
        if is_cut != ("best_cut_short" in best):
            passes = "passes for whole" if is_cut else "is called cut short"
            raise Violation(f"trial {number} wins, and wrongly {passes}")

    def check_finished(self, trials: list[TrialState]) -> None:
        if not all(trial.status for trial in trials):
            raise Violation("a search is called finished, but has a trial that hasn't ended")
        left = self._completed(trials) + self._pruned(trials)
        if left and self._settings.repeats > 1 and not self._repeated(trials):
            raise Violation(f"trial {left[0].runs[0].number} is left, but wasn't repeated")

    def _repeated(self, trials: list[TrialState]) -> list[_Contender]:
        found = []
        for seeds in _by_point(trials):
            runs = [run for run in seeds if run.status == Status.COMPLETED]
            if runs:
                lacks_runs = len(runs) < self._settings.repeats
                found.append(_Contender(lacks_runs, statistics.fmean(map(self._value, runs)), runs))
        return found

    def _completed(self, trials: list[TrialState]) -> list[_Contender]:
        runs = (run for run in self._in_the_race(trials) if run.status == Status.COMPLETED)
        return [_Contender(0, self._value(run), [run]) for run in runs]

    def _pruned(self, trials: list[TrialState]) -> list[_Contender]:
        """None of them may beat a trial that it has lost to."""
        if any(run.attempts and not run.status for run in trials if run.repeat_of is None):
            return []
        runs = (run for run in self._in_the_race(trials) if run.status == Status.PRUNED)
        return [_Contender(-run.reached, self._value(run), [run]) for run in runs]

    def _in_the_race(self, trials: list[TrialState]) -> list[TrialState]:
        """The search's own runs, but for those of points whose seeds have all come to nothing."""
        out = [
            seeds[0].point
            for seeds in _by_point(trials)
            if len(seeds) == self._settings.repeats
            and all(run.status not in (None, Status.COMPLETED) for run in seeds)
        ]
        return [trial for trial in trials if trial.repeat_of is None and trial.point not in out]

    def _value(self, run: TrialState) -> float:
        objective = self._settings.objective
        if not objective.metrics:
            returned = self._task.returns(run.number, run.point, run.reached)
            return returned[0] if returned else math.nan
        values = [value for value in self._curves[run.number] if value is not None]
        if objective.score == "best":
            return min(values, key=lambda value: self._sign * value)
        return values[-1]

    def _is_cut_short(self, run: TrialState) -> bool:
        """As far as the task has said how long it is."""
        if run.status != Status.COMPLETED:
            return True
        total = None if run.budget else self._task.total(run.number)
        return run.steps < (total or 0)


def _by_point(trials: Iterable[TrialState]) -> list[list[TrialState]]:
    seeds = defaultdict(list)
    for trial in trials:
        if trial.repeat_of is not None:
            seeds[trial.repeat_of].append(trial)
    return list(seeds.values())


def _numbers_of(runs: list[TrialState]) -> set[int | None]:
    return {run.number for run in runs} | {run.repeat_of for run in runs}
