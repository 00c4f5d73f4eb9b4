# Two trials share each card.
accelerator_type: A
gpu: 0.5
cpu: 1
