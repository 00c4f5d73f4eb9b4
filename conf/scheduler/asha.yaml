# At steps 3, 9, 27, ... a trial goes on only if it is in the best third of those that got there.
name: asha
max_t: ${trainer.epochs}
grace_period: 3
reduction_factor: 3
