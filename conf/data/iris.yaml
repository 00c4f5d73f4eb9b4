# 150 flowers of 3 species, with 4 measurements each.
# From R. A. Fisher, as scikit-learn ships it.
_target_: hetero.training.data.load_bundled
name: iris
validation_fraction: 0.2
test_fraction: 0.2
split_seed: 0  # not the trial's seed, so that all trials are scored on the same samples
