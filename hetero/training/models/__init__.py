"""The models that conf/model/ names."""

from hetero.training.models.cnn import CNN
from hetero.training.models.mlp import MLP

__all__ = ["CNN", "MLP"]
