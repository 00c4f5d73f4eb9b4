"""What a module's metrics have gathered, which Lightning's checkpoint leaves out."""

from collections.abc import Sequence
from typing import Any

import torch
from lightning_utilities.core.apply_func import apply_to_collection
from torchmetrics import Metric

# By a metric's name: its states, and its number of updates.
States = dict[str, tuple[dict[str, Any], int]]


def states(trainer: Any) -> States:
    return {
        name: (_to("cpu", metric.metric_state), metric.update_count)
        for name, metric in _metrics(trainer).items()
    }


def restore(trainer: Any, ranks: Sequence[States]) -> None:
    """`ranks` has the states of each rank that the checkpoint was written by."""
    for name, metric in _metrics(trainer).items():
        saved = [rank[name] for rank in ranks if name in rank]
        if len(saved) == trainer.world_size:
            values, count = saved[trainer.global_rank]
        else:
            values = _merged(metric, [values for values, _ in saved], trainer.is_global_zero)
            count = max((count for _, count in saved), default=0)
        if saved:
            metric.reset()
            for key, value in _to(metric.device, values).items():
                setattr(metric, key, value)
            metric._update_count = count


def _merged(metric: Metric, ranks: Sequence[dict[str, Any]], leads: bool) -> dict[str, Any]:
    """For another number of ranks. What adds up over them goes to rank 0 alone."""
    merged = {}
    for key, reduce in metric._reductions.items() if ranks else ():
        values = [rank[key] for rank in ranks]
        adds_up = getattr(reduce, "__name__", "") in ("dim_zero_sum", "dim_zero_cat")
        if isinstance(values[0], list):
            merged[key] = [item for items in values for item in items] * leads
        elif reduce is None or not callable(reduce):
            merged[key] = values[0]
        elif leads or not adds_up:
            merged[key] = reduce(torch.stack(values))
    return merged


def logged(epoch_loop: Any) -> dict[str, dict[str, torch.Tensor]]:
    """The sums so far behind each number that the training step logs with `on_epoch`."""
    return {
        key: _to("cpu", result.metric_state)
        for key, result in epoch_loop._results.items()
        if result.is_tensor and result.meta.on_epoch and not result.has_reset
    }


def add_logged(epoch_loop: Any, saved: dict[str, dict[str, torch.Tensor]]) -> None:
    """Takes those from `saved` that were logged again, so that Lightning has a place for them."""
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
