"""What a run carries from epoch to epoch: its checkpoint, and its best epoch so far.

Under `score: best`, the best epoch's weights are the ones that get tested. They are kept in memory
and inside each checkpoint, not read from `context.best_checkpoint`. A plain run, a sweep that keeps
no checkpoints, and a rank on another machine then all test the same weights.
"""

import copy
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, ListConfig, OmegaConf
from torch import nn
from torch.optim import Optimizer

from hetero.training.criteria import Criterion, Regression
from hetero.training.data.encoding import Encoding
from hetero.training.errors import ExperimentError
from hetero.worker.reporting import listener

FILE = "state.pt"


@dataclass(frozen=True)
class BestEpoch:
    """The epoch with the best score so far, with a copy of its weights."""

    epoch: int
    metrics: dict[str, float]
    model: dict[str, Any]


@dataclass(frozen=True)
class BestRule:
    """Picks the epoch that the sweep scores a trial by."""

    metric: str
    maximize: bool

    def update(
        self, best: BestEpoch | None, epoch: int, metrics: dict[str, float], model: nn.Module
    ) -> BestEpoch | None:
        """`best`, or this epoch if it is better. Of equal epochs the first stays, as in a sweep."""
        value = metrics.get(self.metric, math.nan)
        if not math.isfinite(value):
            return best
        sign = -1 if self.maximize else 1
        if best is not None and sign * best.metrics[self.metric] <= sign * value:
            return best
        return BestEpoch(epoch, metrics, _copy_of_weights(model))


def read_best_rule() -> BestRule | None:
    """The sweep's rule, or else that of `hydra.sweeper`. None if the last epoch scores."""
    trial = listener()
    if trial and trial.sweep.score:
        sweep = trial.sweep
        return BestRule(sweep.metrics[0], sweep.maximize) if sweep.score == "best" else None
    if not HydraConfig.initialized():
        return None
    hydra: Any = HydraConfig.get()
    if OmegaConf.select(hydra, "sweeper.score") != "best":
        return None
    maximize = _first(hydra, "direction").lower().startswith("max")
    return BestRule(_first(hydra, "metric"), maximize)


def _first(hydra: DictConfig, key: str) -> str:
    """The sweeper's value of `key`. `score: best` has one objective, which may be in a list."""
    value = OmegaConf.select(hydra, f"sweeper.{key}")
    if isinstance(value, ListConfig) and value:
        value = value[0]
    return str(value)


def _copy_of_weights(model: nn.Module) -> dict[str, Any]:
    """The model's state, copied to the CPU so that it takes none of the trial's share of a card."""
    state = model.state_dict()
    for name, value in state.items():
        state[name] = value.to("cpu", copy=True) if torch.is_tensor(value) else copy.deepcopy(value)
    return state


def save(
    folder: Path,
    model: nn.Module,
    optimizer: Optimizer,
    criterion: Criterion,
    encoding: Encoding,
    metrics: dict[str, float],
    best: BestEpoch | None,
) -> None:
    """Write the weights and all that goes with them, the last metrics and the best epoch."""
    state: dict[str, Any] = {
        "model": model.state_dict(),
        "optimizer": type(optimizer).__name__,
        # Without the param_groups: their hyperparameters must come from the config that resumes,
        # which population-based training changes.
        "optimizer_state": optimizer.state_dict()["state"],
        "encoding": encoding,
        "metrics": metrics,
    }
    if best is not None:
        state["best"] = vars(best)
    if isinstance(criterion, Regression):
        # For whoever predicts with these weights.
        state["target"] = vars(criterion)
    torch.save(state, folder / FILE)


def read_encoding(folder: Path) -> Encoding:
    return dict(torch.load(folder / FILE, "cpu", weights_only=True).get("encoding", {}))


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
    best = BestEpoch(**state["best"]) if "best" in state else None
    return state["metrics"], best
