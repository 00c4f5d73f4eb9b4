"""Runs the benchmarks that are named, or all: python -m benchmarks [NAME ...]"""

import importlib
import os
import platform
import sys

NAMES = ("pull_queue", "trial_cost", "hydra_peers", "per_sample", "scale", "chaos")

print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
for name in sys.argv[1:] or NAMES:
    print(f"\n{name}", flush=True)
    importlib.import_module(f"benchmarks.{name}").main()
