"""How numbers, names and trials are written, the same in every view."""
