"""What a trial's next attempt starts from: its job folder, its checkpoint and its rules."""

from dataclasses import replace

from hetero.engine.options import LoopOptions
from hetero.engine.trial import Trial
from hetero.record.checkpoints.store import CheckpointStore
from hetero.record.recorder import Recorder
from hetero.record.result_file import remove_result_file
from hetero.record.trial import Objective, TrialState, up_to_step
from hetero.search.interface import TrialSchedule
from hetero.worker.context import Context
from hetero.worker.messages import ReportRules


def prepare_attempt(
    trial: Trial,
    schedule: TrialSchedule,
    checkpoints: CheckpointStore,
    recorder: Recorder,
    options: LoopOptions,
) -> tuple[Context, ReportRules]:
    """Readies the job folder for the trial's next attempt, and gives what its ranks need.

    The attempt goes on from the last checkpoint.
    """
    state = trial.state
    settings = options.settings
    objective = settings.objective
    folder = recorder.folder / state.folder
    context = Context(state.number, state.seed, folder, attempt=state.attempts, run_id=state.run_id)
    if not options.listening:
        return context, ReportRules(
            checkpoint_every=settings.checkpoint_every,
            measures_memory=trial.request.auto_memory,
        )
    remove_result_file(folder, state.number)
    checkpoints.reclaim(state)
    saved = checkpoints.usable_steps(state)
    step = max(saved, default=0)
    scores = _best_first(state, step, objective)
    keep_best = settings.keep_checkpoints > 0 or objective.score == "best"
    best = next(((at, value) for at, value in scores if at in saved and keep_best), None)
    checkpoint = checkpoints.of(state).path(step) if step else None
    context = replace(context, checkpoint=checkpoint, step=step, eval_only=state.eval_only)
    return context, ReportRules(
        listening=True,
        metrics=objective.metrics,
        maximize=objective.directions[0] == "maximize",
        max_t=schedule.max_t,
        rungs=schedule.rungs,
        checkpoint_every=settings.checkpoint_every,
        score=recorder.state.chosen_score,
        follows_task=objective.score is None,
        keep_best=keep_best,
        best=best,
        best_value=scores[0][1] if scores else None,
        keep=schedule.keep,
        best_at_keep=state.best_step_until(schedule.keep or 0),
        measures_memory=trial.request.auto_memory,
        leave_at=trial.job.leave_at if trial.job else None,
        first_workers=recorder.state.launch.first_workers,
    )


def _best_first(trial: TrialState, until: int, objective: Objective) -> list[tuple[int, float]]:
    """The steps up to `until` that may be the trial's best, each with its score."""
    if trial.marks_best:
        marked = reversed(up_to_step(trial.bests, until))
        return [(at, (objective.values_in(metrics) or (0.0,))[0]) for at, metrics in marked]
    scores = sorted(up_to_step(trial.scores, until), key=lambda one: objective.loss(one[1]))
    return [(at, values[0]) for at, values in scores]
