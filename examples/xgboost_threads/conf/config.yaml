defaults:
  - override hydra/sweeper: hetero
  - _self_

model:
  n_estimators: 50
  max_depth: 3
  n_jobs: ${hetero:cpus}

cores: 1

hydra:
  sweeper:
    direction: maximize
    preload: [xgboost, sklearn.datasets, sklearn.model_selection]
    resources:
      cpu: ${cores}
    params:
      model.max_depth: 2,4
      cores: 1,2
