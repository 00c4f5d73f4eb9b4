learning_rate: 3e-3
lora:
  _target_: peft.LoraConfig
  task_type: SEQ_CLS
  r: 8
  lora_alpha: 16
  target_modules: all-linear
