"""Which of a trainer's objects, and which of their attributes, may hold the state of its run."""

from collections import Counter
from typing import Any

import torch
from torchmetrics import Metric

from hetero.integrations.attributes import AttributeKeeper
from hetero.integrations.lightning import weights
from hetero.integrations.lightning.parts import is_a, is_lightnings, loaders_of
from hetero.own_code import is_own_module

TRAIN_LOADER = "train_dataloader"

# Beside room for a few copies of the model. More is a cache of data, too much for each checkpoint.
_MAX_BYTES = 256 << 20
_OF_THE_FRAMEWORKS = {
    *vars(torch.nn.Module()),
    *("_current_fx_name", "_device", "_metric_attributes", "_param_requires_grad_state"),
    *("_hparams", "_hparams_initial", "_iterator", "_trainer", "trainer"),
    *("forward", "log", "log_dict"),
}
# What callbacks set on the trainer and its loop.
_SETTINGS = {
    *("accumulate_grad_batches", "check_val_every_n_epoch", "val_check_batch", "max_epochs"),
    *("gradient_clip_val", "limit_train_batches", "limit_val_batches", "val_check_interval"),
}


def follow(trainer: Any) -> dict[str, AttributeKeeper]:
    """Keepers of the `data`, and of the module, the callbacks and the trainer, as `training`."""
    module = trainer.lightning_module
    schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
    built = [*trainer.optimizers, *trainer.strategy._lightning_optimizers, *schedulers]
    others: dict[str, object] = {
        **dict(module.named_parameters(prefix="module")),
        **_numbered("optimizers", built),
        **_numbered("loggers", trainer.loggers),
        "strategy": trainer.strategy,
        "strategy.model": trainer.strategy.model,
    }
    roots: dict[str, object] = {"trainer": trainer, "trainer.fit_loop": trainer.fit_loop}
    for path, part in module.named_modules(prefix="module"):
        # `state.py` keeps the model's metrics, which it can merge for another number of ranks.
        (others if isinstance(part, Metric) else roots)[path] = part
    seen = Counter[str]()
    for callback in trainer.callbacks:
        name = type(callback).__name__
        path = f"{name}[{seen[name]}]" if seen[name] else name
        seen[name] += 1
        (roots if _has_state_to_keep(callback) else others)[path] = callback
    for path, owner in (("module", module), ("datamodule", trainer.datamodule)):
        roots[f"{path}.hparams"] = getattr(owner, "_hparams", None)

    loaders = _numbered(TRAIN_LOADER, loaders_of(trainer.fit_loop))
    data_roots = {"datamodule": trainer.datamodule, **loaders}
    data = AttributeKeeper(data_roots, _select, {**others, **roots}, _MAX_BYTES)
    model_bytes = sum(each.nbytes for _, each in weights.saved_tensors(module))
    training = AttributeKeeper(roots, _select, data.objects, _MAX_BYTES + 4 * model_bytes)
    return {"data": data, "training": training}


def follow_validation_data(trainer: Any, training: AttributeKeeper) -> AttributeKeeper:
    """Lightning may set those loaders up as late as the first validation."""
    loaders = _numbered("val_dataloader", loaders_of(trainer.fit_loop.epoch_loop.val_loop))
    return AttributeKeeper(loaders, _select, training.objects, _MAX_BYTES)


def keep_tensors_made_since(earlier: AttributeKeeper, keeper: AttributeKeeper) -> None:
    """They may be copies of the weights, which a restart would make of the trained ones."""
    unchanged = earlier.attributes().keys() - earlier.changed().keys()
    for key, value in keeper.attributes().items():
        if isinstance(value, list | tuple | dict) and value:
            value = next(iter(value.values() if isinstance(value, dict) else value))
        if key not in unchanged and isinstance(value, torch.Tensor):
            keeper.kept.add(key)


def _select(owner: Any) -> dict[str, Any]:
    found = vars(owner)
    if is_a(owner, "Trainer", "_FitLoop"):
        return {name: found[name] for name in found if name in _SETTINGS}
    found = {name: found[name] for name in found if name not in _OF_THE_FRAMEWORKS}
    if isinstance(owner, torch.nn.Module):
        unsaved = owner._non_persistent_buffers_set
        found.update({name: each for name, each in owner._buffers.items() if name in unsaved})
    return found


def _has_state_to_keep(callback: object) -> bool:
    """Lightning's own callbacks save their state or need none, but for two."""
    if is_a(callback, "BaseFinetuning", "SpikeDetection"):
        return True
    if is_lightnings(type(callback)) or is_own_module(type(callback).__module__):
        return False
    return not is_a(callback, "Checkpoint", "ProgressBar", "Timer", "WeightAveraging")


def _numbered(name: str, objects: list[Any]) -> dict[str, object]:
    return {f"{name}[{index}]": each for index, each in enumerate(objects)}
