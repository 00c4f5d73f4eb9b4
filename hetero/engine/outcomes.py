"""What the end of an attempt means for its trial."""

import math
from dataclasses import dataclass, replace

from hetero.engine.options import LoopOptions
from hetero.record.statuses import Status, StopReason
from hetero.record.trial import Objective, TrialState, Values
from hetero.search.interface import TrialSchedule
from hetero.worker.messages import Ending, Result

# A trial that takes its node down would otherwise take down every node in turn.
MAX_LOSSES = 5


@dataclass(frozen=True)
class End:
    """The trial ends for good."""

    status: Status
    values: Values | None = None
    error: str | None = None
    # Its task would have gone on.
    at_max_t: bool = False


@dataclass(frozen=True)
class Requeue:
    """The trial goes on later, from its last checkpoint."""

    why: StopReason
    error: str | None = None
    # What will be different next time.
    reason: str | None = None
    # It ran out of memory beside processes outside hetero.
    crowded: bool = False

    @property
    def refusal(self) -> str | None:
        """Why the whole sweep is to stop, if it is."""
        return self.error if self.why in (StopReason.REFUSED, StopReason.OVERWRITTEN) else None


def pruned(error: str | None) -> End:
    """The verdict for a trial that its scheduler has stopped, with or without an error."""
    return End(Status.FAILED if error else Status.PRUNED, error=error)


def ended_by(verdict: End, trial: TrialState, objective: Objective) -> End:
    """The verdict, with the value that the trial has at this point."""
    if verdict.status == Status.DIVERGED:
        return replace(verdict, values=trial.scores[-1][1] if trial.scores else None)
    return replace(verdict, values=trial.score(objective))


def conclude(
    trial: TrialState,
    result: Result,
    verdict: End | Requeue | None,
    options: LoopOptions,
    schedule: TrialSchedule,
) -> End | Requeue:
    """What an attempt's result means for its trial, wherever it ran.

    `verdict` is what the sweep had decided for the attempt, if anything, before it ended.
    """
    if isinstance(verdict, End):
        beat_the_timeout = verdict.status == Status.TIMED_OUT and result.how == Ending.RETURNED
        if not beat_the_timeout:
            return ended_by(verdict, trial, options.settings.objective)
    is_cloned = verdict == Requeue(StopReason.CLONED)
    score = trial.score(options.settings.objective)
    if result.disk_full:
        return Requeue(StopReason.DISK_FULL, result.detail)
    if result.how == Ending.REFUSED:
        return Requeue(StopReason.REFUSED, result.detail)
    if result.how == Ending.OVERWRITTEN and not is_cloned:
        return Requeue(StopReason.OVERWRITTEN, result.detail)
    if result.how == Ending.NOT_RESTORED and not is_cloned:
        return _not_restored(trial, str(result.detail))
    if result.gave_up and not is_cloned:
        return End(Status.PRUNED, score)
    if result.how == Ending.DAMAGED and not is_cloned:
        return Requeue(StopReason.DAMAGED, result.detail)
    # A task that reached its end while it was being stopped has nothing left to resume, and an
    # error in its `save` would come again.
    stands = result.how == Ending.RETURNED or result.in_save
    if isinstance(verdict, Requeue) and (is_cloned or not stands):
        failed = result.how in (Ending.LOST, Ending.RAISED)
        return replace(verdict, error=result.detail) if failed else verdict
    if result.how == Ending.STOPPED and not result.detail:
        if trial.steps != schedule.max_t:
            result = Result(Ending.LOST, detail="it was stopped, and the sweep didn't hear why")
        elif schedule.status_at_max_t != Status.COMPLETED:
            return End(Status(schedule.status_at_max_t), score)
    if result.how == Ending.LOST:
        if trial.losses < MAX_LOSSES:
            return Requeue(StopReason.LOST, result.detail)
        return End(Status.FAILED, score, f"{result.detail}, {trial.losses + 1} times")
    if result.how in (Ending.RAISED, Ending.CRASHED) or (
        result.how == Ending.STOPPED and result.detail
    ):
        error = "the process was sent SIGTERM" if result.how == Ending.STOPPED else result.detail
        if trial.retries < options.settings.retries:
            return Requeue(StopReason.RETRY, error)
        return End(Status.FAILED, score, error)
    end = finished(trial, result, options.settings.objective)
    return replace(end, at_max_t=result.how == Ending.STOPPED)


def _not_restored(trial: TrialState, reason: str) -> End | Requeue:
    if trial.eval_only:
        return End(Status.FAILED, error=f"its checkpoint can't be tested: {reason}")
    if trial.taken_over_at:
        text = f"The trial can't be trained on from its checkpoint. {reason}"
        return Requeue(StopReason.REFUSED, f"{text} Run it from its start with the new values.")
    if not trial.first_step:  # it would come to the same place again and again
        return Requeue(StopReason.REFUSED, reason)
    return Requeue(StopReason.NOT_RESTORED, reason=reason)


def finished(trial: TrialState, result: Result, objective: Objective) -> End:
    """The end of a task that ran to its end."""
    values = trial.score(objective) if objective.metrics else result.values
    if values is None and objective.metrics:
        return End(Status.FAILED, error=_never_reported(trial, objective.metrics))
    if values is None and result.how == Ending.STOPPED:
        return End(Status.COMPLETED, error="it was ended at max_t, before it returned a value")
    if values is None:
        return End(
            Status.COMPLETED, error=f"the task returned {result.detail}, which is not a number"
        )
    if len(values) != len(objective.directions):
        return End(
            Status.FAILED,
            error=f"the task returned {len(values)} numbers, but direction has "
            f"{len(objective.directions)}; give one direction for each objective",
        )
    return End(Status.COMPLETED if all(map(math.isfinite, values)) else Status.DIVERGED, values)


def _never_reported(trial: TrialState, metrics: tuple[str, ...]) -> str:
    reported = {**trial.metrics, **trial.closing}
    for name in metrics:
        if name not in reported:
            has = ", ".join(list(reported)[:20])
            hint = f"it reported: {has}" if has else "call hetero.report, or set metric to null"
            return f"the task never reported the metric '{name}' ({hint})"
        if not isinstance(reported[name], int | float):
            return f"the metric '{name}' was {reported[name]!r}, which is not a number"
    return f"the task never reported {' and '.join(metrics)} together"
