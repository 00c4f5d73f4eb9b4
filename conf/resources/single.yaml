# What one trial needs. A model's or an experiment's file can set these too, and they can be swept.
workers: 1    # ranks; more than one trains with DDP
cpu: null     # cores for each worker; null: the group's
groups: null  # the groups that it may run in, such as [B]; null: all
