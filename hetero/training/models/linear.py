"""The linear baseline."""

import math
from collections.abc import Sequence

import torch
from torch import nn


class Linear(nn.Module):
    """Logistic or linear regression over the flattened input."""

    def __init__(self, input_shape: Sequence[int], classes: int) -> None:
        super().__init__()
        self.layer = nn.Linear(math.prod(input_shape), classes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layer(x.reshape(len(x), -1).float())
