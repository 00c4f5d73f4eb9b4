# @package _global_
# A small study on this machine: a pruned search, then its best points again on fresh seeds.
defaults:
  - override /scheduler: asha
  - override /sampler: grid

hydra:
  sweeper:
    study_name: Digits, an MLP against a CNN
    metric: val_accuracy
    direction: maximize
    repeats: 5
    repeat_top: 3
    params:
      model: mlp,cnn
      optimizer.lr: 0.03,0.01,0.003
      optimizer.weight_decay: 0,0.001
