"""The real Optuna and the real Syne Tune behind the loop's interface, with their own pruning."""

import datetime
import math
from collections.abc import Callable
from typing import Any

from benchmarks.search.tables import Table
from hetero.config.space.searches import SearchPlan
from hetero.record.events import Ended, Event, Reported
from hetero.record.state import SweepState
from hetero.record.statuses import Status
from hetero.record.trial import Choice
from hetero.search.interface import (
    Decision,
    FixedSearch,
    NewTrial,
    Prune,
    QueueState,
    Search,
    TrialSchedule,
)


class _Peer(FixedSearch):
    """It is asked for a point when a card is free, and judges each step."""

    def __init__(self, table: Table) -> None:
        super().__init__((), TrialSchedule(None, table.max_t))
        self._keys = [dimension.name for dimension in table.rank_space.dimensions]
        self._left = len(table.rows)
        self._max_t = table.max_t

    ask: Callable[[int], dict[str, float]]
    stops: Callable[[int, int, float], bool]
    tell: Callable[[Ended, int], None]

    @property
    def left(self) -> int:
        return self._left

    @property
    def all_drawn(self) -> bool:
        return not self._left

    def suggest(self, number: int, queue: QueueState) -> NewTrial | None:
        if self.all_drawn or not queue.has_free_slot:
            return None
        self._left -= 1
        point = self.ask(number)
        return NewTrial(number, Choice(point, point))

    def on_event(self, event: Event, state: SweepState) -> list[Decision]:
        if isinstance(event, Ended):
            self.tell(event, state.trials[event.trial].steps)
        elif isinstance(event, Reported) and math.isfinite(event.metrics["loss"]):
            stops = self.stops(event.trial, event.step, event.metrics["loss"])
            return [Prune(event.trial)] if stops and event.step < self._max_t else []
        return []


class _Optuna(_Peer):
    def __init__(self, table: Table, seed: int) -> None:
        import optuna

        super().__init__(table)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._states = optuna.trial.TrialState
        self._trials = dict[int, Any]()
        self._study = optuna.create_study(
            study_name=f"seed {seed}",  # which decides the brackets
            sampler=optuna.samplers.TPESampler(seed=seed),
            pruner=optuna.pruners.HyperbandPruner(min(3, table.max_t), table.max_t, 3),
        )

    def ask(self, number: int) -> dict[str, float]:
        trial = self._trials[number] = self._study.ask()
        return {key: trial.suggest_float(key, 0, 1) for key in self._keys}

    def stops(self, number: int, step: int, loss: float) -> bool:
        self._trials[number].report(loss, step)
        return bool(self._trials[number].should_prune())

    def tell(self, event: Ended, steps: int) -> None:
        trial = self._trials.pop(event.trial)
        if event.status == Status.COMPLETED and event.values:
            self._study.tell(trial, event.values[0])
        else:
            state = self._states.PRUNED if event.status == Status.PRUNED else self._states.FAIL
            self._study.tell(trial, state=state)


class _SyneTune(_Peer):
    def __init__(self, table: Table, seed: int) -> None:
        from syne_tune.backend.trial_status import Trial
        from syne_tune.config_space import uniform
        from syne_tune.optimizer.baselines import ASHACQR

        super().__init__(table)
        self._new = Trial
        self._trials = dict[int, Any]()
        self._last = dict[int, Any]()
        self._scheduler = ASHACQR(
            {key: uniform(0, 1) for key in self._keys},
            metric="loss",
            time_attr="step",
            max_t=table.max_t,
            random_seed=seed,
            grace_period=3,
            reduction_factor=3,
        )

    def ask(self, number: int) -> dict[str, float]:
        config = self._scheduler.suggest().config
        self._trials[number] = self._new(number, config, datetime.datetime.now())
        self._scheduler.on_trial_add(self._trials[number])
        return {key: float(config[key]) for key in self._keys}

    def stops(self, number: int, step: int, loss: float) -> bool:
        self._last[number] = {"loss": loss, "step": step}
        return bool(
            self._scheduler.on_trial_result(self._trials[number], self._last[number]) == "STOP"
        )

    def tell(self, event: Ended, steps: int) -> None:
        trial = self._trials.pop(event.trial)
        last = self._last.pop(event.trial, None)
        if event.status == Status.COMPLETED:
            self._scheduler.on_trial_complete(trial, last)
        elif event.status == Status.PRUNED:
            self._scheduler.on_trial_remove(trial)
        else:
            self._scheduler.on_trial_error(trial)


def optuna_hyperband(table: Table, plan: SearchPlan, seed: int) -> Search:
    return _Optuna(table, seed)


def syne_tune_cqr(table: Table, plan: SearchPlan, seed: int) -> Search:
    return _SyneTune(table, seed)
