# A trial has a card to itself.
accelerator_type: B
gpu: 1
cpu: 1
