# Optuna's tree-structured Parzen estimator; needs the extra 'optuna'. Add any TPESampler option.
name: tpe
n_startup_trials: 10
