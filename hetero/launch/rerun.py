"""`--rerun`: which trials run again, and what becomes of their old runs."""

import contextlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hydra.errors import HydraException

from hetero.config.space.dimensions import plain
from hetero.config.space.twins import narrowed, twins_in
from hetero.errors import UsageError, suggestion
from hetero.record.checkpoints import Checkpoints
from hetero.record.overrides import among, bare, parse, value_of
from hetero.record.result_file import remove_result_file
from hetero.record.state import SweepState
from hetero.record.statuses import Status
from hetero.record.trial import TrialState
from hetero.text import count, some_of


@dataclass(frozen=True)
class Rerun:
    """The trials whose results a launch throws away, and what the user should know about that."""

    again: tuple[TrialState, ...] = ()
    # Under `repeat_top`, their repeats. The new results decide which points get any.
    withdrawn: tuple[TrialState, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def void(self) -> set[int]:
        """The numbers of the trials whose old results no longer count."""
        return {trial.number for trial in (*self.again, *self.withdrawn)}

    def remove_result_files(self, folder: Path) -> None:
        """Removes the old returns, before the journal has the rerun.

        After a crash in between, one might otherwise be taken in.
        """
        for trial in self.again:
            remove_result_file(folder / trial.folder, trial.number)

    def set_aside(self, folder: Path, state: SweepState) -> None:
        """Deletes the old checkpoints and renames the job folders, once the journal has the rerun.

        A task that found its old files might take them for its own work.
        """
        void = self.void
        kept = {Path(t.folder) for t in state.trials.values() if t.number not in void}
        holding = kept.union(*(path.parents for path in kept))
        for trial in (*self.again, *self.withdrawn):
            Checkpoints(folder / trial.folder, trial.number).remove_all()
        for own in {Path(trial.folder) for trial in (*self.again, *self.withdrawn)} - holding:
            if own.name and not own.is_absolute():
                with contextlib.suppress(OSError):
                    (folder / own).rename(folder / f"{own}.before-launch-{state.launches}")


def select(state: SweepState, conditions: Sequence[str]) -> Rerun:
    """The trials that meet all of the conditions, each with all other runs of its point."""
    if not conditions:
        return Rerun()
    trials = list(state.trials.values())
    for condition in conditions:
        trials = _matching(state, trials, condition)
    return _of_points(state, trials)


def with_their_losers(state: SweepState, rerun: Rerun, code: int) -> Rerun:
    """Adds the trials that were pruned against results which the copy `code` is to replace."""
    replaced = [t for t in rerun.again if t.code != code and (t.steps or t.values)]
    losers = _pruned_beside(state, replaced, rerun.void)
    if not losers:
        return rerun
    warning = (
        f"The code has changed, so {count(len(losers), 'pruned trial')} that --rerun doesn't name "
        "will run again too. They had been compared with the old results."
    )
    whole = _of_points(state, [*rerun.again, *losers])
    return replace(whole, warnings=(warning, *whole.warnings))


def _pruned_beside(
    state: SweepState, trials: Sequence[TrialState], void: Collection[int]
) -> list[TrialState]:
    """The pruned trials that stay in their searches. Under `fifo` a task has pruned itself."""
    searches = set() if state.launch.scheduler == "fifo" else {trial.search for trial in trials}
    others = (t for t in state.trials.values() if t.search in searches and t.number not in void)
    return [trial for trial in others if trial.status == Status.PRUNED]


def _of_points(state: SweepState, trials: Sequence[TrialState]) -> Rerun:
    points = {trial.number if trial.repeat_of is None else trial.repeat_of for trial in trials}
    runs = [t for t in state.trials.values() if t.number in points or t.repeat_of in points]
    fresh = {t.number for t in runs if state.launch.repeat_top and t.repeat_of is not None}
    searches = {trial.search for trial in runs}
    numbers = {trial.number for trial in runs}
    kept = [t for t in state.trials.values() if t.search in searches and t.number not in numbers]
    if kept and any(trial.clones for trial in (*kept, *runs)):
        raise UsageError(
            "--rerun names a part of a population, but PBT has passed weights between its trials, "
            "so the others' results rest on the old ones. Name whole searches."
        )
    pruned = len(_pruned_beside(state, runs, numbers))
    warning = (
        f"{count(pruned, 'pruned trial')} that --rerun doesn't name had been compared with the old "
        "results, and will stay pruned. If the data have changed, rerun the whole search."
    )
    return Rerun(
        tuple(trial for trial in runs if trial.number not in fresh),
        tuple(trial for trial in runs if trial.number in fresh),
        (warning,) if pruned else (),
    )


def _matching(state: SweepState, trials: list[TrialState], condition: str) -> list[TrialState]:
    key, wanted = _read_condition(condition)
    keys = [*map(bare, state.launch.keys), "trial"]
    if key not in keys:
        raise UsageError(
            f"--rerun names '{key}', which was not swept. It takes: {some_of(keys, 30)}."
            f"{suggestion(key, keys)} Any overrides go before --rerun."
        )
    twins = twins_in(plain(trial.params) for trial in state.trials.values())
    wanted = [narrowed(twins, key, value) for value in wanted]
    # An ellipsis stands for a key that a trial lacks, since None may be its value.
    values = {t.number: {"trial": t.number, **plain(t.params)}.get(key, ...) for t in trials}
    may_have_gaps = key == "trial" and len(wanted) > 1
    for value in wanted:
        if not among(value, list(values.values())) and not may_have_gaps:
            there = list(dict.fromkeys(str(own) for own in values.values() if own is not ...))
            raise UsageError(
                f"--rerun finds no trial with {key}={value}. The values are: {some_of(there)}."
            )
    return [trial for trial in trials if among(values[trial.number], wanted)]


def _read_condition(text: str) -> tuple[str, list[Any]]:
    """The key and the values of a condition such as model=mlp,cnn."""
    try:
        override = parse(text)
        listed = override.is_discrete_sweep()
        if override.is_delete() or (override.is_sweep_override() and not listed):
            raise HydraException
        options = (
            override.sweep_string_iterator() if listed else [override.get_value_element_as_str()]
        )
        return bare(override.get_key_element()), list(map(value_of, options))
    except HydraException:
        raise UsageError(
            f"--rerun has '{text}', but takes a key with its values, such as model=mlp,cnn."
        ) from None
