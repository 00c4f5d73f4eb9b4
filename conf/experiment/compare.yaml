# @package _global_
# Three methods on three data sets. Each pair is tuned alone on the validation set, with the same
# budget. Its winner then runs on fresh seeds, and each run tests its best epoch.
defaults:
  - override /scheduler: asha
  - override /sampler: random

data:
  test_fraction: 0.2

hydra:
  sweeper:
    study_name: Methods against data sets
    for_each: [data, model]
    # Not the accuracy: on a few dozen validation samples, most points would tie.
    metric: val_loss
    direction: minimize
    score: best  # a trial is scored, and tested, at its best epoch
    n_trials: 12
    repeats: 5
    repeat_top: 1
    preload: [auto, sklearn.datasets]
    params:
      data: digits,wine,breast_cancer
      model: linear,mlp,cnn
      optimizer.lr:
        - {sweep: "tag(log,interval(3e-3,3e-1))", when: {model: linear}}
        - {sweep: "tag(log,interval(3e-4,3e-2))", when: {model: mlp}}
        # Also for: hetero resume DIR --extend model=linear,mlp,cnn,resnet
        - {sweep: "tag(log,interval(5e-4,2e-2))", when: {model: [cnn, resnet]}}
      optimizer.weight_decay: tag(log,interval(1e-6,1e-2))
