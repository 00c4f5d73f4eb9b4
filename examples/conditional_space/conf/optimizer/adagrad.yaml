name: adagrad
lr: 0.1
