"""The loss and the metrics of classification and of regression."""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch.nn.functional import cross_entropy, mse_loss

from hetero.training.errors import ExperimentError


@dataclass(frozen=True)
class Classification:
    """Cross-entropy of class scores."""

    SUMS: ClassVar[int] = 2

    def check(self, scores: torch.Tensor, y: torch.Tensor) -> None:
        # On a GPU, the loss would answer this with a device-side assert that names nothing.
        if y.max() >= scores.shape[1]:
            raise ExperimentError(
                f"The data has the label {int(y.max())}, but the model scores only "
                f"{scores.shape[1]} classes, counted from 0. Widen its last layer."
            )

    def loss(self, scores: torch.Tensor, y: torch.Tensor, reduction: str = "mean") -> torch.Tensor:
        return cross_entropy(scores, y, reduction=reduction)

    def sums(self, scores: torch.Tensor, y: torch.Tensor) -> list[torch.Tensor]:
        """What `metrics` needs of one batch, in a form that adds up over batches and ranks."""
        return [self.loss(scores, y, "sum"), (scores.argmax(dim=1) == y).sum()]

    def metrics(self, sums: list[float], count: int) -> dict[str, float]:
        loss, correct = sums
        return {"loss": loss / count, "accuracy": correct / count}


@dataclass(frozen=True)
class Regression:
    """Squared error of a model that predicts `(y - mean) / scale`.

    One range of learning rates then fits targets of any unit. RMSE and MAE are in that unit.
    """

    SUMS: ClassVar[int] = 4

    mean: float
    scale: float

    @classmethod
    def fitted_to(cls, y: torch.Tensor) -> "Regression":
        if y.min() == y.max():
            raise ExperimentError(
                f"data: every training sample has the target {y[0].item():g}; "
                "regression needs targets that differ."
            )
        return cls(y.mean().item(), y.std(correction=0).item())

    def check(self, scores: torch.Tensor, y: torch.Tensor) -> None:
        if scores.shape[1] != 1:
            raise ExperimentError(
                f"The model gives {scores.shape[1]} numbers for each sample, but regression "
                "needs one. Give its last layer one output."
            )

    def loss(self, scores: torch.Tensor, y: torch.Tensor, reduction: str = "mean") -> torch.Tensor:
        return mse_loss(scores[:, 0], self._scaled(y).to(scores.dtype), reduction=reduction)

    def sums(self, scores: torch.Tensor, y: torch.Tensor) -> list[torch.Tensor]:
        y = self._scaled(y)
        errors = scores[:, 0] - y
        return [errors.square().sum(), errors.abs().sum(), y.sum(), y.square().sum()]

    def metrics(self, sums: list[float], count: int) -> dict[str, float]:
        squared_error, absolute_error, mean, mean_square = (each / count for each in sums)
        variance = mean_square - mean**2
        # Equal targets have no R², and leave a variance of mere rounding.
        targets_differ = variance > 1e-12 * mean_square
        return {
            "loss": squared_error,
            "rmse": math.sqrt(squared_error) * self.scale,
            "mae": absolute_error * self.scale,
            "r2": 1 - squared_error / variance if targets_differ else math.nan,
        }

    def _scaled(self, y: torch.Tensor) -> torch.Tensor:
        return (y - self.mean) / self.scale


Criterion = Classification | Regression
