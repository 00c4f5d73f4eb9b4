"""A multilayer perceptron."""

import math
from collections.abc import Sequence

import torch
from torch import nn

from hetero.training.errors import whole_number


class MLP(nn.Module):
    """`layers` hidden layers of `hidden` units over the flattened input."""

    def __init__(
        self,
        input_shape: Sequence[int],
        classes: int,
        hidden: int = 128,
        layers: int = 2,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        hidden = whole_number("model.hidden", hidden, 1)
        width = math.prod(input_shape)
        self.layers = nn.Sequential()
        for _ in range(whole_number("model.layers", layers, 0)):
            # Dropout is there at 0 too, so that a checkpoint's keys don't depend on the rate.
            self.layers.extend([nn.Linear(width, hidden), nn.ReLU(), nn.Dropout(dropout)])
            width = hidden
        self.layers.append(nn.Linear(width, classes))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layers(x.reshape(len(x), -1).float())
