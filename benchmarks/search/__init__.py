"""How soon each method reaches one of a table's best rows, on simulated cards.

python -m benchmarks search --data DIR [--seeds N] [--json FILE] [--plot FILE]
    [--peers [--syne-seeds N]] [--swaps]
"""

import argparse
import json
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seeds", type=int, help="for search and search.*: how many")
    parser.add_argument("--only", nargs="+", help="these tables or families; a name may have a *")
    parser.add_argument("--log", type=Path, help="a file of single runs, which aren't run again")
    parser.add_argument("--report", action="store_true", help="run nothing; report all of --log")
    parser.add_argument("--jobs", type=int, help="runs at once; by default, one for each core")
    parser.add_argument("--json", type=Path, help="for search: the file for each run's times")
    parser.add_argument("--plot", type=Path, help="for search: the file for its figure")
    parser.add_argument("--peers", action="store_true", help="for search: Optuna and Syne Tune too")
    parser.add_argument("--syne-seeds", type=int, help="fewer for Syne Tune, whose runs are slow")
    parser.add_argument("--swaps", action="store_true", help="for search: also without swaps")


def main(arguments: argparse.Namespace) -> None:
    from benchmarks.search import replay, results
    from benchmarks.search.tables import read_tables

    if not arguments.data:
        print("  It needs tables of learning curves: give their folder as --data.")
        return
    tables = read_tables(Path(arguments.data).expanduser())
    seeds = range(arguments.seeds or 20)
    methods = list(replay.METHODS)
    if arguments.peers:
        methods += replay.PEERS
    if arguments.swaps:
        methods.append(replay.NO_SWAPS)
    times: results.Times = {table.name: {} for table in tables}
    with ProcessPoolExecutor() as pool:
        for method in methods:
            own = seeds[: arguments.syne_seeds] if method == "syne_tune_cqr" else seeds
            begun = {t.name: pool.map(partial(replay.run, t, method), own) for t in tables}
            for name, pending in begun.items():
                runs = list(pending)
                times[name][method] = {mark: [run[mark] for run in runs] for mark in replay.SHARES}
            print(f"  {method} is done, with {len(own)} seeds", flush=True)
            if arguments.json:
                arguments.json.write_text(json.dumps(times))
    results.show(times)
    if arguments.plot:
        results.plot(times, arguments.plot)
