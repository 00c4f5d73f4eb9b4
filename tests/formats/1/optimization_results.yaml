name: hetero
best_params:
  x: 2
best_value: 0.6666666666666666
best_trial: 0
note: 'The GPUs were declared, not real: the arithmetic ran on the CPU.'
