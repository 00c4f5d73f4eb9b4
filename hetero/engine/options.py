"""What a command gives the loop besides its searches and its backend."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Protocol

from hetero.config.cluster import Request
from hetero.config.settings import Settings
from hetero.engine.backend import Job
from hetero.placement.policy import Policy
from hetero.record.trial import Objective, TrialState
from hetero.worker.messages import Result


class Jobs(Protocol):
    """Turns a trial's overrides into what its ranks run."""

    def folder(self, number: int, overrides: Sequence[str]) -> Path: ...

    def job(self, trial: TrialState) -> Job:
        """For its next attempt. Raises a `UsageError` for a trial that can't be run."""


# For trials that are no sweep's, such as the launcher's: they stay put, and save only if asked to.
PLAIN_RUN = Settings(move=False, checkpoint_every=math.inf, keep_checkpoints=0)


@dataclass(frozen=True)
class LoopOptions:
    """How the loop is to run its trials: the user's settings, and what only code can choose."""

    # Every kind of request that is known to fit the cluster.
    requests: tuple[Request, ...]
    settings: Settings
    # False for the launcher, whose tasks have no reports or checkpoints, and are all tried.
    listening: bool = True
    # Called with a trial's number and the result of each of its attempts.
    on_result: Callable[[int, Result], None] = lambda trial, result: None
    # Reports change the policy's mind too. It is asked again for their sake at most this often.
    rethink_seconds: float = 0.2
    # The benchmarks put their baselines here.
    policy: type[Policy] = Policy

    # UNTIL-LEAD: all from here to the end of the file.
    def __init__(self, requests: tuple[Request, ...], settings: Any = PLAIN_RUN, **named: Any):
        if isinstance(settings, Objective):
            settings = replace(PLAIN_RUN, objective=settings)
        if "busy_cards" in named:
            named["cluster"] = replace(settings.cluster, busy_cards=named.pop("busy_cards"))
        own = {f.name: named.pop(f.name, f.default) for f in fields(self)[2:]}
        vars(self).update(own, requests=requests, settings=replace(settings, **named))

    @classmethod
    def of_sweep(cls, settings: Settings, requests: tuple[Request, ...]) -> "LoopOptions":
        return cls(requests, settings)

    @property
    def objective(self) -> Objective:
        return self.settings.objective

    @property
    def n_jobs(self) -> int | None:
        return self.settings.n_jobs

    @property
    def move(self) -> bool:
        return self.settings.move

    @property
    def retries(self) -> int:
        return self.settings.retries

    @property
    def trial_timeout(self) -> float | None:
        return self.settings.trial_timeout

    @property
    def checkpoint_every(self) -> float:
        return self.settings.checkpoint_every

    @property
    def keep_checkpoints(self) -> int:
        return self.settings.keep_checkpoints

    @property
    def busy_cards(self) -> str:
        return self.settings.cluster.busy_cards
