"""What Lightning's own checkpoint loses in a restart: sums, groups, the best model and the log.

Lightning forgets the best model of the script's own `ModelCheckpoint` once that callback's folder
is another, as with each new version of a logger. The sums are private parts of Lightning and of
torchmetrics.
"""

import csv
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from lightning_utilities.core.apply_func import apply_to_collection
from torchmetrics import Metric

from hetero.integrations.lightning.parts import is_a
from hetero.record.checkpoints import link_or_copy

# By a metric's name: its states, and its number of updates.
MetricStates = dict[str, tuple[dict[str, Any], int]]


def metric_states(trainer: Any) -> MetricStates:
    """What each of the module's torchmetrics has gathered on this rank."""
    return {
        name: (_to("cpu", metric.metric_state), metric.update_count)
        for name, metric in _metrics(trainer).items()
    }


def restore_metric_states(trainer: Any, ranks: Sequence[MetricStates]) -> None:
    """Give the module's metrics their states back. `ranks` has those of each rank that saved."""
    for name, metric in _metrics(trainer).items():
        saved = [rank[name] for rank in ranks if name in rank]
        if not saved:
            continue
        if len(saved) == trainer.world_size:
            values, count = saved[trainer.global_rank]
        else:
            values = _merged(metric, [values for values, _ in saved], trainer.is_global_zero)
            count = max(count for _, count in saved)
        metric.reset()
        for key, value in _to(metric.device, values).items():
            setattr(metric, key, value)
        metric._update_count = count


def _merged(metric: Metric, ranks: Sequence[dict[str, Any]], is_rank_zero: bool) -> dict[str, Any]:
    """This rank's states for another number of ranks. What adds up goes to rank 0 alone."""
    merged = {}
    for key, reduce in metric._reductions.items():
        values = [rank[key] for rank in ranks]
        adds_up = getattr(reduce, "__name__", "") in ("dim_zero_sum", "dim_zero_cat")
        if isinstance(values[0], list):
            merged[key] = [item for items in values for item in items] if is_rank_zero else []
        elif not callable(reduce):
            merged[key] = values[0]
        elif is_rank_zero or not adds_up:
            merged[key] = reduce(torch.stack(values))
    return merged


def logged_sums(epoch_loop: Any) -> dict[str, dict[str, torch.Tensor]]:
    """The sums so far behind each number that the training step logs with `on_epoch`."""
    return {
        key: _to("cpu", result.metric_state)
        for key, result in epoch_loop._results.items()
        if result.is_tensor and result.meta.on_epoch and not result.has_reset
    }


def add_logged_sums(epoch_loop: Any, saved: dict[str, dict[str, torch.Tensor]]) -> None:
    """Add the saved sums of the numbers that were logged again, and take them out of `saved`.

    Lightning has no place for the others yet.
    """
    for key in saved.keys() & epoch_loop._results.keys():
        result = epoch_loop._results[key]
        is_extreme = result.meta.is_max_reduction or result.meta.is_min_reduction
        combine = result.meta.reduce_fx if is_extreme else torch.add
        for name, value in saved.pop(key).items():
            own = getattr(result, name)
            setattr(result, name, combine(own, value.to(own.device)))


def _metrics(trainer: Any) -> dict[str, Metric]:
    modules = trainer.lightning_module.named_modules()
    return {name: module for name, module in modules if isinstance(module, Metric)}


def _to(device: Any, values: dict[str, Any]) -> dict[str, Any]:
    moved: dict[str, Any] = apply_to_collection(
        values, torch.Tensor, lambda t: t.detach().to(device)
    )
    return moved


def save_best_models(trainer: Any, folder: Path) -> None:
    """Put each `ModelCheckpoint`'s best model into the trial's checkpoint."""
    for index, callback in enumerate(trainer.checkpoint_callbacks):
        best = getattr(callback, "best_model_path", "")
        if trainer.is_global_zero and os.path.isfile(best):
            link_or_copy(best, str(folder / f"best{index}.ckpt"))


def restore_best_models(
    trainer: Any, checkpoint: Path, states: dict[str, Any], best_is_void: bool
) -> None:
    """Put the best models back, and point the callbacks' `states` at them before those load."""
    for index, callback in enumerate(trainer.checkpoint_callbacks):
        state = states.get(callback.state_key)
        kept = checkpoint / f"best{index}.ckpt"
        if not state or not kept.is_file():
            continue
        if best_is_void:
            del states[callback.state_key]
            continue
        path = state["best_model_path"]
        has_moved = state["dirpath"] != callback.dirpath
        if has_moved:
            path = os.path.join(callback.dirpath, os.path.basename(path))
        # Also over a file of that name, which steps after the checkpoint may have written.
        if trainer.is_global_zero:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            Path(path).unlink(missing_ok=True)
            link_or_copy(str(kept), path)
        if has_moved:
            score = state["best_model_score"]
            state.update(dirpath=callback.dirpath, best_model_path=path, last_model_path="")
            if score is not None:
                state.update(best_k_models={path: score}, kth_best_model_path=path, kth_value=score)


def save_logs(trainer: Any, folder: Path) -> None:
    """Put each `CSVLogger`'s file into the checkpoint. Such a logger deletes it at each start."""
    for index, writer in enumerate(_csv_writers(trainer)):
        writer.save()
        if writer._fs.isfile(writer.metrics_file_path):
            writer._fs.get_file(writer.metrics_file_path, str(folder / f"metrics{index}.csv"))


def restore_logs(trainer: Any, checkpoint: Path) -> None:
    """Have each `CSVLogger` go on from the rows that it had at the checkpoint."""
    for index, writer in enumerate(_csv_writers(trainer)):
        kept = checkpoint / f"metrics{index}.csv"
        if kept.is_file():
            writer._fs.pipe_file(writer.metrics_file_path, kept.read_bytes())
            writer.metrics = []
            with kept.open(newline="") as file:
                writer.metrics_keys = next(csv.reader(file))


def _csv_writers(trainer: Any) -> list[Any]:
    loggers = trainer.loggers if trainer.is_global_zero else ()
    return [logger.experiment for logger in loggers if is_a(logger, "CSVLogger")]


def parameter_groups(trainer: Any) -> list[list[list[str | None]]]:
    """By optimiser and group: the names of its parameters."""
    names = {id(each): name for name, each in trainer.lightning_module.named_parameters()}
    return [
        [[names.get(id(each)) for each in group["params"]] for group in optimizer.param_groups]
        for optimizer in trainer.optimizers
    ]


def add_parameter_groups(trainer: Any, saved: list[list[list[str | None]]]) -> None:
    """Give the optimisers the parameters that they gained in training, so that their states fit."""
    parameters = dict(trainer.lightning_module.named_parameters())
    for optimizer, groups in zip(trainer.optimizers, saved, strict=False):
        for group, names in zip(optimizer.param_groups, groups, strict=False):
            if len(names) > len(group["params"]):
                group["params"][:] = [parameters[name] for name in names]
        for names in groups[len(optimizer.param_groups) :]:
            optimizer.add_param_group({"params": [parameters[name] for name in names]})


def gradients(trainer: Any) -> dict[str, torch.Tensor]:
    parameters = trainer.lightning_module.named_parameters()
    return {name: each.grad.cpu() for name, each in parameters if each.grad is not None}


def restore_gradients(trainer: Any, saved: dict[str, torch.Tensor]) -> None:
    for name, parameter in trainer.lightning_module.named_parameters():
        if name in saved:
            parameter.grad = saved[name].to(parameter.device)
