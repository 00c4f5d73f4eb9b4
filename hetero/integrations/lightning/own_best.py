"""Carries the best model of the script's own `ModelCheckpoint` over a restart.

Lightning forgets it once that callback's folder is another, as with each new version of a logger.
"""

import os
from pathlib import Path
from typing import Any

from hetero.record.checkpoints import link_or_copy


def save(trainer: Any, folder: Path) -> None:
    for index, callback in enumerate(trainer.checkpoint_callbacks):
        best = getattr(callback, "best_model_path", "")
        if trainer.is_global_zero and os.path.isfile(best):
            link_or_copy(best, str(folder / f"best{index}.ckpt"))


def restore(trainer: Any, checkpoint: Path, states: dict[str, Any], is_void: bool) -> None:
    """Changes the callbacks' `states` before they are loaded."""
    for index, callback in enumerate(trainer.checkpoint_callbacks):
        state = states.get(callback.state_key)
        kept = checkpoint / f"best{index}.ckpt"
        if not state or not kept.is_file():
            continue
        is_in_place = state["dirpath"] == callback.dirpath
        if is_void:
            del states[callback.state_key]
        elif not (is_in_place and os.path.isfile(state["best_model_path"])):
            path = os.path.join(callback.dirpath, os.path.basename(state["best_model_path"]))
            if trainer.is_global_zero:
                os.makedirs(callback.dirpath, exist_ok=True)
                Path(path).unlink(missing_ok=True)
                link_or_copy(str(kept), path)
            score = state["best_model_score"]
            state.update(dirpath=callback.dirpath, best_model_path=path, last_model_path="")
            if score is not None:
                state.update(best_k_models={path: score}, kth_best_model_path=path, kth_value=score)
