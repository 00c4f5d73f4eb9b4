# Your own table: a header, then a row for each sample.
_target_: hetero.training.data.load_csv
path: ???            # relative to where the command is typed
target: ???          # the name of the column to predict
regression: null     # true: a quantity; false: classes; null: classes, where that is clear
validation_fraction: 0.2
test_fraction: 0.2
split_seed: 0        # not the trial's seed, so that all trials are scored on the same samples

features: null       # the columns to predict from; null: all that vary, but the target
drop: []             # columns to leave out, such as ids
categorical: []      # columns of categories that have digits in them, such as postcodes
standardize: true    # numbers, by the training set's mean and deviation
missing: [NA, N/A, n/a, "#N/A", NaN, nan, "NULL", "null", "?"]  # these count as empty cells
fill_missing: false  # true: an empty cell gets the training set's mean, or no category

separator: null      # one character, or tab; null: the header's commas, semicolons or tabs
decimal: null        # "." or ","; null: a point, unless it may as well divide thousands
encoding: utf-8
skip_rows: 0         # lines above the header
