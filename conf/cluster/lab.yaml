# A template for a running Ray cluster. Put your cards' names into group/A.yaml and group/B.yaml;
# a wrong name is refused with those that the cluster has. Groups are preferred in this order.
defaults:
  - group@groups.B: B
  - group@groups.A: A
  - group@groups.cpu: cpu
  - _self_

address: auto
busy_cards: last
other_sweeps: share
emulate: null
groups:
  B: {cpu: 4}
  A: {cpu: 4}
  cpu: {cpu: 2, slots: 3}
