defaults:
  - _self_
  - model: mlp
  - data: digits
  - optimizer: adam

seed: ${hetero:seed}

trainer:
  epochs: 27
  batch_size: 64

hydra:
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}
  sweep:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}
