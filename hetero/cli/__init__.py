"""The `hetero` command. Each subcommand imports its own code, so that `--help` is quick."""

import argparse
import shlex
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from hetero.cli import plot, table
from hetero.errors import UsageError, exit_on_usage_error

Arguments = argparse.Namespace
_WORDS: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}


def main(argv: Sequence[str] | None = None) -> None:
    parser = _parser()
    arguments, rest = parser.parse_known_args(argv)
    # argparse leaves over the overrides that follow a flag.
    if rest and (not hasattr(arguments, "overrides") or any(a.startswith("-") for a in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        arguments.overrides += rest
    with exit_on_usage_error():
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
    option("--extend", action="store_true", help="let the overrides add values, points or seeds")
    option("--rerun", **_WORDS, metavar="KEY=VALUE", help="run these trials again, on today's code")
    option("--detach", action="store_true", help="go on in the background, also after a logout")

    option = on_folder("stop", _stop, "stop a running sweep as Ctrl-C does, or cancel one trial")
    option("--trial", type=_whole, metavar="N", help="cancel it; the sweep goes on")

    option = on_folder("logs", _logs, "print a trial's output")
    option("trial", type=_whole, metavar="TRIAL", help="its number")
    option("-f", "--follow", action="store_true", help="go on printing until the trial ends")
    option("--rank", type=_whole, default=0, metavar="N", help="of this worker; by default 0")

    option = on_folder("continue", _continue, "train the winner on, in a new folder")
    option("overrides", nargs="*", metavar="TRIAL", help="by default the winner; then overrides")
    option("--to", type=Path, metavar="DIR", help="the new folder; by default beside the sweep's")

    option = on_folder("status", _status, "show how far a sweep is, or list a folder's sweeps")
    option("--watch", action="store_true", help="follow it until it ends")

    option = _command(commands, "ui", _ui, "watch and steer sweeps in a browser").add_argument
    option("path", type=Path, metavar="PATH", help="a sweep, or a folder of sweeps")
    option("--port", type=int, metavar="N", help="by default 8420, or else a free one")

    on_folder("report", _report, "write a sweep's report.html")

    table.add_options(_command(commands, "table", table.run, "print means and deviations by keys"))
    plot.add_options(_command(commands, "plot", plot.run, "draw a figure for a paper"))

    option = on_folder("reproduce", _reproduce, "rerun a trial from the record, and compare")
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

    option = _command(commands, "doctor", _doctor, "check that trials work here").add_argument
    option(
        "--json", action="store_true", help="print the checks and the versions, for a bug report"
    )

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

    option = _command(
        commands, "drain", _node_drain, "give this machine or a card back"
    ).add_argument
    option("--card", **_WORDS, metavar="N", help="as nvidia-smi numbers it; by default the machine")
    option("--for", dest="how_long", metavar="TIME", help="such as 4h; by default until undrain")

    option = _command(commands, "undrain", _node_undrain, "use what was drained again").add_argument
    option("--card", **_WORDS, metavar="N", help="by default all that is drained")

    _command(commands, "stop", _node_stop, "end what start began on this machine")


def _command(commands: Any, name: str, run: Callable[[Arguments], None], text: str) -> Any:
    command = commands.add_parser(name, help=text, description=text)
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


def _init(arguments: Arguments) -> None:
    package = Path(__file__).parent.parent
    folder = arguments.folder
    # A wheel has the files inside the package; a checkout has them at its top.
    starter = package / "starter" if (package / "starter").is_dir() else package.parent
    taken = [name for name in ("train.py", "conf") if (folder / name).exists()]
    if taken:
        raise UsageError(f"{folder} already has {' and '.join(taken)}. Nothing was written.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(starter / "train.py", folder / "train.py")
        shutil.copytree(starter / "conf", folder / "conf", copy_function=shutil.copyfile)
    except OSError as error:
        raise UsageError(f"{folder} can't be written: {error}.") from None
    print(f"Wrote train.py and conf/. Next:\n  cd {shlex.quote(str(folder))}")
    print("  python train.py -m experiment=demo")


def _resume(arguments: Arguments) -> None:
    from hetero.cli.detach import detach

    # Before the imports, since some libraries start threads, which a fork would lose.
    on_launched = detach(arguments.folder) if arguments.detach else lambda: None

    from hetero.launch.preparation import Changes
    from hetero.launch.resume import resume

    settings = [word for word in arguments.rerun if word.lstrip("+").startswith("hydra.")]
    rerun = [word for word in arguments.rerun if word not in settings]
    if settings and not rerun:
        raise UsageError("--rerun needs a swept key with its values, such as model=mlp.")
    changes = Changes(arguments.retry_failed, arguments.extend, rerun)
    resume(arguments.folder, [*arguments.overrides, *settings], changes, on_launched)


def _stop(arguments: Arguments) -> None:
    from hetero.cli.stop import stop

    if status := stop(arguments.folder, arguments.trial):
        raise SystemExit(status)


def _logs(arguments: Arguments) -> None:
    from hetero.views.terminal.logs import show_log

    show_log(arguments.folder, arguments.trial, arguments.rank, arguments.follow)


def _continue(arguments: Arguments) -> None:
    from hetero.launch.growth.continuing import continue_trial

    continue_trial(arguments.folder, *_trial_and_overrides(arguments.overrides), arguments.to)


def _trial_and_overrides(words: list[str]) -> tuple[str | None, list[str]]:
    is_trial = words and "=" not in words[0] and not words[0].startswith("~")
    return (words[0], words[1:]) if is_trial else (None, words)


def _status(arguments: Arguments) -> None:
    from hetero.views.terminal.status import show_status

    show_status(arguments.folder, arguments.watch)


def _ui(arguments: Arguments) -> None:
    from hetero.views.ui import serve

    serve(arguments.path, arguments.port)


def _report(arguments: Arguments) -> None:
    from hetero.views.report import write_report

    print(write_report(arguments.folder))


def _reproduce(arguments: Arguments) -> None:
    from hetero.launch.reproduce import ReproduceOptions, reproduce

    trial, overrides = _trial_and_overrides(arguments.overrides)
    options = ReproduceOptions(
        trial, arguments.to, arguments.tolerance, arguments.ignore, overrides
    )
    if arguments.here:
        from hetero.launch.reproduce.here import reproduce_here

        reproduce_here(arguments.folder, options, arguments.code)
    elif arguments.code:
        raise UsageError("--code goes with --here. Without that, the sweep's own copy always runs.")
    else:
        reproduce(arguments.folder, options)


def _node_start(arguments: Arguments) -> None:
    from hetero.cli.node import start

    start(arguments.address, arguments.ip, arguments.port, arguments.cpu, arguments.block)


def _node_status(arguments: Arguments) -> None:
    from hetero.cli.node_status import show_nodes

    show_nodes(arguments.address, arguments.yaml)


def _node_drain(arguments: Arguments) -> None:
    from hetero.cli.drain import drain

    drain(arguments.card, arguments.how_long)


def _node_undrain(arguments: Arguments) -> None:
    from hetero.cli.drain import undrain

    undrain(arguments.card)


def _doctor(arguments: Arguments) -> None:
    from hetero.doctor.command import run

    run(arguments.json)


def _node_stop(arguments: Arguments) -> None:
    from hetero.cli.node import stop

    stop()
