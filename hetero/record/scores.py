"""The one number that a trial has for each metric, and the mean of runs. Every view shows these."""

import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from hetero.record.ranking import mean_of, std_of
from hetero.record.state import SweepState
from hetero.record.statuses import Status
from hetero.record.trial import NUMBER, TrialState

# One of the reasons by which a sample counts its missing runs.
NO_FINITE_VALUE = "without a finite value"
_NOT_MEASURED = "that only tested a checkpoint"

# Every trial has these, unless its task reports a number under the same name.
OWN_METRICS = ("seconds", "steps")
_LARGEST = sys.float_info.max


@dataclass(frozen=True)
class Sample:
    """A metric's values over some runs."""

    values: list[float] = field(default_factory=list)
    # How many runs gave no value, by the reason.
    missing: Counter[str] = field(default_factory=Counter)

    def __add__(self, other: "Sample") -> "Sample":
        return Sample(self.values + other.values, self.missing + other.missing)

    @property
    def mean(self) -> float | None:
        return mean_of(self.values) if self.values else None

    @property
    def std(self) -> float | None:
        return std_of(self.values) if len(self.values) > 1 else None

    @property
    def expected(self) -> int:
        return len(self.values) + self.missing.total()


class Scores:
    """Each trial's number for each metric, as the state is when this is made."""

    def __init__(self, state: SweepState) -> None:
        self._state = state
        self.objectives = state.objective_names
        self._found: dict[int, dict[str, Any]] = {}
        trials = state.trials.values()
        # A metric that no trial has at its best step, such as a test score that only the last
        # step reports, has its last value.
        self.at_best_step = {
            name for one in trials if one.scored_at_best for name in one.bests[-1].metrics
        }
        self.closing = _numbers_in(trial.closing for trial in trials)
        reported = _numbers_in(trial.metrics for trial in trials)
        # The metrics that are numbers, without `OWN_METRICS`.
        self.names = list(dict.fromkeys([*self.objectives, *reported, *self.closing]))

    def of(self, trial: TrialState) -> dict[str, Any]:
        """Its objective, its metrics at the step that scored it, and its closing metrics."""
        if trial.number not in self._found:
            self._found[trial.number] = self._find(trial)
        return self._found[trial.number]

    def metrics(self, trial: TrialState) -> dict[str, Any]:
        """The same without the objective."""
        if trial.eval_only:  # its step was measured under another config
            return trial.closing
        metrics = trial.metrics
        if trial.scored_at_best:
            last = {name: value for name, value in metrics.items() if name not in self.at_best_step}
            metrics = {**trial.bests[-1].metrics, **last}
        return {**metrics, **trial.closing}

    def sample(self, runs: Sequence[TrialState], name: str) -> Sample:
        """A metric over the runs that completed. Any other has its values from an earlier step."""
        state = self._state
        sample = Sample()
        is_own = name in OWN_METRICS and name not in self.names
        for run in runs:
            value = finite(getattr(run, name) if is_own else self.of(run).get(name))
            if run.status != Status.COMPLETED:
                sample.missing[state.status_of(run).replace("_", " ")] += 1
            elif run.eval_only and name in run.metrics:
                sample.missing[_NOT_MEASURED] += 1
            elif value is None:
                sample.missing[NO_FINITE_VALUE] += 1
            else:
                sample.values.append(value)
        for seeds in Counter(run.repeat_of for run in runs if run.repeat_of is not None).values():
            if seeds < state.launch.repeats:
                sample.missing["not started"] += state.launch.repeats - seeds
        return sample

    def _find(self, trial: TrialState) -> dict[str, Any]:
        if trial.has_origins_value(self._state.objective):
            return self.metrics(trial)
        values = trial.values or trial.score(self._state.objective) or ()
        return {**self.metrics(trial), **dict(zip(self.objectives, values, strict=False))}


def scored_step(trial: TrialState) -> int:
    """The step whose metrics stand for the trial."""
    return trial.bests[-1].step if trial.scored_at_best else trial.steps


def inherited_notice(trials: Iterable[TrialState], name: str = "The result") -> list[str]:
    """A sentence for each continued trial whose result is a step that it didn't make itself.

    Runs that have only tested a checkpoint share one.
    """
    trials = list(trials)
    if any(trial.eval_only for trial in trials):
        return [
            "The variants made no step, and tested the winners' checkpoints. So only their closing "
            "metrics are new."
        ]
    return [
        f"{name} is that of step {scored_step(trial)}, which was trained before the trial was "
        f"taken over at step {trial.taken_over_at}, without the overrides given to hetero continue."
        for trial in trials
        if (trial.values or trial.scores) and 0 < scored_step(trial) <= trial.taken_over_at
    ]


def is_number(value: object) -> bool:
    return isinstance(value, NUMBER)


def finite(value: object) -> float | None:
    """The value if it is a finite number."""
    if isinstance(value, NUMBER) and -_LARGEST <= value <= _LARGEST:
        return float(value)
    return None


def _numbers_in(reports: Iterable[dict[str, Any]]) -> list[str]:
    """The metrics that some report has as a number, in the order in which they first are."""
    names: dict[str, None] = {}
    for metrics in reports:
        for name, value in metrics.items():
            if name not in names and is_number(value):
                names[name] = None
    return list(names)
