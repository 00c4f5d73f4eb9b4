defaults:
  - override hydra/sweeper: hetero
  - _self_

lr: 0.1
epochs: 4

hydra:
  sweeper:
    metric: loss
    preload: []  # the script imports torch for itself
    resources:
      runner: process
