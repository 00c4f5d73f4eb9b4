"""`hetero resume`, `continue` and `vary`, which launch through a recorded sweep's script."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from omegaconf import OmegaConf

from hetero.config.space.dimensions import has, plain
from hetero.config.space.steering import Steering
from hetero.errors import UsageError
from hetero.launch.continuation import ContinuedTrial, how_to_finish
from hetero.launch.folder import new_folder, sweep_folder
from hetero.launch.origin import Origin
from hetero.launch.preparation import ResumeFlags, base_code
from hetero.launch.script import SweepCall, SweepResult, run_script
from hetero.launch.sweep import launch_sweep
from hetero.launch.variation import Typed, Variation, split_overrides
from hetero.launch.winning_runs import WinningRuns
from hetero.record.manifest import read_manifest
from hetero.record.overrides import bare, value_or_text
from hetero.record.ranking import Ranking, by_search, counts
from hetero.record.state import SweepState, read_state
from hetero.record.trial import TrialState
from hetero.text import say, some_of
from hetero.views.finding import find_trial
from hetero.views.wording.phrases import describe_params


@dataclass(frozen=True)
class VaryFlags:
    """The flags of `hetero vary`."""

    each: bool
    from_checkpoint: bool
    only: Sequence[str]
    to: Path | None

    def words(self) -> list[str]:
        switches = {"--each": self.each, "--from-checkpoint": self.from_checkpoint}
        only = [word for condition in self.only for word in ("--only", condition)]
        return [*(name for name, is_on in switches.items() if is_on), *only]


def resume(
    folder: Path, overrides: Sequence[str], flags: ResumeFlags, on_launched: Callable[[], None]
) -> None:
    """Carries the sweep on in its own folder."""
    folder = folder.absolute()
    manifest = read_manifest(folder)
    if Variation.FIELD in manifest:
        command = ["hetero", "resume", str(folder), *overrides]
        overrides, changes = split_overrides(overrides, manifest["changeable"])
        flags = replace(flags, typed=Typed(command, changes))
    flags = replace(flags, overrides=overrides)
    state = read_state(folder)
    overrides = [line for line in overrides if not Steering.of(state).is_lifted_by(line)]
    code = base_code(state)
    handle = partial(launch_sweep, flags=flags, on_launched=on_launched)
    run_script(folder, folder, overrides, None if flags.takes_todays_code else code, handle)


def continue_trial(
    folder: Path, name: str | None, overrides: Sequence[str], to: Path | None
) -> None:
    """Trains the named trial or the winner on, as a sweep of one trial in a new folder."""
    folder = folder.absolute()
    read_manifest(folder)
    state = read_state(folder)
    trial, overrides = chosen_trial(state, name, overrides)
    origin = ContinuedTrial.of(folder, state, trial)
    into = new_folder(to, f"{folder.resolve()}-trial{trial.number}-continued")

    def launch(call: SweepCall) -> SweepResult:
        of = f" of its {trial.steps}" if origin.steps[-1] < trial.steps else ""
        say(f"hetero: trial {trial.number} goes on from step {origin.steps[-1]}{of}.")
        if hint := how_to_finish(folder, trial):
            say(f" {hint}")
        return _launch_from(origin, into, call)

    run_script(folder, into, overrides, trial.code, launch)


def vary(folder: Path, overrides: Sequence[str], flags: VaryFlags) -> None:
    """Runs the sweep's winners with these changes, on today's code, as a sweep in a new folder."""
    folder = folder.absolute()
    source = WinningRuns(folder, flags.only, flags.from_checkpoint)
    settings, changes = split_overrides(overrides, source.changeable)
    if not changes:
        raise UsageError(
            "hetero vary needs an override of the app's config, such as optimizer.lr=0.01."
            + (f" {some_of(settings)} only says how the sweep runs." if settings else "")
        )
    into = new_folder(flags.to, f"{folder.resolve()}-varied")
    command = ["hetero", "vary", str(folder), *overrides, *flags.words(), "--to", str(into)]
    origin = Variation.begin(source, into, Typed(command, changes), flags.each)
    seeds = [f"hydra.sweeper.repeats={source.repeats}", "hydra.sweeper.repeat_top=null"]
    run_script(folder, into, [*seeds, *settings], None, partial(_launch_from, origin, into))


def _launch_from(origin: Origin, into: Path, call: SweepCall) -> SweepResult:
    if sweep_folder(call.config).resolve() != into.resolve():
        raise UsageError("The script sets hydra.sweep.dir itself, so it can't be given a new one.")
    typed = OmegaConf.to_container(call.config.hydra.overrides.task) or ()
    call = replace(call, arguments=[str(line) for line in typed])
    return SweepResult(launch_sweep(call, origin=origin).exit_status)


def chosen_trial(
    state: SweepState, name: str | None, overrides: Sequence[str]
) -> tuple[TrialState, list[str]]:
    """The trial that `continue` or `reproduce` means, and the overrides that are left for it.

    With no `name`, it is the winner. Overrides of `for_each` keys say whose, and are then used up.
    """
    if name is not None:
        return find_trial(state, name), list(overrides)
    outer = {key for search in state.searches for key in plain(search["for"])}
    pairs = {line: line.partition("=") for line in overrides}
    wanted = {
        bare(key): value_or_text(text) for key, _, text in pairs.values() if bare(key) in outer
    }
    searches = list(zip(state.searches, by_search(state), strict=True))
    found = [ranking for search, ranking in searches if has(search["for"], wanted)]
    if len(found) != 1:
        winners = [
            f"\n  {describe_params(search['for'])}: trial {_first_run(ranking).number}"
            for search, ranking in searches
            if ranking.winners
        ]
        raise UsageError(
            "Each search has a winner of its own. Name a trial, or one search by its values:"
            + some_of(winners, 30).replace(", \n", "\n")
        )
    return _winning_run(found[0]), [line for line in overrides if bare(pairs[line][0]) not in outer]


def _winning_run(ranking: Ranking) -> TrialState:
    """Says so if it is only the best so far."""
    if not ranking.winners:
        yet = "" if ranking.finished else " so far"
        raise UsageError(
            f"The sweep has no winner{yet}. Name a trial by its number, after the folder."
        )
    run = _first_run(ranking)
    if not ranking.finished:
        say(f"hetero: the search is unfinished, so trial {run.number} is only its best so far.")
    return run


def _first_run(ranking: Ranking) -> TrialState:
    """Of the winner's seeds, the first that is in its mean."""
    runs = ranking.runs_of(ranking.winners[0][0])
    return next(filter(counts, runs), runs[0])
