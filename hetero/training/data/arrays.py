"""From labelled arrays to the training, validation and test sets."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import TensorDataset

from hetero.training.data.copies import first_copies
from hetero.training.data.encoding import learnt
from hetero.training.errors import ExperimentError, whole_number


class Labelled(NamedTuple):
    """Samples and their labels or targets, with a row for each."""

    x: np.ndarray
    y: np.ndarray


def split(
    data: Labelled,
    fraction: float,
    seed: int,
    test_fraction: float = 0,
    regression: bool = False,
    inputs: np.ndarray | None = None,
) -> tuple[Labelled, ...]:
    """The training and validation sets, and the test set if there is a `test_fraction`."""
    fraction = read_validation_fraction(fraction)
    parts = hold_out(data, fraction, test_fraction, seed, regression, inputs)
    return parts if test_fraction else parts[:2]


def read_validation_fraction(value: Any) -> float:
    if not isinstance(value, int | float) or not 0 < value < 1:
        raise ExperimentError(
            f"data.validation_fraction is {value!r}; it must be above 0 and below 1."
        )
    return value


def hold_out(
    data: Labelled,
    validation_fraction: float,
    test_fraction: float,
    seed: int,
    regression: bool,
    inputs: np.ndarray | None = None,
) -> tuple[Labelled, Labelled, Labelled]:
    """Hold out the fractions of each class, but never all of it. A fraction of 0 takes nothing.

    The two sets come from opposite ends of one shuffle, so neither moves with the other's size.
    The copies of a row count as one, and go with it. `inputs` tell them, where `data.x` doesn't.
    """
    test_fraction = test_fraction or 0
    room = 1 - validation_fraction
    is_number = isinstance(test_fraction, int | float)
    if not is_number or test_fraction < 0 or not validation_fraction + test_fraction < 1:
        raise ExperimentError(
            f"data.test_fraction is {test_fraction!r}; it must be 0 for no test set, or above 0 "
            f"and below {room:g}, so that samples are left to train on."
        )
    # RandomState, because NumPy promises that its stream will never change.
    generator = np.random.RandomState(whole_number("data.split_seed", seed, 0))
    strata = np.zeros(len(data.y)) if regression else data.y
    validation = np.zeros(len(strata), dtype=bool)
    test = np.zeros(len(strata), dtype=bool)
    first = first_copies(data.x if inputs is None else inputs)
    is_first = first == np.arange(len(first))
    for label in np.unique(strata[is_first]):
        members = generator.permutation(np.flatnonzero(is_first & (strata == label)))
        size = len(members)
        n_validation = _count(validation_fraction, size, most=size - 1)
        n_test = _count(test_fraction, size, most=size - 1 - n_validation)
        validation[members[:n_validation]] = True
        test[members[size - n_test :]] = True
    for name, fraction, chosen in (
        ("validation", validation_fraction, validation),
        ("test", test_fraction, test),
    ):
        if fraction and not chosen.any() and not is_first.all():
            raise ExperimentError(
                f"data: the {len(first)} rows are copies of only {is_first.sum()} different ones, "
                f"which leaves none for the {name} set. Add rows or features that differ."
            )
    validation = validation[first]
    test = test[first]
    return _rows(data, ~(validation | test)), _rows(data, validation), _rows(data, test)


def standardized(training: Labelled, *held_out: Labelled) -> tuple[Labelled, ...]:
    """Scale each feature, or each channel of an image, by the training set's statistics."""
    mean, spread = np.array(learnt("scales", lambda: _mean_and_spread(training.x)))
    if (mean.ndim, mean.shape[1]) != (training.x.ndim, training.x.shape[1]):
        raise ExperimentError(
            f"data: a sample has the shape {training.x.shape[1:]}, which isn't that of the samples "
            "that the checkpoint was trained on."
        )
    return tuple(Labelled((part.x - mean) / spread, part.y) for part in (training, *held_out))


def _mean_and_spread(x: np.ndarray) -> list[Any]:
    axes = (0, *range(2, x.ndim))
    mean = x.mean(axes, dtype=np.float64, keepdims=True)
    spread = x.std(axes, dtype=np.float64, keepdims=True)
    spread[x.min(axes, keepdims=True) == x.max(axes, keepdims=True)] = 1
    return [mean.tolist(), spread.tolist()]


def as_datasets(*parts: Labelled, regression: bool = False) -> tuple[TensorDataset, ...]:
    """The parts as tensors. The training set comes first. Classes count from 0, in sorted order."""
    targets = [part.y.astype(np.float64) for part in parts] if regression else _numbered(*parts)
    inputs = [np.ascontiguousarray(part.x, dtype=np.float32) for part in parts]
    return tuple(
        TensorDataset(torch.from_numpy(x), torch.from_numpy(y))
        for x, y in zip(inputs, targets, strict=True)
    )


def _numbered(training: Labelled, validation: Labelled, *test: Labelled) -> list[np.ndarray]:
    """The class numbers of each set. The test set adds no class, so it can't shape the model."""
    labels = np.array(learnt("classes", lambda: np.union1d(training.y, validation.y).tolist()))
    parts = (training, validation, *test)
    for part in parts:  # all are a test set for a checkpoint
        unknown = np.setdiff1d(part.y, labels)
        if len(unknown):
            raise ExperimentError(
                f"data: the test set has the label {unknown[0].item()!r}, which the training "
                "set lacks. Put samples of every class into the training set."
            )
    return [np.searchsorted(labels, part.y) for part in parts]


def _count(fraction: float, size: int, most: int) -> int:
    """How many of `size` samples to hold out: at least one for a fraction above 0, up to `most`."""
    if not fraction:
        return 0
    return min(max(1, round(fraction * size)), most)


def _rows(data: Labelled, chosen: np.ndarray) -> Labelled:
    return Labelled(data.x[chosen], data.y[chosen])
