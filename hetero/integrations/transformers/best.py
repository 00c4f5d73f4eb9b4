"""Where a run ends, and on which weights: early stopping and the best model.

A trial's objective, its closing metrics and its kept checkpoint are to be those of one model.
"""

import math
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any
from unittest.mock import patch

import accelerate
from transformers import EarlyStoppingCallback, TrainerState

import hetero
from hetero.integrations.restoring import remark, stop_sweep
from hetero.integrations.transformers import weights
from hetero.integrations.transformers.checkpoint import (
    ResumeState,
    best_is_latest,
    read_resume_state,
    with_exported_states,
)
from hetero.integrations.transformers.weights import WeightKeeper
from hetero.worker.reporting import TrialLink

_NOT_THE_LAST = (
    "hydra.sweeper.score is last, but under load_best_model_at_end a Trainer ends on its best "
    "weights, so a trial would be scored by one model and tested on another. Leave score unset, or "
    "turn load_best_model_at_end off."
)
_NO_STEP_SCORES = (
    "hydra.sweeper.score is best, but the Trainer's evaluations don't give the sweep's metric, so "
    "no step is the best by it. Leave score unset, to follow load_best_model_at_end."
)
# Training logs them, perhaps only after the first evaluation.
_LOGGED = ("loss", "grad_norm", "learning_rate")
_OF_ANOTHER_MODEL = (
    "Under hydra.sweeper.score=best, a trial's best step is of another model than the one that it "
    "trains last, which its closing metrics are of. Make folds or stages a swept key."
)
_NOT_THE_SAME = (
    "The best model can't be loaded from {}: {} has other values than when it was saved. Turn "
    "load_best_model_at_end off and leave hydra.sweeper.score unset, to end on the last weights."
)
_STAYS_STOPPED = (
    "The checkpoint is of a run that stopped early, after {} evaluations without progress, so it "
    "isn't trained on. For that, give EarlyStoppingCallback a higher early_stopping_patience."
)


class BestModel:
    """Tells the sweep which weights one `train` ends on, or has it end on those of `score`."""

    def __init__(
        self, trainer: Any, trial: TrialLink, keeper: WeightKeeper | None, trains: Collection[int]
    ) -> None:
        self._trainer = trainer
        self._trial = trial
        self._keeper = keeper
        # The numbers of the calls of `train` that this model has had.
        self._trains = trains
        self._loads_own_best = trainer.args.load_best_model_at_end
        if self._loads_own_best and trial.sweep.score == "last":
            stop_sweep(_NOT_THE_LAST)

    def mark_step(self, metrics: Collection[str]) -> None:
        """Call it after an evaluation, once the `Trainer` has saved.

        A better model that `save_steps` passes over is not one that it can end on.
        """
        if not self._loads_own_best:
            return
        sweep = self._trial.sweep
        if sweep.score == "best" and {*metrics, *_LOGGED}.isdisjoint(sweep.metrics):
            stop_sweep(_NO_STEP_SCORES)
        state = self._trainer.state
        is_best = best_is_latest(state)
        if is_best and self._keeper and self._trainer.args.should_save:
            self._keeper.add_to(Path(state.best_model_checkpoint))
        self._trial.mark_step(is_best)
        self.say_what_is_delivered()

    def stay_on(self, checkpoint: Path) -> None:
        """For a run that only tests the checkpoint: the script's best model is that one too."""
        self._loads_own_best = False
        if self._trainer.state.best_model_checkpoint:
            self._trainer.state.best_model_checkpoint = str(checkpoint)

    def say_what_is_delivered(self) -> None:
        # Otherwise the script may yet load `context.best_checkpoint`, which the sweep notices.
        if self._loads_own_best:
            self._trial.deliver_best(self._trainer.state.best_model_checkpoint is not None)

    def load_the_sweeps(self) -> None:
        """Under `score: best`, end on the weights of the best step, if this model has made it."""
        if self._trial.sweep.score != "best":
            return
        trainer = self._trainer
        is_first = trainer.is_world_process_zero()
        found = hetero.get_context().best_checkpoint if is_first else None
        saved = read_resume_state(found) if found else None
        if found and (saved is None or saved.train_number not in self._trains):
            remark(_OF_ANOTHER_MODEL)
            found = None
        (found,) = accelerate.utils.broadcast_object_list([found])
        if not found:
            return
        self._loads_own_best = False
        if not self._keeper:
            with patch.multiple(trainer.state, best_model_checkpoint=str(found)):
                type(trainer)._load_best_model(trainer)
            return
        # Only rank 0's machine is sure to have the checkpoint.
        differing = self._keeper.load(found) if is_first else None
        (differing,) = accelerate.utils.broadcast_object_list([differing])
        if differing:
            stop_sweep(_NOT_THE_SAME.format(found, differing))
        self._keeper.share()

    def load_the_trainers(self, own: Callable[[], None]) -> None:
        """Stands in for `_load_best_model`."""
        if not self._loads_own_best:
            return
        self._trainer.accelerator.wait_for_everyone()
        folder = Path(self._trainer.state.best_model_checkpoint)
        if not self._keeper or not (folder / weights.FILE).exists():
            own()
            return
        differing = self._keeper.load(folder)
        if differing:
            stop_sweep(_NOT_THE_SAME.format(folder, differing))


def stays_stopped(trainer: Any, saved: ResumeState, state: TrainerState, is_void: bool) -> bool:
    """`is_void` says that the checkpoint's evaluations don't count for this run.

    With another config, the script's own callbacks decide anew at the next evaluation.
    """
    if is_void:
        return False
    has_another_config = saved.run_id is not None and saved.is_inherited
    was_out_of_patience = False
    for callback, exported in with_exported_states(trainer, state):
        if not isinstance(callback, EarlyStoppingCallback):
            continue
        waited = exported.get("attributes", {}).get("early_stopping_patience_counter", 0)
        if waited and waited >= callback.early_stopping_patience:
            if has_another_config:
                remark(_STAYS_STOPPED.format(waited))
            return True
        patience = exported.get("args", {}).get("early_stopping_patience", math.inf)
        was_out_of_patience |= waited >= patience
    return saved.stopped_early and not (was_out_of_patience or has_another_config)


def forget_waiting(trainer: Any) -> None:
    for callback in trainer.callback_handler.callbacks:
        if isinstance(callback, EarlyStoppingCallback):
            callback.early_stopping_patience_counter = 0
