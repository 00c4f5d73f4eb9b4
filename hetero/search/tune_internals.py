"""Stands in for the controller and the trials that Tune's schedulers act on.

Every use of a private part of Tune is here. tests/search/test_tune_internals.py has each one.
"""

import copy
import tempfile
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import ray
from ray.tune.experiment import Trial
from ray.tune.schedulers import HyperBandScheduler

from hetero.errors import UsageError


@dataclass(frozen=True)
class CheckpointOffer:
    """What a scheduler gets for a checkpoint: the latest that it asked of that trial."""

    trial: int

    def resolve(self) -> Any:
        return SimpleNamespace(checkpoint=self)


class TuneTrial(Trial):
    """A trial as a scheduler sees it. It runs nothing, and notes what is done to it."""

    # PBT's `log_config` writes there. The journal has all that it would say.
    local_experiment_path = local_dir = tempfile.gettempdir()

    def __init__(self, number: int, serial: int, point: dict[str, Any]) -> None:
        """A trial that is run again is a new one to the scheduler, and has a new `serial`."""
        names = {"trial_id": f"{number}-{serial}", "experiment_tag": str(number)}
        super().__init__("hetero", config=dict(point), stub=True, **names)  # type: ignore[arg-type]
        self.number = number
        # The furthest step that the scheduler has been shown, and what it was shown.
        self.judged_step = 0
        self.result: dict[str, Any] | None = None
        self._proposed: dict[str, Any] | None = None

    @property
    def checkpoint(self) -> Any:
        return CheckpointOffer(self.number)

    def set_config(self, config: dict[str, Any]) -> None:
        """Notes a proposal. The config changes only once the clone is in the journal."""
        self._proposed = config

    def take_proposal(self) -> tuple[int, dict[str, Any]] | None:
        """The donor and the config, if the scheduler has just made this trial a clone."""
        config = self._proposed
        self._proposed = None
        given: Any = self.run_metadata.checkpoint_manager._latest_checkpoint_result  # type: ignore[union-attr]
        if config is None or not given:
            return None
        return given.checkpoint.trial, config


class Controller:
    """Notes what a scheduler asks for, to be acted on once its call has returned."""

    def __init__(self, searcher: object) -> None:
        self.trials: list[TuneTrial] = []
        self.live: dict[int, TuneTrial] = {}
        self.to_stop: list[TuneTrial] = []
        self.to_pause: list[TuneTrial] = []
        self.to_save: list[TuneTrial] = []
        # BOHB tells its searcher of pauses. Other searchers needn't know.
        hooks = {name: _by_number(searcher, name) for name in ("on_pause", "on_unpause")}
        self.search_alg = SimpleNamespace(searcher=SimpleNamespace(**hooks))

    def get_trials(self) -> list[TuneTrial]:
        return self.trials

    def get_live_trials(self) -> list[TuneTrial]:
        return list(self.live.values())

    def stop_trial(self, trial: TuneTrial) -> None:
        self.to_stop.append(trial)

    def pause_trial(self, trial: TuneTrial, should_checkpoint: bool = True) -> None:
        self.to_pause.append(trial)

    def _schedule_trial_save(self, trial: TuneTrial, result: Any = None) -> CheckpointOffer:
        self.to_save.append(trial)
        return CheckpointOffer(trial.number)


def _by_number(searcher: object, hook: str) -> Any:
    call = getattr(searcher, hook, lambda number: None)
    return lambda trial_id: call(trial_id.partition("-")[0])


def check(scheduler: Any) -> None:
    """Refuses a scheduler from a Ray in which a part that is used here has gone."""
    try:
        if isinstance(scheduler, HyperBandScheduler):
            probe: Any = copy.deepcopy(scheduler)
            trial = TuneTrial(0, 0, {})
            probe.on_trial_add(Controller(None), trial)
            is_filling_a_bracket(probe)
            milestone(probe, trial)
            close_round(probe, trial)
        TuneTrial(0, 0, {}).take_proposal()
    except (AttributeError, LookupError) as error:
        raise UsageError(
            f"Ray {ray.__version__} lacks what hetero needs: {error}. Install an earlier version, "
            "or use another scheduler."
        ) from None


def base_of(scheduler: Any) -> Any:
    """The scheduler that a `ResourceChangingScheduler` wraps."""
    return scheduler._base_scheduler


def is_filling_a_bracket(scheduler: Any) -> bool:
    """Whether HyperBand's newest bracket has more than the one trial that opened it.

    HyperBand counts a bracket as full by its live trials. So the bracket has to be filled, and the
    next one opened, before any of them ends.
    """
    bracket = scheduler._state["bracket"]
    return bracket is not None and len(bracket._all_trials) > 1


def milestone(scheduler: Any, trial: TuneTrial) -> int:
    """The step at which HyperBand's current round ends for the trial."""
    return int(scheduler._trial_info[trial][0]._cumul_r)


def close_round(scheduler: Any, trial: TuneTrial) -> None:
    """Clears a mark that HyperBand leaves, or it would miss a round that ends with a failure."""
    scheduler._trial_info[trial][0].is_being_processed = False
