"""The 8x8 handwritten digits that come with scikit-learn (E. Alpaydin, UCI repository, 1998)."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
from torch.utils.data import TensorDataset

from hetero.training.data.arrays import Labelled, as_datasets, split, standardized


def load_digits(
    validation_fraction: float = 0.2, split_seed: int = 0, test_fraction: float = 0
) -> tuple[TensorDataset, ...]:
    pixels, labels = read_digits()
    images = Labelled(pixels.reshape(-1, 1, 8, 8), labels)
    parts = split(images, validation_fraction, split_seed, test_fraction)
    return as_datasets(*standardized(*parts))


def read_digits() -> Labelled:
    # Importing scikit-learn takes longer than a whole trial, so read its file where we can.
    package = find_spec("sklearn")
    if package and package.origin:
        file = Path(package.origin).parent / "datasets" / "data" / "digits.csv.gz"
        if file.is_file():
            table = np.loadtxt(file, delimiter=",")
            return Labelled(table[:, :-1], table[:, -1].astype(int))
    from sklearn import datasets

    return Labelled(*datasets.load_digits(return_X_y=True))
