# All trains but the embeddings.
frozen: bert.embeddings
learning_rate: 3e-4
