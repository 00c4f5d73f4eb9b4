defaults:
  - override hydra/sweeper: hetero
  - _self_

model:
  vocab_size: 20
  hidden_size: 16
  num_hidden_layers: 1
  num_attention_heads: 2
  intermediate_size: 16
  hidden_dropout_prob: 0.1
  attention_probs_dropout_prob: 0.1

args:
  output_dir: ${hetero:folder}/trainer
  seed: ${hetero:seed}
  learning_rate: 3e-3
  num_train_epochs: 6
  per_device_train_batch_size: 16
  eval_strategy: epoch
  save_strategy: "no"
  report_to: none
  disable_tqdm: true

hydra:
  sweeper:
    metric: eval_loss
