# What one trial needs. A model's or an experiment's file can set these too, and they can be swept.
workers: 1         # ranks; more than one trains with DDP
max_workers: null  # the most ranks that it may grow to, as cards free up
cpu: null          # cores for each worker; null: the group's
max_cpu: null      # the most cores for each worker that it may grow to
gpu_memory: null   # for each worker, such as 4GiB or auto; sets its share of a card, in place of the group's
groups: null       # the groups that it may run in, such as [B]; null: all
