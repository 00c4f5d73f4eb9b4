"""The ready-made experiment: a model, built from conf/, trained through hetero's public API."""

from hetero.training.errors import ExperimentError
from hetero.training.loop import train

__all__ = ["ExperimentError", "train"]
