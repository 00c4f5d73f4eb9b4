# The baseline: only the classifier trains, and nothing is tuned.
frozen: bert
learning_rate: 3e-2
