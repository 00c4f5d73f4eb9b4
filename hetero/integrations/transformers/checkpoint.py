"""What a trial's checkpoint holds besides the weights and the optimiser, and where."""

import os
import pickle
import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from transformers import TrainerState
from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_callback import ExportableState
from transformers.trainer_utils import get_last_checkpoint

import hetero
from hetero.integrations.restoring import RandomStates

_FILE = "hetero.pickle"
_RANK_FILE = "hetero.rank{}.pickle"
_WRITER = "hetero.writer"
# Two levels down, where the Trainer doesn't take it for one more adapter.
_BEST = "kept/best"
_NOT_WEIGHTS = shutil.ignore_patterns("kept", "hetero.*", "optimizer*", "scheduler*", "rng_state*")


@dataclass(frozen=True)
class ResumeState:
    """What all ranks need to go on. Checkpoints hold the fields' names, and may lack the later."""

    global_batch: tuple[Any, ...]
    # By parameter group: its numbers, as the config has set them.
    settings: list[dict[str, Any]]
    metrics: tuple[str, ...]
    stopped_early: bool
    # As they were on rank 0 when the epoch began, which is when some samplers shuffle.
    at_epoch_start: RandomStates
    # The epoch's number, and the updates before it.
    epoch: tuple[int, int]
    # By rank, the training loss since it was last logged; the step of that; the sum up to it.
    losses: list[float]
    logged_at: int
    logged_loss: float

    run_id: str | None = None
    # Which of the task's calls of `train` wrote it, from 0.
    train_number: int = 0
    # Whether the epoch's end has been called, and whether it would train on more batches.
    epoch_is_closed: bool | None = None
    epoch_has_batches: bool | None = None
    # The updates so far, less those that today's global batch would have taken.
    extra_updates: int = 0
    # The last update's, which the epoch's end may yet log.
    grad_norm: float | None = None
    learning_rate: float | None = None
    seconds: float = 0.0
    # By topic: what the config had set, to tell later what it has changed.
    setup: dict[str, Any] | None = None
    rates: dict[str, Any] | None = None
    modes: dict[str, Any] | None = None
    # Why no run can go on exactly from here.
    flaw: str | None = None

    @property
    def is_inherited(self) -> bool:
        """Whether another run wrote it, as under PBT and `hetero continue`, or it doesn't say."""
        return self.run_id != hetero.get_context().run_id


def write_resume_state(folder: Path, state: ResumeState) -> None:
    (folder / _FILE).write_bytes(pickle.dumps(vars(state)))


def read_resume_state(checkpoint: Path) -> ResumeState | None:
    """None if the script's own call of `hetero.report` has written the checkpoint."""
    if not (checkpoint / _FILE).exists():
        return None
    return ResumeState(**pickle.loads((checkpoint / _FILE).read_bytes()))


def write_rank_state(folder: Path, rank: int, state: dict[str, Any]) -> None:
    (folder / _RANK_FILE.format(rank)).write_bytes(pickle.dumps(state))


def read_rank_state(checkpoint: Path, rank: int) -> dict[str, Any]:
    """What this rank has saved, or rank 0 if there was none such. Empty if neither has."""
    for path in (checkpoint / _RANK_FILE.format(each) for each in (rank, 0)):
        if path.exists():
            return dict(pickle.loads(path.read_bytes()))
    return {}


def own_folder(output_dir: str) -> str:
    """A folder of this trial's own for the script's checkpoints.

    Trials that shared one would load each other's best model.
    """
    context = hetero.get_context()
    if Path(output_dir).resolve().is_relative_to(context.folder.resolve()):
        return output_dir
    return os.path.join(output_dir, f"run-{context.run_id[:8]}")


def sign(folder: Path) -> None:
    """Note in one of the script's own checkpoints which attempt writes it."""
    context = hetero.get_context()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _WRITER).write_text(f"{context.run_id} {context.attempt}")


def is_left_from_a_fault(resumed: str | Path | bool | None, output_dir: str) -> bool:
    """Whether `resume_from_checkpoint` names what an earlier attempt of this trial has written.

    A trial that begins again would go on from there, without what only its own checkpoints hold.
    """
    if resumed is True and os.path.isdir(output_dir):
        resumed = get_last_checkpoint(output_dir)
    if not isinstance(resumed, str | Path) or not Path(resumed, _WRITER).exists():
        return False
    run_id, _, attempt = Path(resumed, _WRITER).read_text().partition(" ")
    context = hetero.get_context()
    return run_id == context.run_id and attempt != str(context.attempt)


def read_state(checkpoint: Path) -> TrainerState:
    state: TrainerState = TrainerState.load_from_json(str(checkpoint / TRAINER_STATE_NAME))
    return state


def save_state(trainer: Any, folder: Path) -> None:
    """Write the trainer's state, with its callbacks', into the trial's checkpoint.

    The best model goes along, since its own folder may be gone or on another machine.
    """
    state = trainer.state
    best = trainer.state.best_model_checkpoint
    if trainer.args.load_best_model_at_end and best and not best_is_latest(state):
        shutil.copytree(best, folder / _BEST, ignore=_NOT_WEIGHTS)
    # Those in the trainer's state are as old as the script's own last checkpoint.
    current = replace(state, stateful_callbacks=exported_states(trainer))
    current.save_to_json(str(folder / TRAINER_STATE_NAME))


def exported_states(trainer: Any) -> Any:
    """The states that the trainer's callbacks export, as a `TrainerState` holds them."""
    return TrainerState(stateful_callbacks=_stateful(trainer)).stateful_callbacks


def with_exported_states(trainer: Any, saved: TrainerState) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Each callback that has exported its state to `saved`, and that state."""
    seen = Counter[str]()
    stored: Any = saved.stateful_callbacks
    for callback in _stateful(trainer):
        name = type(callback).__name__
        states = stored.get(name, [])
        # The Trainer stores a list only where several callbacks have one class.
        if not isinstance(states, list):
            states = [states]
        if seen[name] < len(states):
            yield callback, states[seen[name]]
        seen[name] += 1


def restore_best(trainer: Any, checkpoint: Path, saved: TrainerState) -> None:
    """Copy the best model from the trial's checkpoint to the script's own checkpoints."""
    source = checkpoint if best_is_latest(saved) else checkpoint / _BEST
    if trainer.args.load_best_model_at_end and saved.best_model_checkpoint and source.is_dir():
        output_dir = trainer._get_output_dir(trial=None)
        best = os.path.join(output_dir, os.path.basename(saved.best_model_checkpoint))
        trainer.state.best_model_checkpoint = best
        # Each machine's ranks load it at the end. They take turns, since the disk may be shared.
        for turn in range(trainer.args.world_size):
            if trainer.args.process_index == turn and trainer.is_local_process_zero():
                shutil.copytree(source, best, ignore=_NOT_WEIGHTS, dirs_exist_ok=True)
                sign(Path(best))
            trainer.accelerator.wait_for_everyone()


def forget_best(state: TrainerState) -> None:
    state.best_metric = state.best_global_step = state.best_model_checkpoint = None


def best_is_latest(state: TrainerState) -> bool:
    return str(state.best_model_checkpoint).endswith(f"checkpoint-{state.global_step}")


def _stateful(trainer: Any) -> list[Any]:
    everything = [*trainer.callback_handler.callbacks, trainer.control]
    return [callback for callback in everything if isinstance(callback, ExportableState)]
