"""Keeps one study in an Optuna storage equal to one search's trials."""

from collections.abc import Callable, Sequence

import optuna
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial, TrialState

from hetero.launch.trackers.optuna_trials import RUN_ID, SWEEP


class MirroredStudy:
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
        """As far as Optuna allows: a trial's params are fixed, and so is all of an ended one."""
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
                storage.set_trial_state_values(number, TrialState.RUNNING)
            storage.set_trial_state_values(number, wanted.state, wanted.values)
        self._trials[run] = (number, storage.get_trial(number))

    def settle(self, wanted: Sequence[FrozenTrial], progress: Callable[[], None]) -> None:
        """With all of the search's trials. Writes the study anew if it has what they don't."""
        by_run = {trial.user_attrs[RUN_ID]: trial for trial in wanted}
        stale = any(
            _contradicts(stored, by_run.get(run)) for run, (_, stored) in self._trials.items()
        )
        if stale and self._is_shared():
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
    if wanted is None or (stored.params, stored.distributions) != (
        wanted.params,
        wanted.distributions,
    ):
        return True
    if not stored.state.is_finished():
        return False
    ends = [
        (t.state, repr(t.values and list(t.values)), sorted(t.intermediate_values))
        for t in (stored, wanted)
    ]
    return ends[0] != ends[1]
