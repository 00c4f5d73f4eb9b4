"""What the Lightning and the Transformers callback both do when a trial goes on from a checkpoint.

They restore the random generators, and give the optimiser the numbers that the config has now.
"""

import random
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NoReturn

import numpy
import torch

import hetero
from hetero.worker.reporting import listener

# By parameter group: its numbers, as the task's config has set them.
OptimizerSettings = list[dict[str, Any]]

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


def optimizer_settings(optimizer: Any) -> OptimizerSettings:
    """The numbers of each parameter group. Call it before any checkpoint is loaded.

    A schedule may have set `lr` to its warm-up's first, so `initial_lr` goes before it.
    """
    found = []
    for group in optimizer.param_groups:
        numbers = {name: value for name, value in group.items() if _is_numeric(value)}
        numbers["lr"] = numbers.pop("initial_lr", numbers.get("lr"))
        found.append(numbers)
    return found


def follow_config(
    optimizer: Any, schedulers: Iterable[Any], then: OptimizerSettings, now: OptimizerSettings
) -> None:
    """Apply the settings that have changed since the checkpoint, as PBT changes them.

    Call it after the checkpoint has put its own numbers back. A new learning rate scales the
    schedule, which goes on from where it was.
    """
    ratios = [1.0] * len(optimizer.param_groups)
    for index, (group, old, new) in enumerate(zip(optimizer.param_groups, then, now, strict=False)):
        changed = [name for name in new if new[name] != old.get(name)]
        for name in changed:
            if name == "lr" and old["lr"]:
                ratios[index] = new["lr"] / old["lr"]
                scaled = ("lr", "initial_lr", "max_lr", "min_lr")
                group.update({key: group[key] * ratios[index] for key in scaled if key in group})
            else:
                group[name] = new[name]
    if any(ratio != 1.0 for ratio in ratios):
        for scheduler in schedulers:
            _scale(scheduler, ratios)


def _scale(scheduler: Any, ratios: Sequence[float]) -> None:
    """Multiply a schedule's rates, and those of the schedules inside it, by each group's ratio."""
    for name in vars(scheduler).keys() & {"base_lrs", "max_lrs", "_last_lr"}:
        rates = getattr(scheduler, name)
        setattr(scheduler, name, [rate * ratio for rate, ratio in zip(rates, ratios, strict=False)])
    for part in getattr(scheduler, "_schedulers", ()):
        _scale(part, ratios)


def _is_numeric(value: object) -> bool:
    if isinstance(value, tuple | list) and value:
        return all(map(_is_numeric, value))
    return type(value) in (int, float)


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


def restore_random_states(saved: RandomStates, own: Sequence[torch.Generator] = ()) -> None:
    random.setstate(saved["python"])
    numpy.random.set_state(saved["numpy"])
    torch.set_rng_state(saved["cpu"])
    if saved["cuda"] is not None and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(saved["cuda"])
    for generator, state in zip(own, saved["own"], strict=False):
        generator.set_state(state)
