"""The data sets that conf/data/ names."""

from hetero.training.data.digits import load_digits
from hetero.training.data.npz import load_npz

__all__ = ["load_digits", "load_npz"]
