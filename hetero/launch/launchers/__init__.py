"""hetero as a Hydra launcher, and the keys of other launchers that a sweep reads."""
