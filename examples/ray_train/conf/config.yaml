defaults:
  - override hydra/sweeper: hetero
  - _self_

lr: 0.1
epochs: 9

hydra:
  sweeper:
    metric: loss
    scheduler: {name: asha, max_t: "${epochs}"}
    resources:
      workers: 2
      runner: ray_train
    params:
      lr: 0.1,0.001
