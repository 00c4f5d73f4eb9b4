"""The ready-made experiment: a classifier, built from conf/, that uses only hetero's public API."""

from hetero.training.errors import ExperimentError
from hetero.training.loop import train

__all__ = ["ExperimentError", "train"]
