# This machine: one trial on each card, and more trials on the cores that are left.
defaults:
  - group@groups.gpu: gpu
  - group@groups.cpu: cpu
  - _self_

address: null
busy_cards: last
other_sweeps: share
emulate: null
