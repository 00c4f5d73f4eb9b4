"""The user's own table, from a CSV file with a named target column."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from torch.utils.data import TensorDataset

from hetero.training.data.arrays import Labelled, as_datasets, split
from hetero.training.errors import existing_file, true_or_false

log = logging.getLogger("hetero.training")

MISSING = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "?")


def load_csv(
    path: str | Path,
    target: str,
    *,
    regression: bool | None = None,
    validation_fraction: float = 0.2,
    test_fraction: float = 0,
    split_seed: int = 0,
    standardize: bool = True,
    features: Sequence[str] | None = None,
    drop: Sequence[str] = (),
    categorical: Sequence[str] = (),
    missing: Sequence[str] = MISSING,
    fill_missing: bool = False,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    skip_rows: int = 0,
) -> tuple[TensorDataset, ...]:
    """The sets that predict `target` from the other columns. conf/data/csv.yaml has the rest."""
    # Imported here, so that trials on other data don't wait for pandas.
    from hetero.training.data.table import encode, read_features, read_table, read_target

    standardize = true_or_false("data.standardize", standardize)
    fill_missing = true_or_false("data.fill_missing", fill_missing)
    file = existing_file(path, "*.csv")
    table = read_table(file, separator, decimal, encoding, skip_rows, missing)
    target = table.column_name("data.target", target)
    y = read_target(table, target, regression)
    inputs = read_features(table, target, features, drop, categorical, fill_missing)

    rows = Labelled(np.arange(len(y)), y)
    codes = np.column_stack([column.factorize()[0] for column in inputs.values()])
    parts = split(rows, validation_fraction, split_seed, test_fraction, bool(regression), codes)
    training_rows = parts[0].x
    x = encode(table, inputs, training_rows, standardize)
    kind = "a quantity" if regression else f"{len(np.unique(y))} classes"
    log.info("%s: %d rows; %s (%s) from %s", file.name, len(y), target, kind, ", ".join(inputs))
    encoded = (Labelled(x[part.x], part.y) for part in parts)
    return as_datasets(*encoded, regression=bool(regression))
