"""What runs next, and which trials go on: samplers, schedulers and repeats."""
