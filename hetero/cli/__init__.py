"""The `hetero` command. Each subcommand imports its own code, so that `--help` is quick."""

import argparse
import shlex
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from hetero.errors import Refusal, exit_on_refusal

Arguments = argparse.Namespace


def main(argv: Sequence[str] | None = None) -> None:
    parser = _parser()
    arguments, rest = parser.parse_known_args(argv)
    # argparse leaves over the overrides that follow a flag.
    if rest and (not hasattr(arguments, "overrides") or any(a.startswith("-") for a in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        arguments.overrides += rest
    with exit_on_refusal():
        arguments.run(arguments)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="hetero", description="Hydra sweeps over mixed devices.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def on_folder(name: str, run: Callable[[Arguments], None], text: str) -> Callable[..., Any]:
        option = _command(commands, name, run, text).add_argument
        option("folder", type=Path, metavar="DIR")
        return option

    on_folder("init", _init, "write train.py and conf/ into a folder")

    option = on_folder("resume", _resume, "carry on a sweep that was stopped")
    option("overrides", nargs="*", metavar="OVERRIDE", help="such as hydra.sweeper.n_trials=50")
    option("--retry-failed", action="store_true", help="rerun failed trials, on the current code")

    option = on_folder("status", _status, "show how far a sweep is")
    option("--watch", action="store_true", help="follow it until it ends")

    on_folder("report", _report, "write a sweep's report.html")

    option = on_folder("table", _table, "print means and standard deviations by swept keys")
    for axis in ("--rows", "--columns"):
        option(axis, nargs="+", action="extend", default=[], metavar="KEY", help="swept keys")
    option("--metric", help="a reported metric; by default the objective")
    option("--format", choices=("markdown", "csv", "latex"), default="markdown", type=str.lower)

    option = on_folder("reproduce", _reproduce, "rerun a trial from the record, and compare")
    option("overrides", nargs="*", metavar="TRIAL", help="by default the winner; then overrides")
    option("--to", type=Path, metavar="DIR", help="the new folder; by default beside the sweep's")
    option("--tolerance", type=float, default=0.0, help="the relative difference that still agrees")
    option("--ignore", action="append", default=[], metavar="METRIC", help="don't compare it")

    node = commands.add_parser("node", help="make this machine part of a cluster")
    _node_commands(node.add_subparsers(required=True, metavar="COMMAND"))
    return parser


def _node_commands(commands: Any) -> None:
    start = _command(commands, "start", _node_start, "start a cluster, or join one")
    role = start.add_mutually_exclusive_group(required=True)
    role.add_argument("--head", action="store_true", help="start a new cluster")
    role.add_argument("--address", metavar="HOST:PORT", help="join the cluster of this head")
    start.add_argument("--port", type=_positive, default=6379, help="the head's port (6379)")
    start.add_argument("--ip", help="this machine's address, if it has several")
    start.add_argument("--cpu", type=_positive, metavar="N", help="the cores to offer (all)")
    start.add_argument("--block", action="store_true", help="stay in the foreground")

    option = _command(commands, "status", _node_status, "list the cluster's nodes").add_argument
    option("--yaml", action="store_true", help="print a file for conf/cluster/")
    option("--address", metavar="HOST:PORT", help="or auto, for a cluster started another way")

    _command(commands, "stop", _node_stop, "end what start began on this machine")


def _command(commands: Any, name: str, run: Callable[[Arguments], None], text: str) -> Any:
    command = commands.add_parser(name, help=text, description=text)
    command.set_defaults(run=run)
    return command


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def _init(arguments: Arguments) -> None:
    package, folder = Path(__file__).parent.parent, arguments.folder
    # A wheel has the files inside the package; a checkout has them at its top.
    starter = package / "starter" if (package / "starter").is_dir() else package.parent
    taken = [name for name in ("train.py", "conf") if (folder / name).exists()]
    if taken:
        raise Refusal(f"{folder} already has {' and '.join(taken)}. Nothing was written.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(starter / "train.py", folder / "train.py")
        shutil.copytree(starter / "conf", folder / "conf", copy_function=shutil.copyfile)
    except OSError as error:
        raise Refusal(f"{folder} can't be written: {error}.") from None
    print(f"Wrote train.py and conf/. Next:\n  cd {shlex.quote(str(folder))}")
    print("  python train.py -m experiment=demo")


def _resume(arguments: Arguments) -> None:
    from hetero.driver.resume import resume

    resume(arguments.folder, arguments.overrides, arguments.retry_failed)


def _status(arguments: Arguments) -> None:
    from hetero.views.status import show_status

    show_status(arguments.folder, arguments.watch)


def _report(arguments: Arguments) -> None:
    from hetero.views.report import write_report

    print(write_report(arguments.folder))


def _table(arguments: Arguments) -> None:
    from hetero.views.table import make_table

    rows, columns = (
        [key for keys in given for key in keys.split(",")]
        for given in (arguments.rows, arguments.columns)
    )
    print(make_table(arguments.folder, rows, columns, arguments.metric, arguments.format).rstrip())


def _reproduce(arguments: Arguments) -> None:
    from hetero.driver.reproduce import ReproduceOptions, reproduce

    overrides = arguments.overrides
    trial = overrides.pop(0) if overrides and "=" not in overrides[0] else None
    options = ReproduceOptions(
        trial, arguments.to, arguments.tolerance, arguments.ignore, overrides
    )
    reproduce(arguments.folder, options)


def _node_start(arguments: Arguments) -> None:
    from hetero.cli.node import start

    start(arguments.address, arguments.ip, arguments.port, arguments.cpu, arguments.block)


def _node_status(arguments: Arguments) -> None:
    from hetero.cli.node_status import show_nodes

    show_nodes(arguments.address, arguments.yaml)


def _node_stop(arguments: Arguments) -> None:
    from hetero.cli.node import stop

    stop()
