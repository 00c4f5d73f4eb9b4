defaults:
  - override hydra/sweeper: hetero
  - _self_

lr: 0.01
dropout: 0.1
batch_size: 16
epochs: 6

hydra:
  sweeper:
    metric: val_loss
