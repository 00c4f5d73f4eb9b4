_target_: torch.optim.Adam
lr: 0.003
weight_decay: 0.0
