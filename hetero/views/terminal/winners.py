"""What the summary says of the winners, or of the best so far, and of what may be better."""

import math
import shlex
from pathlib import Path

from hetero.record.checkpoints import Checkpoints
from hetero.record.ranking import Ranking, counts, cut_short
from hetero.record.scores import Scores, scored_step
from hetero.record.state import SweepState
from hetero.record.statuses import Status
from hetero.record.trial import TrialState
from hetero.text import count, printable
from hetero.views.wording.notation import Digits
from hetero.views.wording.phrases import (
    describe_mean,
    describe_params,
    describe_values,
    describe_winner,
    how_to_resume,
    rerun_command,
)

MOST_METRICS = 6
_MOST_SEARCHES = 30
_MOST_OF_A_FRONT = 20
_MOST_POINTS = 5
# A value is far better than another if it is by this share of what that one has left to gain.
_FAR = 0.2
_AIMS = {"minimize": "lowest", "maximize": "highest"}


class WinnerLines:
    """Writes the result of each of a sweep's searches."""

    def __init__(self, state: SweepState, folder: Path, scores: Scores, digits: Digits) -> None:
        self._state = state
        self._folder = folder
        self._scores = scores
        self._digits = digits
        self._has_several = len(state.objective.directions) > 1

    def of_sweep(self, ranking: Ranking) -> list[str]:
        """For a sweep with one search."""
        lines = self._winners(ranking)
        if lines and not self._has_several:
            label = "Best" if ranking.finished else "Best so far"
            lines[0] = f"{label}: {lines[0]} ({self._aim()})"
        return lines + self._runners_up(ranking) + self._hints(ranking)

    def of_searches(self, rankings: list[Ranking]) -> list[str]:
        """For a sweep with `for_each`."""
        lines = []
        for search, ranking in zip(self._state.searches, rankings[:_MOST_SEARCHES], strict=False):
            first, *others = self._winners(ranking) or ["no winner"]
            if not ranking.finished and not (self._has_several and ranking.winners):
                first += " so far"
            lines += [f"{describe_params(search['for'], self._digits)}: {first}", *others]
            lines += [f"  {line}" for line in self._hints(ranking)]
        rest = rankings[_MOST_SEARCHES:]
        if rest:
            lacking = sum(not (ranking.finished and ranking.winners) for ranking in rest)
            without = f", {lacking} of them without a winner" if lacking else ""
            lines.append(f"and {len(rest)} more{without}, which optimization_results.yaml lists.")
        so_far = "" if all(ranking.finished for ranking in rankings) else " so far"
        aim = "" if self._has_several else f" ({self._aim()})"
        heading = (
            "Each variant" if self._state.launch.varies else f"The best of each search{so_far}{aim}"
        )
        return [f"{heading}:", *(f"  {line}" for line in lines)]

    def _aim(self) -> str:
        aims = [_AIMS[direction] for direction in self._state.objective.directions]
        if not self._has_several:
            return f"{aims[0]} wins"
        names = self._state.objective_names
        return ", ".join(f"{aim} {name}" for aim, name in zip(aims, names, strict=True))

    def _winners(self, ranking: Ranking) -> list[str]:
        """The winner, or else the Pareto front."""
        winners = ranking.winners
        lines = []
        indent = ""
        if winners and self._has_several:
            so_far = "" if ranking.finished else " so far"
            lines.append(f"Pareto front{so_far}, {count(len(winners), 'trial')} ({self._aim()}):")
            indent = "  "
        for winner in winners[:_MOST_OF_A_FRONT]:
            won = describe_winner(ranking, winner, self._state, ", as none completed", self._digits)
            lines.append(f"{indent}{won}")
            lines += [f"{indent}  {line}" for line in self.details(ranking, winner[0])]
        return lines

    def details(self, ranking: Ranking, trial: TrialState) -> list[str]:
        """A winner's closing metrics, and its command or its values."""
        digits = self._digits
        runs = ranking.runs_of(trial)
        lines = [self._closing(runs)]
        for stretch in trial.schedule:
            params = describe_params(stretch["params"], digits)
            lines.append(f"from step {stretch['step']}: {params}")
        if not trial.schedule and not trial.eval_only:
            command = rerun_command(trial, self._state)
            lines.append(command or describe_params(trial.params, digits))
            if command and (step := self._state.continued_from):
                lines.append(f"That may give another result: steps 1 to {step} had the old config.")
        lines.append(self._lost_checkpoint(ranking, runs))
        return [line for line in lines if line]

    def _closing(self, runs: list[TrialState]) -> str:
        scores = self._scores
        names = [name for name in scores.closing if name not in scores.objectives]
        parts = []
        for name in names[:MOST_METRICS]:
            sample = scores.sample(runs, name)
            if sample.mean is not None:
                mean = self._digits.write(name, sample.mean, 6)
                spread = "" if sample.std is None else f" ± {sample.std:.2g}"
                of = f" ({len(sample.values)} of {sample.expected} runs)" if sample.missing else ""
                parts.append(printable(f"{name}={mean}{spread}{of}"))
        return ", ".join(parts)

    def _lost_checkpoint(self, ranking: Ranking, runs: list[TrialState]) -> str:
        """A later launch can crown a trial whose checkpoints went when it was no winner."""
        launches = self._state.all_launches
        is_ranked_again = any(launch.rescored for launch in launches)
        if not is_ranked_again and not any(launch.rerunning for launch in launches):
            return ""
        for run in filter(counts, runs):
            step = scored_step(run)
            kept = self._checkpoints(run).steps()
            is_lost = step not in kept if is_ranked_again else not kept
            if is_lost and any(self._checkpoints(other).steps() for other in ranking.trials):
                again = shlex.join(["hetero", "reproduce", str(self._folder), str(run.number)])
                return printable(
                    f"Its checkpoint of step {step} wasn't kept. To train it again: {again}"
                )
        return ""

    def _runners_up(self, ranking: Ranking) -> list[str]:
        won = {trial.number for trial, _ in ranking.winners}
        lines = []
        for point in list(ranking.repeated.values())[:_MOST_POINTS]:
            if point.first.number not in won:
                mean = describe_mean(point, self._state, self._digits)
                params = describe_params(point.first.params, self._digits)
                lines.append(f"  then trial {point.first.number}, {mean}: {params}")
        return lines

    def _hints(self, ranking: Ranking) -> list[str]:
        return self._leader(ranking) + self._better_step(ranking)

    def _leader(self, ranking: Ranking) -> list[str]:
        if not ranking.leader:
            return []
        trial, values = ranking.leader
        value = describe_values(values, self._state, self._digits)
        line = f"Ahead, but unfinished: trial {trial.number}, {value}"
        line += f", {cut_short(trial, self._state)}"
        params = describe_params(trial.params, self._digits)
        return [f"{line}: {params}" if params else line]

    def _better_step(self, ranking: Ranking) -> list[str]:
        """Names the search's best step, if that is far better than the winner and than its end."""
        state = self._state
        objective = state.objective
        if self._has_several or not ranking.winners or state.launch.varies:
            return []
        peaks = [
            (trial, peak)
            for trial in ranking.trials
            if trial.status not in (None, Status.CANCELLED)
            and (peak := trial.best_score(objective))
        ]
        if not peaks:
            return []
        trial, peak = min(peaks, key=lambda found: objective.loss(found[1]))
        ends = [ranking.winners[0][1], trial.values or (math.nan,)]
        if not all(_is_far_better(peak[0], end[0], objective.directions[0]) for end in ends):
            return []
        step = trial.bests[-1].step
        lines = [
            f"Trial {trial.number} had {describe_values(peak, state, self._digits)} at step "
            f"{step}, which is far better, but it is scored at its last step."
        ]
        checkpoint = self._checkpoints(trial).path(step)
        if checkpoint.is_dir():
            lines.append(printable(f"  That step's checkpoint: {checkpoint}"))
        setting = "hydra.sweeper.score=best"
        if _is_blind(state):
            resume = how_to_resume(self._folder, state, override=setting)
            return [*lines, f"  To rank the trials by their best steps: {resume}"]
        return [*lines, f"  To rank trials by their best steps, give a new sweep {setting}."]

    def _checkpoints(self, trial: TrialState) -> Checkpoints:
        return Checkpoints(self._folder / trial.folder, trial.number)


def _is_far_better(value: float, than: float, direction: str) -> bool:
    if not math.isfinite(than):
        return True
    if direction == "minimize":
        return than - value > _FAR * abs(than)
    is_a_share = 0 <= than <= value <= 1  # such as an accuracy
    return value - than > _FAR * (1 - than if is_a_share else abs(than))


def _is_blind(state: SweepState) -> bool:
    """Whether no result has had a say in which trials ran, so that a resume can rank them again."""
    launch = state.launch
    is_listed = launch.sampler in ("grid", "random")
    return is_listed and launch.scheduler == "fifo" and not launch.repeat_top
