"""`hetero.report` and `hetero.get_context`, as a task calls them, in a rank or any descendant.

`own_code.py` knows hetero's package by this file, so it must keep its name.
"""

from __future__ import annotations

import json
import math
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

from hetero.worker.context import Context, SweepInfo, current_context, inherit_context, is_rank

if TYPE_CHECKING:
    from hetero.worker.descendant_client import Ancestor

MAX_REPORT_BYTES = 1 << 20
MAX_METRICS = 10_000
# Deeper lists could pass here, and still overflow the stack of a process that reads them.
_MAX_DEPTH = 64


class TrialLink(Protocol):
    """The trial, as `report` and the integrations see it."""

    sweep: SweepInfo

    @property
    def stopped(self) -> bool: ...

    @property
    def steps(self) -> int:
        """How many the trial has made. Only rank 0 counts those of this attempt."""

    def remark(self, text: str) -> None:
        """A warning for the user, which the sweep shows once."""

    def limit_workers(self, counts: tuple[int, ...], reason: str) -> None:
        """The trial can go on from its checkpoints only with one of these numbers of workers."""

    def mark_step(self, is_best: bool) -> None:
        """Before a report: whether its step is the best so far by the task's own rule.

        With `score` unset, the marks choose the best step in place of the sweep's metric.
        """

    def deliver_best(self, best: bool) -> None:
        """Whether the task ends on the weights of its best step. The last call counts."""

    def forbid_restarts(self, reason: str) -> None:
        """The task can't go on exactly from its checkpoints.

        No trial is then restarted by choice, and this one begins again after a fault. If it has
        just been restored, this acts as `begin_again`.
        """

    def begin_again(self, reason: str) -> NoReturn:
        """The restore has gone wrong: forbids restarts, and has the trial run from its start."""

    def stop_sweep(self, text: str) -> NoReturn:
        """Halts the whole sweep with this cause and fix. The trial stays unfinished."""

    def report(
        self,
        metrics: dict[str, Any],
        save: Callable[[Path], object] | None,
        total: int | None,
        collective: bool,
    ) -> None:
        """Ends a step. Raises `Stopped` if the task is to unwind."""

    def close(self, metrics: dict[str, Any]) -> None:
        """Records closing metrics."""


# By process, since a fork inherits its rank's.
_listeners: dict[int, TrialLink] = {}


def get_context() -> Context:
    """The context of the running trial, or of this process in a plain run."""
    rank = None if is_rank() else _ancestor()
    if rank:
        inherit_context(rank.context, rank.best_checkpoint)
    return current_context()


def report(
    metrics: Mapping[str, Any],
    *,
    save: Callable[[Path], object] | None = None,
    total: int | None = None,
    collective: bool = False,
    final: bool = False,
) -> None:
    """End a step: record `metrics`, and let the sweep checkpoint or stop the trial.

    `save` is called with an empty folder whenever the sweep needs a checkpoint. `total` is the
    number of steps that the task expects to make. In a plain run, and on ranks other than 0,
    the arguments are checked and nothing else happens. Any process that the task has started can
    make the call.

    With `collective`, every rank must make the call. All of them then save, into one folder, and
    all stop at the same step.

    With `final`, these are closing metrics, such as test accuracy: the call is no step, is never
    judged, and never stops the task.
    """
    if not isinstance(metrics, Mapping):
        raise TypeError(
            f"hetero.report takes a mapping such as {{'val_loss': 0.3}}, "
            f"not {type(metrics).__name__}."
        )
    if save is not None and not callable(save):
        raise TypeError(f"hetero.report: save must be a function of a folder, not {save!r}.")
    if total is not None and (not 1 <= total <= sys.maxsize or int(total) != total):
        raise ValueError(f"hetero.report: total must be a whole number of steps, not {total!r}.")
    if final and (save is not None or total is not None):
        raise TypeError(
            "hetero.report: a call with final=True is no step, so it takes no save= or total=."
        )
    plain = _within_limits(_flatten(metrics, ""))
    trial = listener()
    if trial and final:
        trial.close(plain)
    elif trial:
        trial.report(plain, save, None if total is None else int(total), collective)


def listener() -> TrialLink | None:
    """The link to the trial that this process works for; None in a plain run."""
    if os.getpid() in _listeners:
        return _listeners[os.getpid()]
    rank = _ancestor()
    if rank is None and _listeners:
        raise RuntimeError("hetero.report was called in a child process, which needs Linux.")
    return rank


def set_listener(link: TrialLink) -> None:
    _listeners[os.getpid()] = link


def _ancestor() -> Ancestor | None:
    # Late, so that `import hetero` doesn't load multiprocessing.
    from hetero.worker.descendant_client import ancestor

    return ancestor()


def closing_metrics(returned: object) -> dict[str, Any]:
    """The numbers in a mapping that a task has returned. Its other entries are passed over."""
    if not isinstance(returned, Mapping):
        return {}
    return _within_limits(_numbers(returned, "", 0))


def _numbers(mapping: Mapping[Any, Any], prefix: str, depth: int) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in mapping.items():
        if isinstance(value, Mapping) and depth < _MAX_DEPTH:
            found.update(_numbers(value, f"{prefix}{name}/", depth + 1))
        elif as_number(value) is not None:
            found[f"{prefix}{name}"] = _plain(value)
    return found


def _within_limits(plain: dict[str, Any]) -> dict[str, Any]:
    size = len(json.dumps(plain))
    if size > MAX_REPORT_BYTES or len(plain) > MAX_METRICS:
        raise ValueError(
            f"hetero.report got {len(plain):,} metrics in {size:,} bytes; the limits are "
            f"{MAX_METRICS:,} and {MAX_REPORT_BYTES:,}. Write large data to get_context().folder."
        )
    return plain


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


def _plain(value: Any, depth: int = 0) -> Any:
    """`value` in built-in types, so that no other process needs the task's libraries to read it."""
    if type(value) is int and abs(value) > sys.float_info.max:
        return math.inf if value > 0 else -math.inf
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, list | tuple):
        if depth == _MAX_DEPTH:
            raise ValueError(f"hetero.report got lists that are nested more than {depth} deep.")
        return [_plain(item, depth + 1) for item in value]
    number = as_number(value)
    if number is not None:
        return number
    return _plain(value.tolist(), depth) if hasattr(value, "tolist") else str(value)
