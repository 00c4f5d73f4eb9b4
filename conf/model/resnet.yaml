_target_: hetero.training.models.ResNet
blocks: 2     # residual blocks, of two layers each
channels: 16  # for images: filters in each convolution
hidden: 64    # for vectors: units in each layer
dropout: 0.0
