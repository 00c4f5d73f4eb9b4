"""Runs the benchmarks that are named, or all: python -m benchmarks [NAME ...] [--data PATH]"""

import argparse
import importlib
import os
import platform

from benchmarks.search import add_arguments

NAMES = (
    *("first_trial", "pull_queue", "trial_cost", "hydra_peers", "ddp", "per_sample"),
    *("callbacks", "slurm", "page", "reviewers", "shared_files", "neighbours"),
    *("replay", "live_replay", "sharing", "scale", "searches", "driver_cost", "chaos", "seeds"),
)
SEARCHES = ("search", "search.plateaus", "search.families")
SEARCHES += ("search.smooth", "search.latency", "search.live")

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES + SEARCHES))
parser.add_argument("--data", help="the tables' folder: for search, or as HETERO_REPLAY_DATA")
add_arguments(parser)
arguments = parser.parse_args()
if arguments.seeds is not None and arguments.seeds < 1:
    parser.error("--seeds must be 1 or more")
if arguments.data:
    os.environ["HETERO_REPLAY_DATA"] = arguments.data

print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
for name in arguments.names or NAMES + SEARCHES:
    print(f"\n{name}", flush=True)
    importlib.import_module(f"benchmarks.{name}").main(*[arguments] * (name in SEARCHES))
