"""A checkpoint: weights, optimiser state and the last metrics."""

from pathlib import Path

import torch
from torch import nn
from torch.optim import Optimizer

from hetero.training.errors import ExperimentError

FILE = "state.pt"


def save(folder: Path, model: nn.Module, optimizer: Optimizer, metrics: dict[str, float]) -> None:
    state = {
        "model": model.state_dict(),
        "optimizer": type(optimizer).__name__,
        # Without the param_groups: their hyperparameters must come from the config that resumes,
        # which population-based training changes.
        "optimizer_state": optimizer.state_dict()["state"],
        "metrics": metrics,
    }
    torch.save(state, folder / FILE)


def load(folder: Path, model: nn.Module, optimizer: Optimizer) -> dict[str, float]:
    """Restore `model` and `optimizer`, and return the metrics that were saved with them."""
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
    return state["metrics"]
