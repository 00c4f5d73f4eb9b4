"""Finds the parts of a trainer, whichever of Lightning's two packages it is from."""

from typing import Any


def is_lightnings(cls: type) -> bool:
    return cls.__module__.startswith(("lightning.", "pytorch_lightning.", "lightning_fabric."))


def is_a(value: object, *names: str) -> bool:
    """Whether it is an instance of one of Lightning's classes with these names."""
    return any(cls.__name__ in names and is_lightnings(cls) for cls in type(value).__mro__)


def callbacks_of(trainer: Any, *names: str) -> list[Any]:
    return [callback for callback in trainer.callbacks if is_a(callback, *names)]


def loaders_of(loop: Any) -> list[Any]:
    """The data loaders of a loop. It has none until it has set up its data."""
    return [] if loop._combined_loader is None else list(loop._combined_loader.flattened)


def scalars(trainer: Any) -> dict[str, Any]:
    """The single numbers among what the module has logged."""
    return {
        name: value
        for name, value in trainer.callback_metrics.items()
        if hasattr(value, "numel") and value.numel() == 1
    }


def numbers(trainer: Any) -> dict[str, float]:
    return {name: value.item() for name, value in scalars(trainer).items()}
