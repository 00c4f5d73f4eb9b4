# @package _global_
# A search for a digit classifier in which trials pause, come back and move to the one fast card.
defaults:
  - override /cluster: mixed
  - override /scheduler: freeze_thaw

hydra:
  sweeper:
    metric: val_loss
    score: best
    n_trials: 24
    params:
      model: mlp,cnn
      optimizer.lr: tag(log,interval(1e-4,1e-1))
      optimizer.weight_decay: tag(log,interval(1e-6,1e-2))
