"""A step's metrics, and the number of steps that are left."""

import math
from typing import Any

from hetero.worker.reporting import listener

_TIMINGS = ("_runtime", "_per_second", "_preparation_time", "_compilation_time")


def without_timings(metrics: dict[str, Any]) -> dict[str, Any]:
    """They differ in every rerun. One that the sweep optimises stays."""
    trial = listener()
    wanted = trial.sweep.metrics if trial else ()
    return {k: v for k, v in metrics.items() if k in wanted or not k.endswith(_TIMINGS)}


def metrics_of(state: Any, evaluated: dict[str, Any]) -> dict[str, Any]:
    """With the latest that training has logged."""
    trained: dict[str, Any] = next(
        (logged for logged in reversed(state.log_history) if "loss" in logged), {}
    )
    found = {**trained, **evaluated, "epoch": state.epoch, "global_step": state.global_step}
    found.pop("step", None)
    return without_timings(found)


def evaluations_left(args: Any, state: Any, control: Any) -> int:
    if control.should_training_stop:
        return 0
    if args.eval_strategy == "epoch":
        return max(0, int(state.num_train_epochs - math.ceil(state.epoch)))
    if args.eval_strategy == "steps":
        # The last update is evaluated too, wherever it falls.
        return int(
            math.ceil(state.max_steps / state.eval_steps) - state.global_step // state.eval_steps
        )
    return 0
