"""The subcommands and options of `hetero`."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hetero.cli import commands
from hetero.cli.commands import Arguments

# For an option that takes several words, and may be repeated.
_WORDS: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
_FORMAT: dict[str, Any] = {
    "choices": ("markdown", "csv", "latex"),
    "default": "markdown",
    "type": str.lower,
}


def build_parser() -> argparse.ArgumentParser:
    """Each subcommand sets `run` to its function in `commands`."""
    parser = argparse.ArgumentParser(prog="hetero", description="Hydra sweeps over mixed devices.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def on_folder(name: str, run: Callable[[Arguments], None], text: str) -> Callable[..., Any]:
        option = _command(subparsers, name, run, text).add_argument
        option("folder", type=Path, metavar="DIR")
        return option

    on_folder("init", commands.run_init, "write train.py and conf/ into a folder")

    option = on_folder("resume", commands.run_resume, "carry on a sweep that was stopped")
    option("overrides", nargs="*", metavar="OVERRIDE", help="such as hydra.sweeper.n_trials=50")
    option("--retry-failed", action="store_true", help="rerun failed trials, on the current code")
    option("--extend", action="store_true", help="let the overrides add values, points or seeds")
    option("--rerun", **_WORDS, metavar="KEY=VALUE", help="run these trials again, on today's code")
    option("--finish", **_WORDS, metavar="TRIAL", help="train these pruned trials to their end")
    option("--detach", action="store_true", help="go on in the background, also after a logout")

    option = on_folder(
        "stop", commands.run_stop, "stop a running sweep as Ctrl-C does, or cancel one trial"
    )
    option("--trial", type=_whole, metavar="N", help="cancel it; the sweep goes on")

    option = on_folder("steer", commands.run_steer, "change a sweep while it runs")
    option(
        "overrides",
        nargs="*",
        metavar="OVERRIDE",
        help="of hydra.sweeper's n_trials, n_jobs, time_budget, enqueue or where",
    )
    option("--finish", **_WORDS, metavar="TRIAL", help="train these trials to their end")

    option = on_folder("logs", commands.run_logs, "print a trial's output")
    option("trial", type=_whole, metavar="TRIAL", help="its number")
    option("-f", "--follow", action="store_true", help="go on printing until the trial ends")
    option("--rank", type=_whole, default=0, metavar="N", help="of this worker; by default 0")

    option = on_folder("continue", commands.run_continue, "train the winner on, in a new folder")
    option("overrides", nargs="*", metavar="TRIAL", help="by default the winner; then overrides")
    option("--to", type=Path, metavar="DIR", help="the new folder; by default beside the sweep's")

    option = on_folder("vary", commands.run_vary, "run the winners with something changed")
    option("overrides", nargs="*", metavar="OVERRIDE", help="such as model.dropout=0,0.1")
    option("--each", action="store_true", help="one override at a time, as for an ablation")
    option(
        "--from-checkpoint", action="store_true", help="train nothing: test the winners' weights"
    )
    option("--only", action="append", default=[], metavar="KEY=VALUE", help="of these searches")
    option("--to", type=Path, metavar="DIR", help="the new folder; by default beside the sweep's")

    status = _command(
        subparsers,
        "status",
        commands.run_status,
        "show how far a sweep is, or list a folder's sweeps",
    )
    status.add_argument("folder", type=Path, metavar="PATH", help="a sweep, or a folder of sweeps")
    option = status.add_mutually_exclusive_group().add_argument
    option("--watch", action="store_true", help="follow it until it ends")
    option("--json", action="store_true", help="print it for a script")

    option = on_folder("best", commands.run_best, "print the winners, with their checkpoints")
    option("--json", action="store_true", help="print them for a script")

    option = _command(
        subparsers, "clean", commands.run_clean, "delete the checkpoints that aren't a winner's"
    ).add_argument
    option("path", type=Path, metavar="PATH", help="a sweep, or a folder of sweeps")
    option("-y", "--yes", action="store_true", help="don't ask")

    option = _command(
        subparsers, "ui", commands.run_ui, "watch and steer sweeps in a browser"
    ).add_argument
    option("path", type=Path, metavar="PATH", help="a sweep, or a folder of sweeps")
    option("--port", type=int, metavar="N", help="by default 8420, or else a free one")

    on_folder("report", commands.run_report, "write a sweep's report.html")

    _table_options(
        _command(subparsers, "table", commands.run_table, "print means and deviations by keys")
    )
    option = _command(
        subparsers, "appendix", commands.run_appendix, "print the ranges, budgets and hardware"
    ).add_argument
    option("folders", nargs="+", type=Path, metavar="DIR", help="one or more sweeps")
    option("--format", **_FORMAT)
    _plot_options(_command(subparsers, "plot", commands.run_plot, "draw a figure for a paper"))

    option = on_folder(
        "reproduce", commands.run_reproduce, "rerun a trial from the record, and compare"
    )
    option("overrides", nargs="*", metavar="TRIAL", help="by default the winner; then overrides")
    option("--to", type=Path, metavar="DIR", help="the new folder; by default beside the sweep's")
    option("--tolerance", type=float, default=0.0, help="the relative difference that still agrees")
    option("--ignore", action="append", default=[], metavar="METRIC", help="don't compare it")
    option("--here", action="store_true", help="in this process, so that breakpoint() works")
    option(
        "--code",
        choices=("recorded", "today"),
        help="with --here; by default recorded, unless a file has gained a breakpoint",
    )

    option = _command(
        subparsers, "doctor", commands.run_doctor, "check that trials work here"
    ).add_argument
    option(
        "--json", action="store_true", help="print the checks and the versions, for a bug report"
    )

    node = subparsers.add_parser("node", help="make this machine part of a cluster")
    _node_commands(node.add_subparsers(required=True, metavar="COMMAND"))
    return parser


def _table_options(parser: argparse.ArgumentParser) -> None:
    option = parser.add_argument
    option("folders", nargs="*", type=Path, metavar="DIR", help="one or more sweeps")
    for axis in ("--rows", "--columns"):
        option(axis, **_WORDS, metavar="KEY", help="swept keys")
    option("--metric", nargs="+", action="append", default=[], help="by default the objective")
    option("--format", **_FORMAT)
    option("--against", metavar="KEY=VALUE", help="test each cell against that row or column")
    option(
        "--select",
        choices=("auto", "best", "mean"),
        default="auto",
        help="a cell's best point, or all its runs; auto is best wherever the sweep has tuned",
    )
    option(
        "--bold",
        nargs="*",
        choices=("max", "min", "row", "column"),
        help="the best mean of each column; the words say otherwise",
    )
    option("--percent", nargs="*", metavar="METRIC", help="show fractions as percentages")
    option("--label", **_WORDS, metavar="OLD=NEW", help="rename")


def _plot_options(parser: argparse.ArgumentParser) -> None:
    option = parser.add_argument
    option("folders", nargs="*", type=Path, metavar="DIR", help="one or more sweeps")
    option("-o", "--output", type=Path, required=True, metavar="FILE", help=".pdf, .svg or .png")
    option("--y", metavar="METRIC", help="by default the objective")
    option(
        "--x",
        default="step",
        help="step (the default), seconds or a reported metric, for curves; trials or "
        "device_time, for the best value so far; or a swept key",
    )
    option("--color", "--colour", **_WORDS, metavar="KEY", help="a colour for each value")
    option("--facet", **_WORDS, metavar="KEY", help="a panel for each value")
    option(
        "--select",
        choices=("auto", "best", "mean"),
        default="auto",
        help="a line's best point, or all its runs; auto is best wherever the sweep has tuned",
    )
    option("--label", **_WORDS, metavar="OLD=NEW", help="rename")
    option("--size", metavar="WxH", help="in inches, such as 5.5x2; or such as 14x5cm")
    for axis in "xy":
        option(f"--log-{axis}", action="store_true", help=f"a logarithmic {axis} axis")
    option("--y-range", nargs=2, type=float, metavar=("LOW", "HIGH"), help="for all panels")


def _node_commands(subparsers: Any) -> None:
    start = _command(subparsers, "start", commands.run_node_start, "start a cluster, or join one")
    role = start.add_mutually_exclusive_group(required=True)
    role.add_argument("--head", action="store_true", help="start a new cluster")
    role.add_argument("--address", metavar="HOST:PORT", help="join the cluster of this head")
    start.add_argument("--port", type=_positive, default=6379, help="the head's port (6379)")
    start.add_argument("--ip", help="this machine's address, if it has several")
    start.add_argument("--cpu", type=_positive, metavar="N", help="the cores to offer (all)")
    start.add_argument("--block", action="store_true", help="stay in the foreground")

    option = _command(
        subparsers, "status", commands.run_node_status, "list the cluster's nodes"
    ).add_argument
    option("--yaml", action="store_true", help="print a file for conf/cluster/")
    option("--address", metavar="HOST:PORT", help="or auto, for a cluster started another way")

    option = _command(
        subparsers, "drain", commands.run_node_drain, "give this machine or a card back"
    ).add_argument
    option("--card", **_WORDS, metavar="N", help="as nvidia-smi numbers it; by default the machine")
    option("--for", dest="how_long", metavar="TIME", help="such as 4h; by default until undrain")

    option = _command(
        subparsers, "undrain", commands.run_node_undrain, "use what was drained again"
    ).add_argument
    option("--card", **_WORDS, metavar="N", help="by default all that is drained")

    _command(subparsers, "stop", commands.run_node_stop, "end what start began on this machine")


def _command(subparsers: Any, name: str, run: Callable[[Arguments], None], text: str) -> Any:
    command = subparsers.add_parser(name, help=text, description=text)
    command.set_defaults(run=run)
    return command


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def _whole(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number, such as 0 or 12")
    return int(text)
