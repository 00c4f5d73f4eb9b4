"""The options of `hetero table`."""

import argparse
from pathlib import Path

from hetero.errors import UsageError


def add_options(parser: argparse.ArgumentParser) -> None:
    option = parser.add_argument
    option("folders", nargs="*", type=Path, metavar="DIR", help="one or more sweeps")
    for axis in ("--rows", "--columns"):
        option(axis, nargs="+", action="extend", default=[], metavar="KEY", help="swept keys")
    option("--metric", nargs="+", action="append", default=[], help="by default the objective")
    option("--format", choices=("markdown", "csv", "latex"), default="markdown", type=str.lower)
    option(
        "--select",
        choices=("auto", "best", "mean"),
        default="auto",
        help="a cell's best point, or all its runs; auto is best under for_each or repeat_top",
    )
    option(
        "--bold",
        nargs="*",
        choices=("max", "min", "row", "column"),
        help="the best mean of each column; the words say otherwise",
    )
    option("--percent", nargs="*", metavar="METRIC", help="show fractions as percentages")
    option("--label", nargs="+", action="extend", default=[], metavar="OLD=NEW", help="rename")


def run(arguments: argparse.Namespace) -> None:
    from hetero.views.table import Style, make_table

    # In `--metric loss DIR`, argparse takes the folder for a second metric.
    folders = arguments.folders or [Path(words.pop()) for words in arguments.metric if words[1:]]
    if not folders:
        raise UsageError("hetero table needs a sweep's folder. Put it before the options.")
    rows, columns = (
        [key for keys in given for key in keys.split(",")]
        for given in (arguments.rows, arguments.columns)
    )
    metrics = [name for words in arguments.metric for name in words]
    style = Style(arguments.bold, arguments.percent, arguments.label)
    table = make_table(folders, rows, columns, metrics, arguments.format, arguments.select, style)
    print(table.rstrip())
