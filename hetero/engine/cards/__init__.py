"""Which cards the sweep keeps off, the evidence against them, and their load."""
