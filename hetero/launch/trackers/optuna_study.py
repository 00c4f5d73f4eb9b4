"""A sweep's trials in Optuna's terms, and the study in a storage that is kept equal to them."""

import copy
import math
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial
from optuna.trial import TrialState as State

from hetero.config.space.dimensions import Dimension, Interval, Space
from hetero.config.space.twins import Twins, is_twin
from hetero.record.events import Ended, Event, Finished, Launched, Started, TrialEvent
from hetero.record.overrides import bare, spell, value_of
from hetero.record.reader import SweepReader
from hetero.record.statuses import Status
from hetero.record.trial import TrialState, Values
from hetero.secrets import active_secrets

RUN_ID = "hetero_run_id"
SWEEP = "hetero_sweep"
_Param = bool | int | float | str | None


class OptunaTrials(SweepReader):
    """A reader that can give each of the sweep's trials as one of Optuna's."""

    def __init__(self, folder: Path, space: Space) -> None:
        super().__init__(folder, real_values=True)
        self._space = space
        # The trials that have changed since the caller last cleared this.
        self.changed: set[int] = set()
        self._ended: dict[int, tuple[float, Sequence[tuple[int, Values]]]] = {}
        self._started: dict[int, float] = {}
        self._distributions = {
            entry.label: _distribution(entry, space.twins) for entry in space.swept
        }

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
        super().apply(event)
        if isinstance(event, TrialEvent):
            self.changed.add(event.trial)
        elif isinstance(event, Launched | Finished):
            self.changed.update(n for n, trial in self.state.trials.items() if not trial.status)

    def frozen(self, trial: TrialState) -> FrozenTrial:
        state = self._state_of(trial)
        ended, scores = self._ended[trial.number] if trial.status else (None, trial.scores)
        started = self._started.get(trial.number, ended)
        params, distributions = self._params(trial)
        at_best = trial.bests[-1].metrics if trial.scored_at_best else {}
        metrics = {**trial.metrics, **at_best, **trial.closing} if trial.status else {}
        own = {RUN_ID: trial.run_id, SWEEP: self.sweep_id, "hetero_trial": trial.number}
        own["hetero_seed"] = trial.seed
        if trial.status:
            own["hetero_status"] = trial.status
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
            is_running = self.state.status_of(trial) == Status.RUNNING
            return State.RUNNING if is_running else State.WAITING
        # Optuna has one state for a stop that is no fault.
        if trial.status in (Status.PRUNED, Status.CANCELLED):
            return State.PRUNED
        return State.COMPLETE if trial.status == Status.COMPLETED and trial.values else State.FAIL

    def _params(self, trial: TrialState) -> tuple[dict[str, _Param], dict[str, BaseDistribution]]:
        params = {}
        distributions = {}
        for entry in self._space.swept:
            if entry.name in trial.point and (not entry.variant or entry.active(trial.point)):
                name = f"{bare(entry.key)}#{entry.variant}" if entry.variant else bare(entry.key)
                value = _choice(entry, trial.point[entry.name], self._space.twins)
                found = self._distributions[entry.label]
                if not isinstance(found, CategoricalDistribution) or value in found.choices:
                    params[name] = value
                    distributions[name] = found
        return params, distributions


def _distribution(entry: Dimension, twins: Twins) -> BaseDistribution:
    values = entry.values
    if isinstance(values, range):
        return IntDistribution(
            min(values[0], values[-1]), max(values[0], values[-1]), step=abs(values.step)
        )
    if not isinstance(values, Interval):
        return CategoricalDistribution([_choice(entry, value, twins) for value in values])
    if values.integer:
        return IntDistribution(int(values.low), int(values.high), log=values.log)
    return FloatDistribution(values.low, values.high, log=values.log)


def _choice(entry: Dimension, option: object, twins: Twins) -> _Param:
    shown: _Param = active_secrets().mask_all(_plain_choice(entry, option, twins))
    return shown


def _plain_choice(entry: Dimension, option: object, twins: Twins) -> _Param:
    """A list or a mapping is given as text, as is a 1.0 or true that Optuna would take for 1."""
    if entry.together:
        return " ".join(entry.overrides(option))
    value = value_of(option)
    if type(value) is not int and is_twin(twins, bare(entry.key), value):
        return spell(value)
    return value if isinstance(value, bool | str | None) or _is_finite(value) else str(option)


