# Two machines, started as Ray nodes on this one. Their GPUs are declared: placement is real, and
# the arithmetic runs on the CPU. That makes two slots in B, four in A, and two on spare cores.
defaults:
  - group@groups.B: B
  - group@groups.A: A
  - group@groups.cpu: cpu
  - _self_

address: null
busy_cards: last
other_sweeps: share
emulate:
  - {cpu: 5, gpus: [A, A], card_memory: 12GiB}
  - {cpu: 3, gpus: [B, B], card_memory: 4GiB}
