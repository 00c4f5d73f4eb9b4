"""How soon each method reaches one of a table's best rows, on simulated cards.

python -m benchmarks search --data DIR [--seeds N] [--json FILE] [--plot FILE]
    [--hints [--defaults FILE]] [--peers [--syne-seeds N]] [--swaps] [--asha-seeds N]
    [--methods NAME ...] [--only TABLE ...] [--log FILE [--report]] [--jobs N]
"""

import argparse
import json
from functools import partial
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seeds", type=int, help="for search and search.*: how many")
    parser.add_argument("--asha-seeds", type=int, help="more for random search with ASHA")
    parser.add_argument("--hints", action="store_true", help="for search: with hints too")
    parser.add_argument("--defaults", type=Path, help="in place of the defaults.csv beside --data")
    parser.add_argument("--methods", nargs="+", help="for search: these methods and no others")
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
    from benchmarks.search.replay import METHODS
    from benchmarks.search.results import compare, plot
    from benchmarks.search.tables import read_tables

    if not arguments.data:
        print("  It needs tables of learning curves: give their folder as --data.")
        return
    folder = Path(arguments.data).expanduser()
    beside = folder.resolve().parent / "defaults.csv"
    defaults = arguments.defaults
    hinted = [name for name, method in METHODS.items() if method.hint]
    methods = ["tune_asha", "tpe_asha", "freeze_thaw"]
    if arguments.peers:
        methods += ["optuna_hyperband", "syne_tune_cqr"]
    if arguments.swaps:
        methods.append("no_swaps")
    if arguments.hints:
        methods += hinted
    if not defaults and beside.is_file() and set(arguments.methods or methods) & set(hinted):
        defaults = beside
    sweeps = Path(f"{arguments.log}.sweeps") if arguments.log else None
    times = compare(partial(read_tables, folder, defaults, sweeps), methods, arguments)
    if arguments.json:
        arguments.json.write_text(json.dumps(times))
    if arguments.plot:
        plot(times, arguments.plot)
