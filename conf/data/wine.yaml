# 178 wines from 3 cultivators, with 13 measurements each.
# From M. Forina and others (UCI Machine Learning Repository), as scikit-learn ships it.
_target_: hetero.training.data.load_bundled
name: wine
validation_fraction: 0.2
test_fraction: 0.2
split_seed: 0  # not the trial's seed, so that all trials are scored on the same samples
