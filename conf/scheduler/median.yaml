# A trial stops when its best value is worse than the median of the others' means at its step.
name: median
max_t: ${trainer.epochs}
grace_period: 3
min_samples_required: 3
