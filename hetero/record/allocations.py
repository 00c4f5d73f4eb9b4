"""The sweep's SLURM jobs, and how much of what they held the trials have used."""

from collections import defaultdict

from hetero.record.events import (
    Allocated,
    AttemptStopped,
    Ended,
    Event,
    Finished,
    Launched,
    Started,
)


class Allocations:
    """Times are in seconds, of a `GPU` or, in a group without any, of a `core`."""

    def __init__(self) -> None:
        # The latest event of each job that hasn't ended.
        self.jobs: dict[str, Allocated] = {}
        self.count = 0
        self.allocated: defaultdict[str, float] = defaultdict(float)
        self.used: defaultdict[str, float] = defaultdict(float)
        self._units: dict[str, str] = {}
        self._began: dict[str, float] = {}
        self._attempts: dict[int, tuple[str, float, float]] = {}
        self._latest = 0.0

    def apply(self, event: Event) -> None:
        if isinstance(event, Launched | Finished):
            # After a crash, all is taken to have ended with the journal's last line.
            self._end_all(self._latest if isinstance(event, Launched) else event.time)
        elif isinstance(event, Allocated):
            self._on_allocated(event)
        elif isinstance(event, Started) and event.group in self._units:
            unit = self._units[event.group]
            amount = len(event.workers) * (event.gpu if unit == "GPU" else event.cpu)
            self._attempts[event.trial] = (unit, amount, event.time)
        elif isinstance(event, AttemptStopped | Ended):
            self._end_attempt(event.trial, event.time)
        self._latest = max(self._latest, event.time)

    def _on_allocated(self, event: Allocated) -> None:
        self._units[event.group] = "GPU" if event.cards else "core"
        self.count += event.job not in self.jobs
        self.jobs[event.job] = event
        if event.state == "ended":
            self._end_job(event.job, event.time)
        elif event.state != "pending":
            self._began[event.job] = min(event.began or event.time, event.time)

    def _end_job(self, job: str, time: float) -> None:
        event = self.jobs.pop(job)
        began = self._began.pop(job, time)
        self.allocated[self._units[event.group]] += (event.cards or event.cpus) * (time - began)

    def _end_attempt(self, trial: int, time: float) -> None:
        if trial in self._attempts:
            unit, amount, began = self._attempts.pop(trial)
            self.used[unit] += amount * (time - began)

    def _end_all(self, time: float) -> None:
        for job in list(self.jobs):
            self._end_job(job, time)
        for trial in list(self._attempts):
            self._end_attempt(trial, time)
