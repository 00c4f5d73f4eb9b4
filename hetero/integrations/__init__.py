"""Lightning, Ray Train and per-sample gradients. Each module imports its own library."""
