# One model of the learning curves proposes points, pauses trials and recalls the promising ones.
name: freeze_thaw
max_t: ${trainer.epochs}
