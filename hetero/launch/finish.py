"""Which trials a launch runs to their end, since the user names them in `--finish` or `enqueue`."""

import shlex
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from hetero.config.space.dimensions import has
from hetero.config.space.searches import SearchPlan
from hetero.errors import UsageError
from hetero.launch.rerun import Rerun
from hetero.record.events import Fields
from hetero.record.state import SweepState
from hetero.record.statuses import FinishReason, Status
from hetero.record.trial import FAILURES, TrialState
from hetero.search.interface import Finish
from hetero.views.finding import find_trial


def asked_for(
    state: SweepState, names: Sequence[str], rerun: Rerun, retrying: Collection[int]
) -> list[Finish]:
    """The trials of `--finish`. Those that the launch runs anew anyway may have any status."""
    trials = {trial.number: trial for trial in (find_trial(state, name) for name in names)}
    for number, trial in trials.items():
        if trial in rerun.withdrawn:
            raise UsageError(f"Trial {number} can't be finished: --rerun withdraws that seed.")
        if number not in rerun.void and number not in retrying:
            _check_can_finish(trial)
    return [Finish(number, FinishReason.ASKED, "") for number in trials]


def _check_can_finish(trial: TrialState) -> None:
    number = trial.number
    how = "To run it anew and to its end, add"
    anew = f"{how} --rerun trial={number} at a resume."
    if trial.status == Status.COMPLETED:
        why = "it has completed. To train it for longer, use hetero continue."
    elif trial.status in FAILURES:
        why = f"its status is {trial.status}. {how} --retry-failed at a resume."
    elif trial.status == Status.CANCELLED or trial.cancelling:
        why = f"it was cancelled. {anew}"
    elif trial.status == Status.DIVERGED:
        why = f"it has diverged. {anew}"
    else:
        return
    raise UsageError(f"Trial {number} can't be finished: {why} Nothing was changed.")


class EnqueuedPoints:
    """The points of `enqueue`, each with the trials that have its values."""

    def __init__(
        self, searches: Sequence[SearchPlan], state: SweepState, restated: Sequence[Fields]
    ) -> None:
        """`searches` are in the journal's order."""
        params = {change["trial"]: change["params"] for change in restated}
        drawn = defaultdict(list)
        for trial in state.trials.values():
            if trial.repeat_of in (None, trial.number):
                own = params.get(trial.number, (trial.drawn or trial).params)
                drawn[trial.search].append((trial, own))
        self._trials = [
            [trial for trial, own in drawn[index] if has(own, wanted)]
            for index, search in enumerate(searches)
            for wanted in search.enqueued
        ]

    @property
    def has_new(self) -> bool:
        """Whether one of them has no trial yet."""
        return not all(self._trials)

    @property
    def not_whole(self) -> list[TrialState]:
        """A pruned or unfinished trial for each point that isn't sure to get a whole run."""
        found = {}
        for trials in self._trials:
            could_finish = [trial for trial in trials if trial.status in (None, Status.PRUNED)]
            if could_finish and not any(map(_runs_whole, trials)):
                found[could_finish[0].number] = could_finish[0]
        return list(found.values())

    def finishes(self) -> list[Finish]:
        return [Finish(trial.number, FinishReason.ENQUEUED, "") for trial in self.not_whole]


def _runs_whole(trial: TrialState) -> bool:
    is_unjudged = trial.finishing is not None or trial.repeat_of is not None
    return is_unjudged or trial.status == Status.COMPLETED


def hints(
    folder: Path, rerun: Rerun, enqueued: Sequence[TrialState], finishes: Sequence[Finish]
) -> list[str]:
    """For a user who names pruned trials in another way, and may expect whole runs of them."""
    named = {"enqueue has a point whose trial stays pruned.": enqueued}
    if all(trial.status == Status.PRUNED for trial in rerun.again):
        named["--rerun names only pruned trials, which may be pruned again."] = rerun.again
    finishing = {finish.trial for finish in finishes}
    found = []
    for text, trials in named.items():
        pruned = [t.number for t in trials if t.status == Status.PRUNED and not t.finishing]
        numbers = [str(number) for number in pruned if number not in finishing]
        if numbers:
            command = shlex.join(["hetero", "resume", str(folder), "--finish", *numbers])
            found.append(f"{text} For a whole run: {command}")
    return found
