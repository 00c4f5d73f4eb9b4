_target_: hetero.training.data.load_digits
validation_fraction: 0.2
split_seed: 0  # not the trial's seed, so that all trials are scored on the same samples
