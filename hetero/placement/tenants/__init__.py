"""How sweeps that know nothing else of each other share one machine's cards and cores."""
