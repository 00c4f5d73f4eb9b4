"""The events that make a trial the copy of another sweep's run."""

from collections.abc import Iterator

from hetero.record.events import (
    Closed,
    Delivered,
    Ended,
    Reported,
    RestartsForbidden,
    Started,
    TrialEvent,
)
from hetero.record.history import History
from hetero.record.trial import TrialState


def events_of_copy(history: History, run: TrialState, number: int) -> Iterator[TrialEvent]:
    """What has led to the ended run's result, for the trial `number`. `history` has all metrics.

    Their times give the copy the run's `seconds`.
    """
    seconds = 0.0
    steps = history.steps[run.number]
    best = run.bests[-1].step if run.bests else None
    for attempt in history.trajectories.attempts[run.number]:
        yield Started(
            time=run.made_at + seconds,
            trial=number,
            step=attempt.first_step,
            group=attempt.group,
            cpu=attempt.cpu,
            gpu=attempt.gpu,
            workers=attempt.workers,
            declared=attempt.declared,
            copied=True,
        )
        for step in (step for step in steps if step.attempt is attempt):
            seconds = step.seconds
            yield Reported(
                time=run.made_at + seconds,
                trial=number,
                step=step.number,
                metrics=step.metrics,
                total=run.total,
                is_best=step.number == best if run.marks_best else None,
            )
    if run.cannot_restart:
        yield RestartsForbidden(trial=number, reason=run.cannot_restart)
    if run.delivers_best:
        yield Delivered(trial=number, best=True)
    for _, metrics in run.closings:
        yield Closed(trial=number, metrics=metrics)
    yield Ended(
        time=run.made_at + run.seconds,
        trial=number,
        status=str(run.status),
        values=run.values,
        error=run.error,
        best_step=best if run.scored_at_best else None,
        at_max_t=run.at_max_t,
    )
