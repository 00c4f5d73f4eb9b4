"""The models that conf/model/ names."""

from hetero.training.models.cnn import CNN
from hetero.training.models.linear import Linear
from hetero.training.models.mlp import MLP
from hetero.training.models.resnet import ResNet

__all__ = ["CNN", "MLP", "Linear", "ResNet"]
