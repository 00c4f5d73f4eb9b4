"""How a sweep goes beyond its first launch: `--extend`, `--rerun` and `hetero continue`."""
