"""What a command gives the loop besides its searches and its backend."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from hetero.config.schema import Request, Settings
from hetero.engine.backend import Job
from hetero.placement.policy import Policy
from hetero.record.trial import Objective, TrialState
from hetero.worker.messages import Result


class Jobs(Protocol):
    """Turns a trial's overrides into what its ranks run."""

    def folder(self, number: int, overrides: Sequence[str]) -> Path: ...

    def job(self, trial: TrialState) -> Job:
        """For its next attempt. Raises a `UsageError` for a trial that can't be run."""


@dataclass(frozen=True)
class LoopOptions:
    # Every kind of request that is known to fit the cluster.
    requests: tuple[Request, ...]
    objective: Objective = field(default_factory=Objective)
    n_jobs: int | None = None
    move: bool = False
    retries: int = 0
    trial_timeout: float | None = None
    checkpoint_every: float = float("inf")
    keep_checkpoints: int = 0
    busy_cards: str = "last"
    # False for the launcher, whose tasks have no reports or checkpoints, and are all tried.
    listening: bool = True
    # Called with a trial's number and the result of each of its attempts.
    on_result: Callable[[int, Result], None] = lambda trial, result: None
    # Reports change the policy's mind too. It is asked again for their sake at most this often.
    rethink_seconds: float = 0.2
    # The benchmarks put their baselines here.
    policy: type[Policy] = Policy

    @classmethod
    def of_sweep(cls, settings: Settings, requests: tuple[Request, ...]) -> "LoopOptions":
        names = ("objective", "n_jobs", "move", "retries", "trial_timeout", "checkpoint_every")
        shared = {name: getattr(settings, name) for name in (*names, "keep_checkpoints")}
        return cls(requests, busy_cards=settings.cluster.busy_cards, **shared)
