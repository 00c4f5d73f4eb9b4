learning_rate: 3e-3
lora:
  r: 8
  lora_alpha: 16
  target_modules: all-linear
