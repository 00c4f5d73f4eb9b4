"""Turns a trial of the roster into the job that its ranks are started with."""

from collections.abc import Sequence
from dataclasses import dataclass

from hetero.cluster.attempt import Job
from hetero.engine.roster import Roster
from hetero.record.receipts import remove_receipt
from hetero.record.state import TrialState
from hetero.settings.schema import Request
from hetero.space.composing import Composer, number_job
from hetero.space.study import Study, request_of
from hetero.worker.context import Context
from hetero.worker.messages import Program, Rules, dump


@dataclass(frozen=True)
class Code:
    """One version of the project: the launch's, or that of a later `--retry-failed`."""

    program: Program
    composer: Composer


class Jobs:
    def __init__(self, study: Study, roster: Roster, code: Sequence[Code]) -> None:
        self._study, self._roster, self._code = study, roster, code

    def request(self, overrides: Sequence[str], code: int = 0) -> Request:
        return request_of(self._code[code].composer.compose(overrides))

    def job(self, trial: TrialState) -> Job:
        """For the trial's next attempt, which goes on from its last checkpoint."""
        roster, settings = self._roster, self._study.settings
        code = self._code[trial.code]
        config = code.composer.compose(self._study.space.overrides(trial.point))
        folder = number_job(config, trial.number, roster.folder(trial))
        remove_receipt(folder, trial.number)
        step = roster.resume_step(trial)
        checkpoints = roster.checkpoints(trial)
        saved = [earlier for earlier in checkpoints.steps() if earlier <= step]
        checkpoints.keep_only(saved)
        objective, scheduling = settings.objective, roster.judge.scheduling
        scores = [(at, values) for at, values in trial.scores if at in saved]
        best = min(scores, key=lambda score: objective.loss(score[1]), default=None)
        return Job(
            program=code.program,
            config=dump(config),
            context=Context(
                trial=trial.number,
                seed=trial.seed,
                folder=folder,
                checkpoint=checkpoints.path(step) if step else None,
                step=step,
            ),
            rules=Rules(
                listening=True,
                metrics=objective.metrics,
                maximize=objective.directions[0] == "maximize",
                max_t=scheduling.max_t,
                rungs=scheduling.rungs if trial.repeat_of is None else (),
                checkpoint_every=settings.checkpoint_every,
                keep_best=settings.keep_checkpoints > 0,
                best=best and (best[0], best[1][0]),
            ),
        )
