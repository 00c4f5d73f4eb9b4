"""The user's own arrays, from a NumPy .npz file."""

import zlib
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.lib.npyio import NpzFile
from torch.utils.data import TensorDataset

from hetero.training.data.arrays import (
    Labelled,
    as_datasets,
    hold_out,
    read_validation_fraction,
    standardized,
)
from hetero.training.errors import ExperimentError, existing_file

MOST_COLOUR_CHANNELS = 4
UNREADABLE = (OSError, ValueError, EOFError, BadZipFile, zlib.error)


def load_npz(
    path: str | Path,
    validation_fraction: float = 0.2,
    split_seed: int = 0,
    standardize: bool = True,
    channels: str = "auto",
    test_fraction: float = 0,
    regression: bool = False,
) -> tuple[TensorDataset, ...]:
    """Load the arrays `x` and `y`, and `x_val` and `y_val` if the file has them.

    With a `test_fraction`, the test set is `x_test` and `y_test` if the file has them.
    """
    if channels not in ("auto", "first", "last"):
        raise ExperimentError(f"data.channels is {channels!r}; it must be auto, first or last.")
    with _open(existing_file(path, "*.npz"), regression) as archive:
        parts = _read_parts(archive, validation_fraction, split_seed, test_fraction)
    parts = tuple(_channels_first(part, channels) for part in parts)
    if standardize:
        parts = standardized(*parts)
    return as_datasets(*parts, regression=regression)


class _Archive:
    """An open file whose errors name it and its arrays."""

    def __init__(self, path: Path, arrays: NpzFile, regression: bool) -> None:
        self.regression = regression
        self._path = path
        self._arrays = arrays

    def __enter__(self) -> "_Archive":
        return self

    def __exit__(self, *_: object) -> None:
        self._arrays.close()

    def has(self, name: str) -> bool:
        return name in self._arrays.files

    def error(self, problem: str) -> ExperimentError:
        names = ", ".join(self._arrays.files) or "no arrays"
        return ExperimentError(f"{self._path}: {problem}. The file has: {names}.")

    def labelled(self, x_name: str, y_name: str) -> Labelled:
        x = self._read(x_name)
        y = self._read(y_name)
        if len(x) != len(y):
            raise self.error(f"{x_name} has {len(x)} samples but {y_name} has {len(y)} labels")
        if x.dtype.kind not in "biuf":
            raise self.error(f"{x_name} has dtype {x.dtype}; it must hold real numbers")
        if x.ndim == 1:
            x = x[:, None]
        return Labelled(x, self._labels(y, y_name))

    def _read(self, name: str) -> np.ndarray:
        if not self.has(name):
            raise self.error(
                f"there is no array '{name}'; it needs x and y, and both or neither of "
                "x_val and y_val, and of x_test and y_test"
            )
        try:
            array = np.asarray(self._arrays[name])
        except UNREADABLE as error:
            raise self.error(
                f"{name} can't be read ({error}). Pickles are never loaded: save an array of "
                "objects with .astype(float) or .astype(str)"
            ) from None
        if array.ndim == 0 or array.size == 0:
            raise self.error(f"{name} has shape {array.shape}; it needs a row for each sample")
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            row = np.argwhere(~np.isfinite(array))[0, 0]
            raise self.error(f"{name} has NaN or infinite values, first in row {row}")
        return array

    def _labels(self, y: np.ndarray, name: str) -> np.ndarray:
        if y.size != len(y):
            raise self.error(
                f"{name} has shape {y.shape}; it needs one label for each sample "
                "(for one-hot rows, save their argmax)"
            )
        y = y.reshape(-1)
        if self.regression:
            if y.dtype.kind not in "biuf":
                raise self.error(f"{name} has dtype {y.dtype}; regression needs real numbers")
            return y
        if y.dtype.kind == "S":
            return np.char.decode(y, "latin-1")
        if y.dtype.kind not in "biufU":
            raise self.error(f"{name} has dtype {y.dtype}; labels must be integers or strings")
        if y.dtype.kind == "f" and (y % 1).any():
            raise self.error(
                f"{name} has the label {y[y % 1 != 0][0]}; labels must be integers or strings. "
                "To predict a quantity, add data.regression=true"
            )
        return y


def _open(path: Path, regression: bool) -> _Archive:
    try:
        # np.load would take a file of any other format for a pickle, and advise loading it as one.
        ZipFile(path).close()
        return _Archive(path, np.load(path, allow_pickle=False), regression)
    except UNREADABLE as error:
        raise ExperimentError(
            f"{path} can't be read as an .npz file ({error}). "
            "Write it with numpy.savez(path, x=x, y=y)."
        ) from None


def _read_parts(
    archive: _Archive, validation_fraction: float, seed: int, test_fraction: float
) -> tuple[Labelled, ...]:
    """The training, validation and test sets: those that the file lacks are taken from `x`."""
    data = archive.labelled("x", "y")
    validation = _own_part(archive, "val", data)
    test = _own_part(archive, "test", data) if test_fraction else None
    if validation and test:
        return data, validation, test
    if validation and not test_fraction:
        return data, validation
    training, held_for_validation, held_for_test = hold_out(
        data,
        0 if validation else read_validation_fraction(validation_fraction),
        0 if test else test_fraction,
        seed,
        archive.regression,
    )
    validation = validation or held_for_validation
    test = test or held_for_test
    if not len(validation.y):
        raise archive.error("no label occurs twice, so none can be held out for validation")
    if not test_fraction:
        return training, validation
    if not len(test.y):
        raise archive.error("no label occurs often enough to be held out for the test")
    return training, validation, test


def _own_part(archive: _Archive, suffix: str, training: Labelled) -> Labelled | None:
    """The held-out set that the file has under `x_SUFFIX` and `y_SUFFIX`, if it has one."""
    x_name = f"x_{suffix}"
    y_name = f"y_{suffix}"
    if not archive.has(x_name) and not archive.has(y_name):
        return None
    part = archive.labelled(x_name, y_name)
    if training.x.shape[1:] != part.x.shape[1:]:
        raise archive.error(
            f"a sample of x has shape {training.x.shape[1:]} but one of {x_name} has "
            f"{part.x.shape[1:]}"
        )
    if (training.y.dtype.kind == "U") != (part.y.dtype.kind == "U"):
        raise archive.error(f"y and {y_name} must both hold integers or both hold strings")
    return part


def _channels_first(data: Labelled, channels: str) -> Labelled:
    """Images as (channels, height, width). Other samples stay as they are."""
    x = data.x
    if x.ndim == 3:
        return Labelled(x[:, None], data.y)
    if x.ndim == 4:
        looks_last = x.shape[3] <= MOST_COLOUR_CHANNELS and x.shape[3] < x.shape[1]
        if channels == "last" or (channels == "auto" and looks_last):
            return Labelled(np.moveaxis(x, 3, 1), data.y)
    return data
