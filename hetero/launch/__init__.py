"""From a command to running trials: a sweep, the launcher, `resume`, `continue` and `reproduce`.

Hydra enters at `hydra_calls`. Each of those builds a plan, and `run.run_launch` carries it out.
"""
