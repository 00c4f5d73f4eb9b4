"""Which trial goes where. Pure Python: nothing here imports Ray or Hydra."""
