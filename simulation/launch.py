"""Puts the real loop on a simulated backend, as the driver puts it on Ray."""

import os
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hetero.config.cluster import Group, Request
from hetero.engine.backend import Job
from hetero.engine.loop import Loop
from hetero.engine.options import LoopOptions
from hetero.engine.shutdown import Shutdown
from hetero.launch.rerun import Rerun
from hetero.placement.capacity.ledger import Ledger
from hetero.record.events import Budgeted, Cloned, Event, Launched, Reopened
from hetero.record.journal import read_events
from hetero.record.recorder import Recorder
from hetero.record.state import read_state
from hetero.record.trial import TrialState
from hetero.search.interface import Search
from simulation.backend import SimulatedBackend, SimulatedJob
from simulation.tenants import SharedMachines
from simulation.world import World


def scratch() -> "tempfile.TemporaryDirectory[str]":
    """A temporary folder, in memory if it can be: checkpoints and the journal wait for a disk."""
    return tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None)


class AtOnce(Executor):
    """Runs a function at once, since the virtual clock can't wait for a thread."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(function(*args, **kwargs))
        return future


@dataclass(frozen=True)
class SimulatedJobs:
    """Gives each trial a folder and a job, with no config to compose."""

    home: Path
    request_of: Callable[[TrialState], Request]

    def folder(self, number: int, overrides: Sequence[str]) -> Path:
        return self.home / str(number)

    def job(self, trial: TrialState) -> Job:
        return SimulatedJob(self.request_of(trial), point=trial.point, budget=trial.budget)


class SimulatedLaunch:
    """The real loop, ledger and recorder of one launch, on a simulated backend."""

    def __init__(
        self,
        world: World,
        groups: Sequence[Group],
        searches: Sequence[Search],
        jobs: SimulatedJobs,
        options: LoopOptions,
        *,
        time_budget: float | None = None,
        on_disk: bool = True,
        shared: SharedMachines | None = None,
        user: int = 0,
    ) -> None:
        """With a journal in the jobs' folder, this is a resume."""
        self.backend = SimulatedBackend(world, groups, shared, user)
        self.ledger = Ledger(world.nodes.values(), groups)
        self.recorder = Recorder(jobs.home, read_state(jobs.home), lambda: world.time, on_disk)
        self.shutdown = Shutdown(time_budget, lambda: world.time)
        self._objective = options.settings.objective
        self.loop = Loop(
            searches, jobs, self.backend, self.ledger, self.recorder, self.shutdown, options
        )
        self.recorder.observers.append(self._note_void)

    def _note_void(self, event: Event) -> None:
        """What a clone's old attempt still saves or returns doesn't count, nor an old budget's."""
        if isinstance(event, Cloned):
            self.backend.world.saved.pop(event.trial, None)
            self.backend.world.void.add(event.trial)
        elif isinstance(event, Budgeted):
            self.backend.world.saved.pop(event.trial, None)
        elif isinstance(event, Reopened):  # its checkpoints may have made room for better trials'
            self.backend.world.saved.pop(event.trial, None)
            self.backend.world.returned.discard(event.trial)

    def open(self, rerun: Rerun | None = None, **launched: Any) -> Loop:
        again = rerun or Rerun()
        again.remove_result_files(self.recorder.folder)
        self.recorder.append(Launched(**vars(self._objective), **launched))
        again.set_aside(self.recorder.folder, self.recorder.state)
        self.loop.replay(read_events(self.recorder.folder))
        return self.loop
