name: sgd
lr: 0.01
momentum: 0.9
