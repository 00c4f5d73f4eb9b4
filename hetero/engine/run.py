"""A trial that Tune knows, and what it holds at the moment."""

import time
from dataclasses import dataclass
from typing import Any

from ray.tune.experiment import Trial

from hetero.cluster.attempt import Attempt, Job
from hetero.cluster.nodes import Fleet
from hetero.engine.outcomes import Again, End
from hetero.engine.queue import Binding
from hetero.engine.roster import Entry
from hetero.placement.capacity.ledger import Placement
from hetero.record.recorder import Recorder
from hetero.settings.schema import Request

# For trials to reach their next report and save. SLURM kills 30 s after its SIGTERM.
HALT_SECONDS = 20
GRACE_SECONDS = 2


def begin_attempt(binding: Binding, job: Job, fleet: Fleet, recorder: Recorder) -> Attempt:
    placement, nodes = binding.reservation.placement, fleet.nodes
    fleet.warm_up(placement)
    recorder.note(
        "started",
        trial=binding.trial,
        step=job.context.step,
        group=placement.group.name,
        cpu=placement.group.cpu,
        gpu=placement.group.gpu,
        workers=[{"node": nodes[slot.node].name, "cards": slot.cards} for slot in placement.slots],
        declared=any(slot.cards and nodes[slot.node].declared for slot in placement.slots),
        reason=binding.reason,
    )
    return Attempt(fleet, binding.reservation, job)


@dataclass(eq=False)
class Run:
    entry: Entry
    request: Request
    config: dict[str, Any] | None = None
    binding: Binding | None = None
    attempt: Attempt | None = None
    # What the sweep has decided for the attempt, before that has ended.
    verdict: End | Again | None = None
    # Where it ran before its last move.
    came_from: Placement | None = None
    first_step: int = 0
    seconds_before: float = 0.0
    can_save: bool = False
    # Tune has had all of the attempt's reports.
    drained: bool = False

    @property
    def over(self) -> bool:
        """The attempt's ranks are gone, and none of its reports is still to be judged."""
        let_go = self.entry.tune.status in (Trial.PAUSED, Trial.TERMINATED)
        ended = self.attempt is not None and not self.attempt.futures
        return ended and (self.drained or let_go or isinstance(self.verdict, End))

    def begin(self, job: Job, fleet: Fleet, recorder: Recorder) -> Attempt:
        assert self.binding
        self.attempt = begin_attempt(self.binding, job, fleet, recorder)
        self.first_step = job.context.step
        self.seconds_before, self.can_save = self.entry.state.seconds, job.context.step > 0
        return self.attempt

    def stop(self, verdict: End | Again, seconds: float | None = None) -> None:
        if not isinstance(self.verdict, End):
            self.verdict = verdict
            if self.attempt:
                self.attempt.stop(seconds=seconds)

    def check(self, timeout: float | None) -> None:
        """Stops an attempt that the scheduler has paused, or that has run for too long."""
        if self.attempt is None or self.verdict:
            return
        ran = self.seconds_before + time.monotonic() - self.attempt.began
        if self.entry.tune.status == Trial.PAUSED:
            self.stop(Again("paused"))
        elif timeout and ran > timeout and self.attempt.futures:
            error = f"it ran for longer than trial_timeout ({timeout:g} s)"
            self.stop(End("timed_out", error=error), GRACE_SECONDS)

    def halt(self, reason: str, urgent: bool) -> None:
        assert self.attempt
        if urgent:
            self.attempt.kill()
        elif self.verdict is None:
            self.verdict = Again(reason)
            # Only a task that saves has something to gain from reaching its next report.
            patient = self.can_save and reason != "disk_full"
            self.attempt.stop(patient, HALT_SECONDS if patient else GRACE_SECONDS)
        else:
            self.attempt.allow(HALT_SECONDS)
