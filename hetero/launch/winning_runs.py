"""The winners of a finished sweep with their runs, as `hetero vary` takes them."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hetero.config.space.dimensions import has, plain
from hetero.errors import UsageError
from hetero.launch.continuation import how_to_finish
from hetero.launch.script import split_arguments
from hetero.record.checkpoints import Checkpoints, TooLarge
from hetero.record.checkpoints.weights import Weights
from hetero.record.history import HistoryReader
from hetero.record.overrides import bare, value_or_text
from hetero.record.ranking import Ranking, counts, is_cut_by_max_t
from hetero.record.scores import scored_step
from hetero.record.statuses import Status
from hetero.record.trial import VARIANT, TrialState
from hetero.text import some_of
from hetero.views.finding import check_is_sweep
from hetero.views.wording.phrases import describe_params, how_to_resume

_NEEDS = "A task must pass save= to hetero.report, and keep_checkpoints must be above 0."


@dataclass(frozen=True)
class WinnerRuns:
    """One winner."""

    given: dict[str, Any]
    # By their seeds.
    runs: list[TrialState]
    candidates: int


class WinningRuns:
    """Reads the winners of a sweep, and refuses one that can't be varied. It writes nothing."""

    def __init__(self, folder: Path, only: Sequence[str], from_checkpoint: bool) -> None:
        check_is_sweep(folder)
        reader = HistoryReader(folder, real_values=True)
        self.history = reader.launched_history()
        reader.catch_up()
        self._state = state = reader.state
        self.folder = folder
        self.from_checkpoint = from_checkpoint
        if reader.has_driver or not all(ranking.finished for ranking in self.history.rankings):
            way_on = "Wait for its end" if reader.expects_more else "To finish it"
            raise UsageError(
                f"The sweep in {folder} is unfinished, so it has no winners to vary yet. {way_on}"
                + ("." if reader.expects_more else f": {how_to_resume(folder, state)}")
            )
        self.changeable: list[str] = self.history.manifest["changeable"]
        self.arguments = split_arguments(state.launch.arguments or ())[1]
        self.warnings: list[str] = []
        self.winners = self._find_winners(only)
        seeds = {run.seed for winner in self.winners for run in winner.runs}
        self.first_seed = min(seeds)
        self.repeats = max(seeds) - self.first_seed + 1
        self.max_t = self._cap()
        if from_checkpoint:
            self.winners = list(map(self._with_weights, self.winners))

    def _find_winners(self, only: Sequence[str]) -> list[WinnerRuns]:
        searches = self._chosen_searches(only)
        has_fronts = any(len(ranking.winners) > 1 for _, ranking in searches)
        winners = []
        for given, ranking in searches:
            given = {_unlike_variant(key): value for key, value in given.items()}
            if not ranking.winners:
                self.warnings.append(f"{describe_params(given)} has no winner to vary.")
            for trial, _ in ranking.winners:
                runs = sorted(ranking.runs_of(trial), key=lambda run: run.seed)
                named = {**given, "origin.trial": trial.number} if has_fronts else given
                winners.append(WinnerRuns(named, runs, len(ranking.points) or 1))
        if not winners:
            raise UsageError(f"The sweep in {self.folder} has no winner to vary.")
        for run in (run for winner in winners for run in winner.runs):
            if run.schedule and not self.from_checkpoint:
                raise UsageError(
                    f"PBT changed the values of trial {run.number} on the way, so no one config "
                    "gives that winner. Only --from-checkpoint can vary it."
                )
        return winners

    def _chosen_searches(self, only: Sequence[str]) -> list[tuple[dict[str, Any], Ranking]]:
        pairs = zip(self._state.searches, self.history.rankings, strict=True)
        searches = [(search["for"], ranking) for search, ranking in pairs]
        wanted = defaultdict[str, list[Any]](list)
        for condition in only:
            key, _, text = condition.partition("=")
            known = [plain(given).get(bare(key), ...) for given, _ in searches]
            for part in [text] if text in known else text.split(","):
                value = part if part in known else value_or_text(part)
                if not any(has(given, {bare(key): value}) for given, _ in searches):
                    names = [describe_params(given) for given, _ in searches if given]
                    raise UsageError(
                        f"--only has {key}={part}, but the sweep has no such search. Its searches "
                        f"are: {some_of(names, 30) or 'one, without for_each'}."
                    )
                wanted[bare(key)].append(value)
        return [
            (given, ranking)
            for given, ranking in searches
            if all(any(has(given, {key: one}) for one in some) for key, some in wanted.items())
        ]

    def _cap(self) -> int | None:
        """The scheduler's `max_t`, unless the winners show that the task has its own length.

        It would otherwise cut a longer variant short, while a task without an end needs it.
        """
        max_t = self._state.launch.max_t
        runs = [run for winner in self.winners for run in winner.runs if counts(run)]
        if max_t is None or self.from_checkpoint:
            return None
        is_old = self._state.all_launches[0].format < 3  # which doesn't say whom it has stopped

        def ends_by_itself(run: TrialState) -> bool:
            if run.at_max_t or is_cut_by_max_t(run, self._state):
                return False
            return bool(run.total or run.closings) or (run.steps == max_t and not is_old)

        if runs and all(map(ends_by_itself, runs)):
            return None
        self.warnings.append(f"As for the winners, max_t ends each variant after {max_t} steps.")
        return max_t

    def _with_weights(self, winner: WinnerRuns) -> WinnerRuns:
        """Without the seeds that have no result. Refuses a run that lacks its checkpoint."""
        for run in winner.runs:
            if run.status == Status.PRUNED:
                raise UsageError(
                    f"Trial {run.number} has won without running to its end, so it has no final "
                    f"weights.{how_to_finish(self.folder, run)}"
                )
            if not counts(run):
                self.warnings.append(
                    f"Trial {run.number} is {run.status}, so its seed {run.seed} is left out."
                )
                continue
            step = scored_step(run)
            damage = self.checkpoints(run).damage(step) if step else "it made no step"
            if damage:
                again = shlex.join(["hetero", "resume", str(self.folder), "--rerun"])
                raise UsageError(
                    f"Trial {run.number} has no checkpoint of the step that scored it, {step}: "
                    f"{self._why_unsaved(run) or f'{damage}. {_NEEDS}'}\n"
                    f"To train it anew: {again} trial={run.number}"
                )
        return WinnerRuns(winner.given, list(filter(counts, winner.runs)), winner.candidates)

    def _why_unsaved(self, run: TrialState) -> str | None:
        """None if hetero knew in time that this step would score the run."""
        is_announced = run.steps in (run.total, self._state.launch.max_t)
        if run.scored_at_best or is_announced or run.steps in self.checkpoints(run).steps():
            return None
        return (
            "hetero couldn't know that this step was its last. If the task ends on its best "
            "weights, run a new sweep with hydra.sweeper.score=best. Otherwise pass save= and "
            "total= to hetero.report. Where the loop is about to stop early, total is that step."
        )

    def checkpoints(self, run: TrialState) -> Checkpoints:
        return Checkpoints(self.folder / run.folder, run.number)

    def keep_weights(self, place_of: Callable[[int], Weights]) -> None:
        for run in (run for winner in self.winners for run in winner.runs):
            metrics = {**run.metrics, **(run.bests[-1].metrics if run.scored_at_best else {})}
            try:
                place_of(run.number).keep(self.folder, run, scored_step(run), metrics)
            except (OSError, TooLarge) as error:
                raise UsageError(
                    f"The checkpoint of trial {run.number} can't be taken over: {error}"
                ) from None


def _unlike_variant(key: str) -> str:
    """A sweep may have a key of that name itself, as one from `hetero vary` has."""
    return f"origin.{bare(key)}" if bare(key).rpartition("origin.")[2] == VARIANT else key
