"""What each subcommand does. Each imports its own code, so that `--help` is quick."""

import argparse
import shlex
import shutil
from contextlib import nullcontext
from pathlib import Path

from hetero.errors import UsageError

Arguments = argparse.Namespace


def run_init(arguments: Arguments) -> None:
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


def run_resume(arguments: Arguments) -> None:
    from hetero.cli.detach import detach

    # Before the imports, since some libraries start threads, which a fork would lose.
    on_launched = detach(arguments.folder) if arguments.detach else lambda: None

    from hetero.launch.preparation import ResumeFlags
    from hetero.launch.resume import resume

    settings = [word for word in arguments.rerun if word.lstrip("+").startswith("hydra.")]
    rerun = [word for word in arguments.rerun if word not in settings]
    if settings and not rerun:
        raise UsageError("--rerun needs a swept key with its values, such as model=mlp.")
    finish, later = _trials_to_finish(arguments.finish)
    flags = ResumeFlags(arguments.retry_failed, arguments.extend, rerun, finish)
    resume(arguments.folder, [*arguments.overrides, *later, *settings], flags, on_launched)


def _trials_to_finish(words: list[str]) -> tuple[list[str], list[str]]:
    """The trials of `--finish`, and the overrides that were typed after them."""
    later = [word for word in words if _is_override(word)]
    finish = _listed([word for word in words if word not in later])
    if later and not finish:
        raise UsageError("--finish needs the numbers of trials, as in --finish 3 7.")
    return finish, later


def run_steer(arguments: Arguments) -> None:
    from hetero.record.requests import SteerRequest
    from hetero.text import say
    from hetero.views.steering import steer

    finish, later = _trials_to_finish(arguments.finish)
    overrides = [*arguments.overrides, *later]
    if not overrides and not finish:
        raise UsageError(
            "hetero steer needs a change, such as hydra.sweeper.n_trials=50 or --finish 3."
        )
    say("\n  ".join(steer(arguments.folder, SteerRequest(overrides, finish))))


def run_stop(arguments: Arguments) -> None:
    from hetero.cli.stop import stop

    status = stop(arguments.folder, arguments.trial)
    if status:
        raise SystemExit(status)


def run_logs(arguments: Arguments) -> None:
    from hetero.views.terminal.logs import show_log

    show_log(arguments.folder, arguments.trial, arguments.rank, arguments.follow)


def run_continue(arguments: Arguments) -> None:
    from hetero.launch.resume import continue_trial

    continue_trial(arguments.folder, *_trial_and_overrides(arguments.overrides), arguments.to)


def run_vary(arguments: Arguments) -> None:
    from hetero.launch.resume import VaryFlags, vary

    flags = VaryFlags(arguments.each, arguments.from_checkpoint, arguments.only, arguments.to)
    vary(arguments.folder, arguments.overrides, flags)


def _trial_and_overrides(words: list[str]) -> tuple[str | None, list[str]]:
    """The first word names a trial, unless it is an override."""
    if words and not _is_override(words[0]):
        return words[0], words[1:]
    return None, words


def _is_override(word: str) -> bool:
    return "=" in word or word.startswith("~")


def run_status(arguments: Arguments) -> None:
    if arguments.json:
        from hetero.views.for_scripts import print_status

        print_status(arguments.folder)
        return
    from hetero.views.terminal.status import show_status

    show_status(arguments.folder, arguments.watch)


def run_best(arguments: Arguments) -> None:
    if arguments.json:
        from hetero.views.for_scripts import print_best

        print_best(arguments.folder)
        return
    from hetero.views.terminal.best import show_best

    show_best(arguments.folder)


def run_clean(arguments: Arguments) -> None:
    from hetero.cli.clean import clean

    clean(arguments.path, arguments.yes)


def run_appendix(arguments: Arguments) -> None:
    from hetero.views.appendix import make_appendix

    print(make_appendix(arguments.folders, arguments.format).rstrip())


def run_ui(arguments: Arguments) -> None:
    from hetero.views.ui import serve

    serve(arguments.path, arguments.port)


def run_report(arguments: Arguments) -> None:
    from hetero.views.report import write_report

    print(write_report(arguments.folder))


def run_reproduce(arguments: Arguments) -> None:
    from hetero.launch.reproduce import ReproduceOptions, reproduce

    trial, overrides = _trial_and_overrides(arguments.overrides)
    options = ReproduceOptions(
        trial, arguments.to, arguments.tolerance, arguments.ignore, overrides
    )
    if arguments.here:
        from hetero.launch.reproduce_here import reproduce_here

        reproduce_here(arguments.folder, options, arguments.code)
    elif arguments.code:
        raise UsageError("--code goes with --here. Without that, the sweep's own copy always runs.")
    else:
        reproduce(arguments.folder, options)


def run_node_start(arguments: Arguments) -> None:
    from hetero.cli.node import start

    start(arguments.address, arguments.ip, arguments.port, arguments.cpu, arguments.block)


def run_node_status(arguments: Arguments) -> None:
    from hetero.cli.node import show_nodes

    show_nodes(arguments.address, arguments.yaml)


def run_node_drain(arguments: Arguments) -> None:
    from hetero.cli.node import drain

    drain(arguments.card, arguments.how_long)


def run_node_undrain(arguments: Arguments) -> None:
    from hetero.cli.node import undrain

    undrain(arguments.card)


def run_doctor(arguments: Arguments) -> None:
    from hetero.doctor.checks import show_checks

    show_checks(arguments.json)


def run_node_stop(arguments: Arguments) -> None:
    from hetero.cli.node import stop

    stop()


def run_table(arguments: Arguments) -> None:
    from hetero.views.t_tests import t_tests, t_tests_ahead

    folders = arguments.folders
    if not folders:
        # In `--metric loss DIR`, argparse takes the folder for a second metric.
        folders = [Path(words.pop()) for words in arguments.metric if len(words) > 1]
    if not folders:
        raise UsageError("hetero table needs a sweep's folder. Put it before the options.")
    rows = _listed(arguments.rows)
    columns = _listed(arguments.columns)
    metrics = [name for words in arguments.metric for name in words]
    with t_tests_ahead() if arguments.against else nullcontext(t_tests) as tests:
        from hetero.views.table import Style, make_table

        style = Style(arguments.bold, arguments.percent, arguments.label, arguments.against)
        table = make_table(
            folders, rows, columns, metrics, arguments.format, arguments.select, style, tests
        )
    print(table.rstrip())


def run_plot(arguments: Arguments) -> None:
    from hetero.text import say
    from hetero.views.plot import PlotOptions, write_plot

    if not arguments.folders:
        raise UsageError("hetero plot needs a sweep's folder. Put it before the options.")
    options = PlotOptions(
        y=arguments.y,
        x=arguments.x,
        color=_listed(arguments.color),
        facet=_listed(arguments.facet),
        select=arguments.select,
        labels=arguments.label,
        size=arguments.size,
        log_x=arguments.log_x,
        log_y=arguments.log_y,
        y_range=arguments.y_range,
    )
    say(write_plot(arguments.folders, arguments.output, options))


def _listed(words: list[str]) -> list[str]:
    """Keys and trials may be given apart, or with commas between them."""
    return [key for word in words for key in word.split(",")]
