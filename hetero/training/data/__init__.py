"""The data sets that conf/data/ names."""

from hetero.training.data.bundled import load_bundled, load_digits
from hetero.training.data.csv import load_csv
from hetero.training.data.npz import load_npz

__all__ = ["load_bundled", "load_csv", "load_digits", "load_npz"]
