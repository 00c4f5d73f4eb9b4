"""Batches from any map-style data set."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset, TensorDataset

from hetero.training.errors import ExperimentError, describe


class Samples:
    """A data set of (x, y), read by index so that the caller decides order and shards."""

    def __init__(self, dataset: Any, name: str, regression: bool = False) -> None:
        self._dataset = dataset
        self.name = name
        self.regression = regression
        if not _is_map_style(dataset):
            raise ExperimentError(
                f"{name} is {describe(dataset)}; it must be a data set with __len__ and "
                "__getitem__, such as torch.utils.data.TensorDataset(x, y)."
            )
        if len(dataset) == 0:
            raise ExperimentError(f"{name} is empty; it needs at least one sample.")
        first = dataset[0]
        if not isinstance(first, tuple | list) or len(first) != 2:
            raise ExperimentError(f"{name} yields {describe(first)}; it must yield (x, y) pairs.")
        # A subclass with its own __getitem__ may transform its samples.
        self._sliceable = type(dataset).__getitem__ is TensorDataset.__getitem__
        self.input_shape = tuple(self.batch(torch.tensor([0]))[0].shape[1:])

    def __len__(self) -> int:
        return len(self._dataset)

    def batch(self, indices: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        if self._sliceable:
            x, y = self._dataset[indices]
        else:
            inputs, labels = zip(*(self._dataset[i] for i in indices.tolist()), strict=True)
            x = self._stack(inputs, "x")
            y = self._stack(labels, "y")
        if x.is_floating_point():
            x = x.float()
        return x, self._checked(y)

    def all_y(self) -> torch.Tensor:
        if self._sliceable:
            return self._checked(self._dataset.tensors[1])
        return torch.cat([self.batch(part)[1] for part in torch.arange(len(self)).split(64)])

    def classes(self) -> set[int]:
        """The class numbers that occur in it."""
        # torchvision's convention, which spares decoding every image.
        names = getattr(self._dataset, "classes", None)
        if not self._sliceable and isinstance(names, list | tuple) and names:
            return set(range(len(names)))
        return set(self.all_y().unique().tolist())

    def _stack(self, values: tuple[Any, ...], part: str) -> torch.Tensor:
        try:
            # np.array copies, because torch takes neither flipped nor read-only arrays.
            return torch.stack(
                [v if torch.is_tensor(v) else torch.from_numpy(np.array(v)) for v in values]
            )
        except (TypeError, ValueError, RuntimeError) as error:
            raise ExperimentError(
                f"{self.name} yields {part} as {describe(values[0])}; each {part} must be a "
                f"number, an array or a tensor, all of one shape ({error})"
            ) from None

    def _checked(self, y: torch.Tensor) -> torch.Tensor:
        return self._quantities(y) if self.regression else self._class_numbers(y)

    def _quantities(self, y: torch.Tensor) -> torch.Tensor:
        if y.numel() != len(y):
            raise ExperimentError(
                f"{self.name} has targets of shape {tuple(y.shape[1:])}; each must be one number."
            )
        wrong = ~y.isfinite()
        if wrong.any():
            raise ExperimentError(
                f"{self.name} has the target {y[wrong][0].item()}; targets must be finite."
            )
        return y.double().flatten()

    def _class_numbers(self, y: torch.Tensor) -> torch.Tensor:
        if y.numel() != len(y):
            raise ExperimentError(
                f"{self.name} has labels of shape {tuple(y.shape[1:])}; "
                "each must be one class number."
            )
        numbers = y.long()
        wrong = (numbers != y) | (numbers < 0)
        if wrong.any():
            raise ExperimentError(
                f"{self.name} has the label {y[wrong][0].item():g}; "
                "labels must be whole numbers, counted from 0. "
                "To predict a quantity, set data.regression to true."
            )
        return numbers.flatten()


def _is_map_style(dataset: Any) -> bool:
    if isinstance(dataset, IterableDataset | torch.Tensor | np.ndarray | str):
        return False
    if isinstance(dataset, Mapping) and 0 not in dataset:
        return False
    return hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
