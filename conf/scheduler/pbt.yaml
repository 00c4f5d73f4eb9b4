# Population-based training: every few steps, a bad trial takes over a good one's checkpoint, with
# its values changed. n_trials is the population.
name: pbt
max_t: ${trainer.epochs}
perturbation_interval: 3
mutate: null  # the swept keys that may change; null: every interval()
