"""Carries an early stop over a restart, under the patience that the config gives today."""

from typing import Any

from hetero.integrations.lightning.parts import callbacks_of

_LIMITS = ("monitor", "mode", "min_delta", "stopping_threshold", "divergence_threshold")


def limits(trainer: Any) -> list[object]:
    """The settings, other than a patience, by which the trainer's callbacks stop it."""
    stoppers = trainer.early_stopping_callbacks
    durations = [timer._duration for timer in callbacks_of(trainer, "Timer")]
    return [[getattr(each, name) for name in _LIMITS] for each in stoppers] + durations


def follow_config(
    trainer: Any, states: dict[str, Any], had_stopped: bool, saved_limits: list[object] | None
) -> bool:
    """Put today's patience into the callbacks' `states`. Gives whether `fit` stays stopped."""
    has_changed = saved_limits not in (None, limits(trainer))
    is_out_of_patience = False
    for callback in trainer.early_stopping_callbacks:
        state = states.get(callback.state_key)
        if state:
            has_changed |= state["patience"] != callback.patience
            is_out_of_patience |= state["wait_count"] >= max(callback.patience, 1)
            state["patience"] = callback.patience
    return had_stopped and (is_out_of_patience or not has_changed)


def notice(trainer: Any) -> str:
    """For a trial that is to train on, but stays stopped."""
    for callback in trainer.early_stopping_callbacks:
        if callback.wait_count >= max(callback.patience, 1):
            return (
                f"The trial had stopped early, since {callback.monitor} hadn't improved in "
                f"{callback.wait_count} checks. To train it on, raise the patience of "
                f"EarlyStopping, which is {callback.patience}."
            )
    return (
        "The trial had stopped early, by max_time, a threshold of EarlyStopping or its own "
        "should_stop. To train it on, change that limit."
    )
