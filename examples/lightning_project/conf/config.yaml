defaults:
  - model: mlp
  - data: digits
  - trainer: ddp
  - callbacks: default
  - override hydra/sweeper: hetero
  - _self_

seed: ${hetero:seed}
workers: 1

hydra:
  sweeper:
    metric: val_loss
    resources:
      workers: ${workers}
