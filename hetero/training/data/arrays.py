"""From labelled arrays to a pair of data sets."""

from typing import NamedTuple

import numpy as np
import torch
from torch.utils.data import TensorDataset

from hetero.training.errors import ExperimentError, whole_number


class Labelled(NamedTuple):
    x: np.ndarray
    y: np.ndarray


def split(data: Labelled, fraction: float, seed: int) -> tuple[Labelled, Labelled]:
    """Hold out `fraction` of each class, but never all of it."""
    if not isinstance(fraction, int | float) or not 0 < fraction < 1:
        raise ExperimentError(
            f"data.validation_fraction is {fraction!r}; it must be above 0 and below 1."
        )
    # RandomState, because NumPy promises that its stream will never change.
    generator = np.random.RandomState(whole_number("data.split_seed", seed, 0))
    held = np.zeros(len(data.y), dtype=bool)
    for label in np.unique(data.y):
        members = generator.permutation(np.flatnonzero(data.y == label))
        held[members[: min(max(1, round(fraction * len(members))), len(members) - 1)]] = True
    return Labelled(data.x[~held], data.y[~held]), Labelled(data.x[held], data.y[held])


def standardized(training: Labelled, validation: Labelled) -> tuple[Labelled, Labelled]:
    """Scale each feature, or each channel of an image, by the training set's statistics."""
    axes = (0, *range(2, training.x.ndim))
    mean = training.x.mean(axes, dtype=np.float64, keepdims=True)
    spread = training.x.std(axes, dtype=np.float64, keepdims=True)
    spread[training.x.min(axes, keepdims=True) == training.x.max(axes, keepdims=True)] = 1
    return (
        Labelled((training.x - mean) / spread, training.y),
        Labelled((validation.x - mean) / spread, validation.y),
    )


def as_datasets(training: Labelled, validation: Labelled) -> tuple[TensorDataset, TensorDataset]:
    """Number the labels from 0, in sorted order."""
    labels = np.union1d(training.y, validation.y)

    def dataset(data: Labelled) -> TensorDataset:
        x = torch.from_numpy(np.ascontiguousarray(data.x, dtype=np.float32))
        return TensorDataset(x, torch.from_numpy(np.searchsorted(labels, data.y)))

    return dataset(training), dataset(validation)
