defaults:
  - _self_
  - model: mlp
  - data: digits
  - optimizer: adam
  - resources: single
  - cluster: local
  - scheduler: fifo
  - sampler: auto
  - experiment: null
  - override hydra/sweeper: hetero  # with the keys in hydra/sweeper/from_conf/hetero.yaml

seed: ${hetero:seed}

trainer:
  epochs: 27
  batch_size: 64
  clip_per_sample: null  # the longest that one sample's gradient may be; null: no clipping

hydra:
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}
  sweep:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}
