"""Gets nodes as SLURM jobs. Slurm only provides them; Ray still does the distributing."""
