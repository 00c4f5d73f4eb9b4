# 569 breast masses, malignant or benign, with 30 measurements each.
# From W. H. Wolberg, W. N. Street and O. L. Mangasarian (UCI, 1995), as scikit-learn ships it.
_target_: hetero.training.data.load_bundled
name: breast_cancer
validation_fraction: 0.2
test_fraction: 0.2
split_seed: 0  # not the trial's seed, so that all trials are scored on the same samples
