defaults:
  - optimizer: sgd
  - override hydra/sweeper: hetero
  - _self_

hydra:
  sweeper:
    sampler: tpe
    n_trials: 30
    preload: []
    params:
      optimizer: sgd,adagrad
      optimizer.lr: tag(log,interval(1e-3,1e-1))
      optimizer.momentum: {sweep: "interval(0.5,0.99)", when: {optimizer: sgd}}
