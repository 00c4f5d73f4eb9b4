"""A search that proposes points, and pauses and recalls trials, by one model of their curves."""
