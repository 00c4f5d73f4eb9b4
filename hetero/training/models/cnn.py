"""A small convolutional network."""

import math
from collections.abc import Sequence

import torch
from torch import nn

from hetero.training.errors import ExperimentError, whole_number

POOLED_SIDE = 4


class CNN(nn.Module):
    """`layers` convolutions of `channels` filters, pooling, and a dense layer of `hidden` units.

    A sample is (channels, height, width), (height, width), or a vector, read as one row.
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        classes: int,
        channels: int = 16,
        layers: int = 2,
        hidden: int = 64,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        if len(input_shape) > 3:
            raise ExperimentError(
                f"The CNN got samples of shape {tuple(input_shape)}; it takes at most "
                "(channels, height, width). Use model=mlp or a model of your own."
            )
        channels = whole_number("model.channels", channels, 1)
        hidden = whole_number("model.hidden", hidden, 1)
        # Axes that a sample lacks get the length 1.
        self.image_shape = (1, 1, 1, *input_shape)[-3:]
        depth, height, width = self.image_shape
        self.layers = nn.Sequential()
        for _ in range(whole_number("model.layers", layers, 1)):
            self.layers.extend([nn.Conv2d(depth, channels, 3, padding=1), nn.ReLU()])
            depth = channels
        # Not adaptive pooling, whose gradient on a GPU differs from run to run.
        rows = math.ceil(height / POOLED_SIDE)
        columns = math.ceil(width / POOLED_SIDE)
        features = channels * math.ceil(height / rows) * math.ceil(width / columns)
        self.layers.extend([nn.MaxPool2d((rows, columns), ceil_mode=True), nn.Flatten()])
        self.layers.extend([nn.Linear(features, hidden), nn.ReLU(), nn.Dropout(dropout)])
        self.layers.append(nn.Linear(hidden, classes))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layers(x.reshape(len(x), *self.image_shape).float())
