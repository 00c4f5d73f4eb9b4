"""The `hetero` command."""

import argparse
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from hetero.errors import Refusal, exit_on_refusal


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="hetero", description="Hydra sweeps over mixed devices.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    init = commands.add_parser("init", help="write train.py and conf/ into a folder")
    init.add_argument("folder", type=Path, metavar="DIR")
    init.set_defaults(run=_init)

    resume = commands.add_parser("resume", help="carry on a sweep that was stopped")
    resume.add_argument("folder", type=Path, metavar="DIR")
    resume.add_argument(
        "overrides", nargs="*", metavar="OVERRIDE", help="such as hydra.sweeper.n_trials=50"
    )
    resume.add_argument(
        "--retry-failed", action="store_true", help="also rerun failed trials, on the current code"
    )
    resume.set_defaults(run=_resume)

    arguments, rest = parser.parse_known_args(argv)
    # argparse leaves over the overrides that follow a flag.
    if rest and (not hasattr(arguments, "overrides") or any(a.startswith("-") for a in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        arguments.overrides += rest
    with exit_on_refusal():
        arguments.run(arguments)


def _resume(arguments: argparse.Namespace) -> None:
    from hetero.driver.resume import resume

    resume(arguments.folder, arguments.overrides, arguments.retry_failed)


def _init(arguments: argparse.Namespace) -> None:
    package, folder = Path(__file__).parent, arguments.folder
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
