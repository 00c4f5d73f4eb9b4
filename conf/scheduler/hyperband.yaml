# Rounds of successive halving. A trial is paused at each milestone until its round is complete.
name: hyperband
max_t: ${trainer.epochs}
reduction_factor: 3
