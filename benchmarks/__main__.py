"""Runs the benchmarks that are named, or all: python -m benchmarks [NAME ...] [--data PATH]"""

import argparse
import importlib
import os
import platform

NAMES = (
    *("first_trial", "pull_queue", "trial_cost", "hydra_peers", "ddp", "per_sample"),
    *("replay", "live_replay", "scale", "driver_cost", "chaos", "seeds"),
)

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
parser.add_argument("--data", help="the folder with the replay's tables, as HETERO_REPLAY_DATA")
arguments = parser.parse_args()
if arguments.data:
    os.environ["HETERO_REPLAY_DATA"] = arguments.data

print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
for name in arguments.names or NAMES:
    print(f"\n{name}", flush=True)
    importlib.import_module(f"benchmarks.{name}").main()
