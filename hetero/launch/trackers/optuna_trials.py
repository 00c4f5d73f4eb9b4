"""A sweep's trials in Optuna's terms, from the journal's events."""

import math
from collections.abc import Sequence
from datetime import datetime

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial
from optuna.trial import TrialState as State

from hetero.config.space.dimensions import Dimension, Interval, Space
from hetero.config.space.overrides import bare, value_of
from hetero.record.events import Ended, Event, Finished, Launched, Started, TrialEvent
from hetero.record.state import SweepState
from hetero.record.trial import TrialState, Values

RUN_ID = "hetero_run_id"
SWEEP = "hetero_sweep"
Choice = bool | int | float | str | None


class OptunaTrials:
    def __init__(self, space: Space) -> None:
        self.state = SweepState()
        self._space = space
        # The trials that have changed since the caller last cleared this.
        self.changed: set[int] = set()
        self._ended: dict[int, tuple[float, Sequence[tuple[int, Values]]]] = {}
        self._started: dict[int, float] = {}
        self._distributions = {entry.label: _distribution(entry) for entry in space.swept}

    @property
    def sweep_id(self) -> str:
        return repr(self.state.began)

    def apply(self, event: Event) -> None:
        if isinstance(event, Ended):
            # The state drops a trial's steps at its end, and a trial may end twice.
            scores = self.state.trials[event.trial].scores
            self._ended[event.trial] = (event.time, scores)
        elif isinstance(event, Started) and not self.state.trials[event.trial].attempts:
            self._started[event.trial] = event.time
        self.state.apply(event)
        if isinstance(event, TrialEvent):
            self.changed.add(event.trial)
        elif isinstance(event, Launched | Finished):
            self.changed.update(n for n, trial in self.state.trials.items() if not trial.status)

    def frozen(self, trial: TrialState) -> FrozenTrial:
        state = self._state_of(trial)
        ended, scores = self._ended[trial.number] if trial.status else (None, trial.scores)
        started = self._started.get(trial.number, ended)
        params, distributions = self._params(trial)
        metrics = {**trial.metrics, **trial.closing} if trial.status else {}
        own = {RUN_ID: trial.run_id, SWEEP: self.sweep_id, "hetero_trial": trial.number}
        own |= {"hetero_seed": trial.seed}
        own |= {"hetero_status": trial.status} if trial.status else {}
        return FrozenTrial(
            number=-1,
            trial_id=-1,
            state=state,
            value=None,
            values=trial.values if state in (State.COMPLETE, State.PRUNED) else None,
            datetime_start=datetime.fromtimestamp(started) if started else None,
            datetime_complete=datetime.fromtimestamp(ended) if ended else None,
            params=params,
            distributions=distributions,
            user_attrs={**{k: v for k, v in metrics.items() if _is_finite(v)}, **own},
            system_attrs={},
            # Optuna keeps no curves of several objectives.
            intermediate_values={step: values[0] for step, values in scores if len(values) == 1},
        )

    def _state_of(self, trial: TrialState) -> State:
        if trial.status is None:
            return State.RUNNING if self.state.status_of(trial) == "running" else State.WAITING
        if trial.status in (
            "pruned",
            "cancelled",
        ):  # Optuna's one state for a stop that is no fault
            return State.PRUNED
        return State.COMPLETE if trial.status == "completed" and trial.values else State.FAIL

    def _params(self, trial: TrialState) -> tuple[dict[str, Choice], dict[str, BaseDistribution]]:
        params = {}
        distributions = {}
        for entry in self._space.swept:
            if entry.name in trial.point and (not entry.variant or entry.active(trial.point)):
                name = bare(entry.key) + f"#{entry.variant}" * bool(entry.variant)
                value = _choice(entry, trial.point[entry.name])
                found = self._distributions[entry.label]
                if not isinstance(found, CategoricalDistribution) or value in found.choices:
                    params[name] = value
                    distributions[name] = found
        return params, distributions


def _distribution(entry: Dimension) -> BaseDistribution:
    values = entry.values
    if isinstance(values, range):
        return IntDistribution(
            min(values[0], values[-1]), max(values[0], values[-1]), step=abs(values.step)
        )
    if not isinstance(values, Interval):
        return CategoricalDistribution([_choice(entry, value) for value in values])
    if values.integer:
        return IntDistribution(int(values.low), int(values.high), log=values.log)
    return FloatDistribution(values.low, values.high, log=values.log)


def _choice(entry: Dimension, option: object) -> Choice:
    """A list or a mapping is given by its text."""
    if entry.together:
        return " ".join(entry.overrides(option))
    value = value_of(option)
    return value if isinstance(value, bool | str | None) or _is_finite(value) else str(option)


def _is_finite(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
