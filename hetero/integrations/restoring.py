"""What the Lightning and the Transformers callback both do when a trial goes on from a checkpoint.

They restore the random generators, and tell the sweep what can't be restored.
"""

import random
from collections.abc import Collection, Sequence
from typing import Any, NoReturn

import numpy
import torch

import hetero
from hetero.worker.reporting import listener

# Checkpoints hold these, so they have no class of hetero's.
RandomStates = dict[str, Any]


def remark(text: str) -> None:
    """Have the sweep show `text` to the user. Outside a trial it does nothing."""
    trial = listener()
    if trial:
        trial.remark(text)


def forbid_restarts(reason: str) -> None:
    """Tell the sweep that this task can't go on exactly from its checkpoints."""
    trial = listener()
    if trial:
        trial.forbid_restarts(reason)


def begin_again(reason: str) -> NoReturn:
    """Give up a restore that can't be put right. The trial begins again from step 0."""
    sentence = f"{reason.rstrip('.')}."
    trial = listener()
    if trial:
        trial.begin_again(sentence)
    raise RuntimeError(f"The task can't go on from its checkpoint. {sentence}")


def stop_sweep(text: str) -> NoReturn:
    """Stop the whole sweep, with the cause and the fix in `text`."""
    trial = listener()
    if trial:
        trial.stop_sweep(text)
    raise RuntimeError(text)


def best_is_void(reported: Collection[str]) -> bool:
    """Whether the checkpoint's steps, which had these metrics, were made for other values.

    A trial that is scored by a closing metric has no step that counts either, but its best stands.
    """
    trial = listener()
    scored = trial is not None and all(name in reported for name in trial.sweep.metrics)
    return scored and hetero.get_context().scores_anew


def random_states(own: Sequence[torch.Generator] = ()) -> RandomStates:
    """The states of the global random generators, and of those in `own`."""
    return {
        "python": random.getstate(),
        "numpy": numpy.random.get_state(),
        "cpu": torch.get_rng_state(),
        # Of the process's own card. To ask for another's would take memory there.
        "cuda": torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None,
        "own": [generator.get_state() for generator in own],
    }


def came_to_card(saved: RandomStates) -> bool:
    """Whether this process uses a card, and the one that saved these states used none."""
    return saved["cuda"] is None and torch.cuda.is_initialized()


def restore_random_states(saved: RandomStates, own: Sequence[torch.Generator] = ()) -> None:
    random.setstate(saved["python"])
    numpy.random.set_state(saved["numpy"])
    torch.set_rng_state(saved["cpu"])
    if saved["cuda"] is not None and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(saved["cuda"])
    for generator, state in zip(own, saved["own"], strict=False):
        generator.set_state(state)
