"""A checkpoint: weights, optimiser state, the last metrics and the best epoch."""

from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from hetero.training.best import BestEpoch
from hetero.training.criteria import Criterion, Regression
from hetero.training.errors import ExperimentError

FILE = "state.pt"


def save(
    folder: Path,
    model: nn.Module,
    optimizer: Optimizer,
    criterion: Criterion,
    metrics: dict[str, float],
    best: BestEpoch | None,
) -> None:
    state: dict[str, Any] = {
        "model": model.state_dict(),
        "optimizer": type(optimizer).__name__,
        # Without the param_groups: their hyperparameters must come from the config that resumes,
        # which population-based training changes.
        "optimizer_state": optimizer.state_dict()["state"],
        "metrics": metrics,
    }
    if best is not None:
        state["best"] = vars(best)
    if isinstance(criterion, Regression):
        # For whoever predicts with these weights.
        state["target"] = vars(criterion)
    torch.save(state, folder / FILE)


def load(
    folder: Path, model: nn.Module, optimizer: Optimizer
) -> tuple[dict[str, float], BestEpoch | None]:
    """Restore `model` and `optimizer`, and return the saved metrics and best epoch."""
    state = torch.load(folder / FILE, map_location="cpu", weights_only=True)
    try:
        model.load_state_dict(state["model"])
    except RuntimeError as error:
        raise ExperimentError(
            f"The checkpoint {folder} is of another model. Keys that change the shapes of the "
            f"weights can't change when a trial resumes.\n{error}"
        ) from None
    if state["optimizer"] == type(optimizer).__name__:
        optimizer.load_state_dict({**optimizer.state_dict(), "state": state["optimizer_state"]})
    return state["metrics"], BestEpoch(**state["best"]) if "best" in state else None
