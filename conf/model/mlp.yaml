_target_: hetero.training.models.MLP
hidden: 128  # units in each hidden layer
layers: 2    # hidden layers; 0 is logistic regression
dropout: 0.0
