# A new machine with one card and an old one with three, started as Ray nodes on this one. The GPUs
# are declared, and the old machine's steps are stretched to four times their length. Its trials
# sleep for most of the time, so two cores are enough for all four slots.
address: null
busy_cards: last
other_sweeps: share
emulate:
  - {cpu: 1, gpus: [New], card_memory: 24GiB}
  - {cpu: 3, gpus: [Old, Old, Old], card_memory: 8GiB, speed: 0.25}
groups:
  fast: {accelerator_type: New, gpu: 1, cpu: 1}
  slow: {accelerator_type: Old, gpu: 1, cpu: 1}
