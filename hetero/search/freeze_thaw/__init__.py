"""A search that proposes points, and pauses and resumes trials, by one model of their curves."""
