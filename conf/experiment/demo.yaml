# @package _global_
# An ASHA search for a digit classifier, on an emulated cluster.
defaults:
  - override /cluster: emulated
  - override /scheduler: asha
  - override /sampler: random

hydra:
  sweeper:
    metric: val_accuracy
    direction: maximize
    n_trials: 32
    params:
      model: mlp,cnn
      optimizer.lr: tag(log,interval(1e-4,1e-1))
      optimizer.weight_decay: tag(log,interval(1e-6,1e-2))
