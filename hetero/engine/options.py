"""What a command gives the loop besides its searches and its backend."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from hetero.config.cluster import Request
from hetero.config.settings import Settings
from hetero.engine.backend import Job
from hetero.placement.policy import Policy
from hetero.record.events import Steered
from hetero.record.trial import TrialState
from hetero.search.interface import Finish, Search
from hetero.worker.messages import Result


class Jobs(Protocol):
    """Turns a trial's overrides into what its ranks run."""

    def folder(self, number: int, overrides: Sequence[str]) -> Path: ...

    def job(self, trial: TrialState) -> Job:
        """For its next attempt. Raises a `UsageError` for a trial that can't be run."""


@dataclass(frozen=True)
class Change:
    """A steering request that has passed its checks, and is ready to take effect."""

    event: Steered
    # The loop takes `n_jobs` and `time_budget` from them.
    settings: Settings
    # They take the place of the loop's, if the change concerns those.
    searches: Sequence[Search] | None
    finishes: Sequence[Finish]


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
    next_change: Callable[[], Change | None] = lambda: None
    # Reports change the policy's mind too. It is asked again for their sake at most this often.
    rethink_seconds: float = 0.2
    # The benchmarks put their baselines here.
    policy: type[Policy] = Policy
