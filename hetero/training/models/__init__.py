"""The models that conf/model/ names.

Each keeps its module: a script that pickles a whole model, as Lightning does with hyperparameters,
stores that module's name in its checkpoints.
"""

from hetero.training.models.cnn import CNN
from hetero.training.models.linear import Linear
from hetero.training.models.mlp import MLP
from hetero.training.models.resnet import ResNet

__all__ = ["CNN", "MLP", "Linear", "ResNet"]
