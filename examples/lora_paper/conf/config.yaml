defaults:
  - method: lora
  - override hydra/sweeper: hetero
  - _self_

model:
  name: sentence-transformers/all-MiniLM-L6-v2
  layers: 1
  dropout: 0.1

data:
  rows: 80  # at most, of each topic in each part
  test: held_out  # or other_modules

args:
  output_dir: ${hetero:folder}/trainer
  seed: ${hetero:seed}
  learning_rate: ${method.learning_rate}
  weight_decay: 0.01
  num_train_epochs: 6
  per_device_train_batch_size: 16
  per_device_eval_batch_size: 64
  eval_strategy: epoch
  save_strategy: "no"
  report_to: none
  disable_tqdm: true

hydra:
  sweeper:
    for_each: [method]
    metric: eval_loss
    score: best
    scheduler: freeze_thaw
    prior: none  # so that no method gains by a good default
    n_trials: 8
    repeats: 5
    repeat_top: 1
    params:
      method: head,lora,full
      method.learning_rate:
        - {sweep: "tag(log,interval(3e-4,3e-2))", when: {method: lora}}
        - {sweep: "tag(log,interval(3e-5,3e-3))", when: {method: full}}
      method.lora.r: {sweep: "2,8,32", when: {method: lora}}
