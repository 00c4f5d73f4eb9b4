# A whole card of any model.
gpu: 1
cpu: 2
