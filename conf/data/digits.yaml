# 1,797 handwritten digits of 8x8 pixels.
# From E. Alpaydin (UCI Machine Learning Repository, 1998), as scikit-learn ships it.
_target_: hetero.training.data.load_digits
validation_fraction: 0.2
split_seed: 0  # not the trial's seed, so that all trials are scored on the same samples
test_fraction: 0  # above 0, a test set is held out too
