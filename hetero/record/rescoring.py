"""What another `direction` or `score` makes of the trials that a sweep has run."""

from dataclasses import replace
from pathlib import Path

from hetero.record.events import Closed, Ended, Fields, Launched
from hetero.record.journal import read_events
from hetero.record.scores import scored_step
from hetero.record.state import SweepState
from hetero.record.statuses import Status
from hetero.record.trial import Objective, TrialState


def rescore(folder: Path, objective: Objective) -> list[Fields]:
    """The `rescored` field of the launch that brings this objective.

    A trial's closing metrics are those of the step that scored it when it ran. Where another step
    scores it now, they are of other weights, and are left out.
    """
    as_run = SweepState()
    anew = SweepState()
    closed_for: dict[int, int] = {}
    for event in read_events(folder):
        if isinstance(event, Launched):
            event = replace(event, rescored=())
        as_run.apply(event)
        if isinstance(event, Launched):
            event = replace(event, directions=objective.directions, score=objective.score)
        elif isinstance(event, Closed | Ended) and as_run.trials[event.trial].closings:
            closed_for[event.trial] = scored_step(as_run.trials[event.trial])
        if isinstance(event, Ended) and event.values and event.status != Status.DIVERGED:
            event = replace(event, values=anew.trials[event.trial].score(objective) or event.values)
        anew.apply(event)
    return [_describe(trial, closed_for.get(trial.number)) for trial in anew.trials.values()]


def _describe(trial: TrialState, closed_for: int | None) -> Fields:
    return {
        "trial": trial.number,
        "values": trial.values,
        "bests": trial.bests,
        "marks_best": trial.marks_best,
        "closings": trial.closings if closed_for == scored_step(trial) else (),
    }
