# Your own file, from numpy.savez(path, x=x, y=y), with x_val and y_val if you have them.
_target_: hetero.training.data.load_npz
path: ???                 # relative to where the command is typed
validation_fraction: 0.2  # held out when the file has no x_val and y_val
test_fraction: 0          # above 0: test on x_test and y_test, or else hold out this much
split_seed: 0
standardize: true         # by the training set's mean and deviation, per feature or channel
channels: auto            # where images keep their channels: auto, first or last
regression: false         # true: y is a quantity, not a class
