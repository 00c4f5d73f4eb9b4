# The progression of diabetes after a year in 442 patients, with 10 measurements each.
# From B. Efron, T. Hastie, I. Johnstone and R. Tibshirani (2004), as scikit-learn ships it.
_target_: hetero.training.data.load_bundled
name: diabetes
regression: true
validation_fraction: 0.2
test_fraction: 0.2
split_seed: 0  # not the trial's seed, so that all trials are scored on the same samples
