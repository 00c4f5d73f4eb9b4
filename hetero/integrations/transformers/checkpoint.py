"""The `Trainer`'s state, its callbacks' and its best model, in a trial's checkpoint."""

import os
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from transformers import TrainerState
from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_callback import ExportableState

import hetero
from hetero.worker.reporting import listener

# Two levels down, where the Trainer doesn't take it for one more adapter.
_BEST = "kept/best"
_NOT_WEIGHTS = shutil.ignore_patterns("kept", "hetero.*", "optimizer*", "scheduler*", "rng_state*")


def own_folder(output_dir: str) -> str:
    """A folder of this trial's own for the script's checkpoints.

    Trials that shared one would load each other's best model.
    """
    context = hetero.get_context()
    if not listener() or Path(output_dir).resolve().is_relative_to(context.folder.resolve()):
        return output_dir
    return os.path.join(output_dir, f"run-{context.run_id[:8]}")


def read_state(checkpoint: Path) -> TrainerState:
    state: TrainerState = TrainerState.load_from_json(str(checkpoint / TRAINER_STATE_NAME))
    return state


def save_state(trainer: Any, folder: Path) -> None:
    """Write the trainer's state, with its callbacks', into the trial's checkpoint.

    The best model goes along, since its own folder may be gone or on another machine.
    """
    state = trainer.state
    best = trainer.state.best_model_checkpoint
    if trainer.args.load_best_model_at_end and best and not _best_is_latest(state):
        shutil.copytree(best, folder / _BEST, ignore=_NOT_WEIGHTS)
    # Those in the trainer's state are as old as the script's own last checkpoint.
    callbacks = TrainerState(stateful_callbacks=_stateful(trainer)).stateful_callbacks
    replace(state, stateful_callbacks=callbacks).save_to_json(str(folder / TRAINER_STATE_NAME))


def restore_state(trainer: Any, checkpoint: Path, output_dir: str) -> None:
    """Give the callbacks their states back, and copy the best model into `output_dir`."""
    saved = read_state(checkpoint)
    seen = Counter[str]()
    stored: Any = saved.stateful_callbacks
    for callback in _stateful(trainer):
        name = type(callback).__name__
        states = stored.get(name, [])
        # The Trainer stores a list only where several callbacks have one class.
        if not isinstance(states, list):
            states = [states]
        if seen[name] < len(states):
            vars(callback).update(states[seen[name]].get("attributes", {}))
        seen[name] += 1
    source = checkpoint if _best_is_latest(saved) else checkpoint / _BEST
    if trainer.args.load_best_model_at_end and saved.best_model_checkpoint and source.is_dir():
        best = os.path.join(output_dir, os.path.basename(saved.best_model_checkpoint))
        trainer.state.best_model_checkpoint = best
        # Each machine's ranks load it at the end. They take turns, since the disk may be shared.
        for turn in range(trainer.args.world_size):
            if trainer.args.process_index == turn and trainer.is_local_process_zero():
                shutil.copytree(source, best, ignore=_NOT_WEIGHTS, dirs_exist_ok=True)
            trainer.accelerator.wait_for_everyone()


def forget_best(state: TrainerState) -> None:
    state.best_metric = state.best_global_step = state.best_model_checkpoint = None


def _best_is_latest(state: TrainerState) -> bool:
    return str(state.best_model_checkpoint).endswith(f"checkpoint-{state.global_step}")


def _stateful(trainer: Any) -> list[Any]:
    everything = [*trainer.callback_handler.callbacks, trainer.control]
    return [callback for callback in everything if isinstance(callback, ExportableState)]
