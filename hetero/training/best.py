"""Under `score: best`, the weights of the best epoch so far, which are the ones that get tested.

They are kept here and inside each checkpoint, not read from `context.best_checkpoint`. A plain run,
a sweep that keeps no checkpoints, and a rank on another machine then all test the same weights.
"""

import copy
import math
from dataclasses import dataclass
from typing import Any

import torch
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, ListConfig, OmegaConf
from torch import nn


@dataclass(frozen=True)
class BestEpoch:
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


def read_rule() -> BestRule | None:
    """From `hydra.sweeper`, which a plain run has too. None if the last epoch scores a trial."""
    if not HydraConfig.initialized():
        return None
    hydra: Any = HydraConfig.get()
    if OmegaConf.select(hydra, "sweeper.score") != "best":
        return None
    return BestRule(_first(hydra, "metric"), _first(hydra, "direction").lower().startswith("max"))


def _first(hydra: DictConfig, key: str) -> str:
    """`score: best` has one objective, which may still be written as a list."""
    value = OmegaConf.select(hydra, f"sweeper.{key}")
    return str(value[0] if isinstance(value, ListConfig) and value else value)


def _copy_of_weights(model: nn.Module) -> dict[str, Any]:
    """On the CPU, so that it takes none of the trial's share of a card."""
    state = model.state_dict()
    for name, value in state.items():
        state[name] = value.to("cpu", copy=True) if torch.is_tensor(value) else copy.deepcopy(value)
    return state