def _is_finite(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


class MirroredStudy:
    """Keeps one study in an Optuna storage equal to one search's trials."""

    def __init__(
        self,
        storage: BaseStorage,
        name: str,
        directions: Sequence[str],
        sweep: str,
        warn: Callable[[str], None],
    ) -> None:
        self._storage = storage
        self._name = name
        self._directions = list(directions)
        self._sweep = sweep
        self._warn = warn
        self._open()

    def put(self, wanted: FrozenTrial) -> None:
        """Stores a trial as far as Optuna allows: params are fixed, as is all of an ended one."""
        storage = self._storage
        run = wanted.user_attrs[RUN_ID]
        if run not in self._trials:
            self._trials[run] = (storage.create_new_trial(self._id, wanted), wanted)
            return
        number, stored = self._trials[run]
        if stored.state.is_finished() or stored.params != wanted.params:
            return
        for step, value in wanted.intermediate_values.items():
            if repr(stored.intermediate_values.get(step)) != repr(value):
                storage.set_trial_intermediate_value(number, step, value)
        for key in wanted.user_attrs.keys() - stored.user_attrs.keys():
            storage.set_trial_user_attr(number, key, wanted.user_attrs[key])
        if wanted.state != stored.state:
            if stored.datetime_start is None and wanted.state.is_finished():
                storage.set_trial_state_values(number, State.RUNNING)
            storage.set_trial_state_values(number, wanted.state, wanted.values)
        self._trials[run] = (number, storage.get_trial(number))

    def settle(self, wanted: Sequence[FrozenTrial], progress: Callable[[], None]) -> None:
        """Stores all of the search's trials. Writes the study anew if it has what they don't."""
        is_shared = self._is_shared()
        by_run = {trial.user_attrs[RUN_ID]: trial for trial in wanted}
        stale = any(
            _contradicts(stored, by_run.get(run))
            for run, (_, stored) in self._trials.items()
            if run in by_run or stored.values or stored.intermediate_values or not is_shared
        )
        directions = self._storage.get_study_directions(self._id)
        if [direction.name.lower() for direction in directions] != self._directions:
            stale = True  # the sweep was ranked again
        if stale and is_shared:
            self._warn(
                f"The Optuna study {self._name} has results that this sweep has since replaced. It "
                "has other trials too, so it isn't written anew. Give the sweep its own study_name."
            )
        elif stale:
            attributes = self._storage.get_study_user_attrs(self._id)
            self._storage.delete_study(self._id)
            self._open()
            for key, value in attributes.items():
                self._storage.set_study_user_attr(self._id, key, value)
        for run, (_, stored) in list(self._trials.items()):
            if run not in by_run and stored.state == State.WAITING:  # withdrawn, in a shared study
                closed = copy.copy(stored)
                closed.state = State.PRUNED
                self.put(closed)
        for trial in wanted:
            self.put(trial)
            progress()

    def _open(self) -> None:
        try:
            self._id = self._storage.get_study_id_from_name(self._name)
        except KeyError:
            directions = [optuna.study.StudyDirection[name.upper()] for name in self._directions]
            self._id = self._storage.create_new_study(directions, self._name)
        self._trials = {
            trial.user_attrs[RUN_ID]: (trial._trial_id, trial)
            for trial in self._storage.get_all_trials(self._id)
            if trial.user_attrs.get(SWEEP) == self._sweep
        }

    def _is_shared(self) -> bool:
        return self._storage.get_n_trials(self._id) > len(self._trials)


def _contradicts(stored: FrozenTrial, wanted: FrozenTrial | None) -> bool:
    """Whether the storage has something for the trial that Optuna won't let be changed."""
    if wanted is None:
        return True
    if stored.params != wanted.params or stored.distributions != wanted.distributions:
        return True
    return stored.state.is_finished() and _ending(stored) != _ending(wanted)


def _ending(trial: FrozenTrial) -> tuple[State, str, list[int]]:
    """The values are given as text, in which NaN equals itself."""
    return trial.state, repr(trial.values and list(trial.values)), sorted(trial.intermediate_values)
