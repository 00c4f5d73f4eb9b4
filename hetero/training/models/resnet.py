"""A small residual network, for images and for vectors."""

import math
from collections.abc import Sequence

import torch
from torch import nn

from hetero.training.errors import ExperimentError, whole_number
from hetero.training.models.cnn import POOLED_SIDE


class ResNet(nn.Module):
    """`blocks` residual blocks: convolutions of `channels` filters, or `hidden` units for vectors.

    Each sample is normalised alone. Batch norm would make the result depend on the number of
    workers, and rule out per-sample gradients.
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        classes: int,
        blocks: int = 2,
        channels: int = 16,
        hidden: int = 64,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        if len(input_shape) > 3:
            raise ExperimentError(
                f"The ResNet got samples of shape {tuple(input_shape)}; it takes at most "
                "(channels, height, width). Use model=mlp or a model of your own."
            )
        blocks = whole_number("model.blocks", blocks, 1)
        channels = whole_number("model.channels", channels, 1)
        hidden = whole_number("model.hidden", hidden, 1)
        if len(input_shape) < 2:
            self.sample_shape: tuple[int, ...] = (math.prod(input_shape),)
            self.layers = _dense(self.sample_shape[0], blocks, hidden)
            features = hidden
        else:
            self.sample_shape = (1, *input_shape)[-3:]
            self.layers, features = _convolutional(self.sample_shape, blocks, channels)
        self.layers.extend([nn.ReLU(), nn.Dropout(dropout), nn.Linear(features, classes)])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layers(x.reshape(len(x), *self.sample_shape).float())


class _Block(nn.Module):
    """Adds two layers' output to their input."""

    def __init__(self, norm: nn.Module, first: nn.Module, second: nn.Module) -> None:
        super().__init__()
        self.branch = nn.Sequential(norm, first, nn.ReLU(), second)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.branch(x)


def _dense(inputs: int, blocks: int, width: int) -> nn.Sequential:
    layers = nn.Sequential(nn.Linear(inputs, width))
    for _ in range(blocks):
        layers.append(_Block(nn.LayerNorm(width), nn.Linear(width, width), nn.Linear(width, width)))
    return layers


def _convolutional(shape: Sequence[int], blocks: int, channels: int) -> tuple[nn.Sequential, int]:
    """The layers, and the length of the vector that they give."""
    depth, height, width = shape
    layers = nn.Sequential(nn.Conv2d(depth, channels, 3, padding=1))
    for _ in range(blocks):
        first = nn.Conv2d(channels, channels, 3, padding=1)
        second = nn.Conv2d(channels, channels, 3, padding=1)
        layers.append(_Block(nn.GroupNorm(1, channels), first, second))
    # Not adaptive pooling, whose gradient on a GPU differs from run to run.
    rows = math.ceil(height / POOLED_SIDE)
    columns = math.ceil(width / POOLED_SIDE)
    layers.extend([nn.MaxPool2d((rows, columns), ceil_mode=True), nn.Flatten()])
    return layers, channels * math.ceil(height / rows) * math.ceil(width / columns)
