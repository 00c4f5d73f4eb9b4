defaults:
  - override hydra/sweeper: hetero
  - _self_

x: 0

hydra:
  sweeper:
    metric: loss
    scheduler: {name: asha, max_t: 3}
    preload: []
    cluster:
      emulate: [{cpu: 1, gpus: [A]}]
    params:
      x: 2,9,5,1,0.5
