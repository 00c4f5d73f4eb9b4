"""The small data sets that come with scikit-learn. Their files in conf/data/ give the credit."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
from torch.utils.data import TensorDataset

from hetero.training.data.arrays import Labelled, as_datasets, split, standardized
from hetero.training.errors import ExperimentError

IS_REGRESSION = {"breast_cancer": False, "diabetes": True, "iris": False, "wine": False}


def load_bundled(
    name: str,
    validation_fraction: float = 0.2,
    split_seed: int = 0,
    test_fraction: float = 0,
    regression: bool = False,
) -> tuple[TensorDataset, ...]:
    """The standardised sets of one of scikit-learn's small tables."""
    if name not in IS_REGRESSION:
        raise ExperimentError(
            f"data.name is {name!r}; it must be one of {', '.join(IS_REGRESSION)}."
        )
    if regression != IS_REGRESSION[name]:
        raise ExperimentError(
            f"data.regression is {str(regression).lower()}, but the target of {name} is "
            f"{'a quantity' if IS_REGRESSION[name] else 'a class'}. "
            f"Set it to {str(IS_REGRESSION[name]).lower()}."
        )
    # Imported here, because it takes longer than a whole trial on the other data.
    from sklearn import datasets

    # By default, the diabetes features come scaled by the statistics of all samples.
    options = {"scaled": False} if name == "diabetes" else {}
    data = Labelled(*getattr(datasets, f"load_{name}")(return_X_y=True, **options))
    parts = split(data, validation_fraction, split_seed, test_fraction, regression)
    return as_datasets(*standardized(*parts), regression=regression)


def load_digits(
    validation_fraction: float = 0.2, split_seed: int = 0, test_fraction: float = 0
) -> tuple[TensorDataset, ...]:
    """The standardised sets of the 8x8 handwritten digits (E. Alpaydin, UCI repository, 1998)."""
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
