_target_: src.module.Classifier
hidden: 64
lr: 0.003
