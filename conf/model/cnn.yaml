_target_: hetero.training.models.CNN
channels: 16  # filters in each convolution
layers: 2     # convolutions
hidden: 64    # units in the dense layer
dropout: 0.0
