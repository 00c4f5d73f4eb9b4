"""`hetero.report`, as a task calls it."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

MAX_REPORT_BYTES = 1 << 20
MAX_METRICS = 10_000


class Stopped(BaseException):
    """Raised by `report` to unwind a task that is pruned, paused or interrupted. Let it pass."""


class Listener(Protocol):
    def report(
        self,
        metrics: dict[str, Any],
        save: Callable[[Path], object] | None,
        total: int | None,
        collective: bool,
    ) -> None: ...


_listener: Listener | None = None


def report(
    metrics: Mapping[str, Any],
    *,
    save: Callable[[Path], object] | None = None,
    total: int | None = None,
    collective: bool = False,
) -> None:
    """End a step: record `metrics`, and let the sweep checkpoint or stop the trial.

    `save` is called with an empty folder whenever the sweep needs a checkpoint. `total` is the
    number of steps that the task expects to make. In a plain run, and on ranks other than 0,
    the arguments are checked and nothing else happens.

    With `collective`, every rank must make the call. All of them then save, into one folder, and
    all stop at the same step.
    """
    if not isinstance(metrics, Mapping):
        raise TypeError(
            f"hetero.report takes a mapping such as {{'val_loss': 0.3}}, "
            f"not {type(metrics).__name__}."
        )
    if save is not None and not callable(save):
        raise TypeError(f"hetero.report: save must be a function of a folder, not {save!r}.")
    if total is not None and (int(total) != total or total < 1):
        raise ValueError(f"hetero.report: total must be a whole number of steps, not {total!r}.")
    plain = _flatten(metrics, "")
    size = len(json.dumps(plain))
    if size > MAX_REPORT_BYTES or len(plain) > MAX_METRICS:
        raise ValueError(
            f"hetero.report got {len(plain):,} metrics in {size:,} bytes; the limits are "
            f"{MAX_METRICS:,} and {MAX_REPORT_BYTES:,}. Write large data to get_context().folder."
        )
    if _listener is not None:
        _listener.report(plain, save, None if total is None else int(total), collective)


def set_listener(listener: Listener | None) -> None:
    global _listener
    _listener = listener


def as_number(value: Any) -> float | None:
    """The value of a Python or NumPy number or a one-element tensor; None for all else."""
    if isinstance(value, str | bytes):
        return None
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        return None


def _flatten(metrics: Mapping[Any, Any], prefix: str) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in metrics.items():
        if isinstance(value, Mapping):
            flat.update(_flatten(value, f"{prefix}{name}/"))
        else:
            flat[f"{prefix}{name}"] = _plain(value)
    return flat


def _plain(value: Any) -> Any:
    """`value` in built-in types, so that no other process needs the task's libraries to read it."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    number = as_number(value)
    if number is not None:
        return number
    return _plain(value.tolist()) if hasattr(value, "tolist") else str(value)
