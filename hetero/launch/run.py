"""The one way to run trials: a sweep, the launcher and `reproduce` each bring a `LaunchPlan`."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from hetero.engine.shutdown import Interrupted, Shutdown
from hetero.errors import UsageError
from hetero.node.backend import AgentBackend, BackendSpec, OpenBackend
from hetero.node.pool import NodePool
from hetero.placement.capacity.ledger import Ledger
from hetero.record.events import Finished
from hetero.record.recorder import Recorder
from hetero.record.requests import Inbox
from hetero.record.statuses import Outcome
from hetero.search.interface import Search
from hetero.text import say

# The engine brings NumPy, which is imported only once Ray is starting.
if TYPE_CHECKING:
    from hetero.engine.options import Jobs, LoopOptions
    from hetero.engine.trials import Trials

_WATCH_SECONDS = 0.25


@dataclass(frozen=True)
class Work:
    """The trials of a launch: which they are, what each runs, and by which rules."""

    searches: Sequence[Search]
    jobs: "Jobs"
    options: "LoopOptions"


class Engine(Protocol):
    """What runs the trials: the `Loop`, or Tune's own controller under `engine=tuner`."""

    trials: "Trials"

    def run(self) -> None: ...


class LaunchPlan(ABC):
    """What differs between launches. `run_launch` calls the methods in their order here."""

    # Whether the folder is claimed, so that `hetero stop` can leave requests in it.
    takes_requests = True

    def __init__(self, spec: BackendSpec, recorder: Recorder, shutdown: Shutdown) -> None:
        self.spec = spec
        self.recorder = recorder
        self.shutdown = shutdown

    def engine(self, backend: AgentBackend) -> Engine:
        """Builds the loop for this plan's work."""
        from hetero.engine.loop import Loop

        ledger = backend.pool.ledger
        work = self.work(ledger)
        return Loop(
            work.searches, work.jobs, backend, ledger, self.recorder, self.shutdown, work.options
        )

    @abstractmethod
    def work(self, ledger: Ledger) -> Work:
        """Says what to run on this cluster. It may still refuse, since nothing is recorded yet."""

    @contextmanager
    def recording(self, engine: Engine, pool: NodePool) -> Iterator[None]:
        """Makes the first writes to the record. The engine runs inside."""
        yield

    def close(self, outcome: Outcome, error: BaseException | None) -> None:
        """Ends the record, however the launch has ended. The cluster is gone by now."""
        try:
            if self.recorder.wrote:
                self.recorder.append(Finished(outcome=outcome.value))
        finally:
            warn(self.recorder.close())


def run_launch(plan: LaunchPlan, backend: OpenBackend) -> None:
    """Opens the backend, runs the plan's trials on it, and ends the record.

    It returns also after a signal, which `plan.shutdown` then has. A launch that has refused to go
    on raises its `UsageError` once the record is whole.
    """
    shutdown = plan.shutdown
    trials = None
    error = None
    with shutdown.listening():
        try:
            folder = plan.spec.folder
            requests = (
                _watching_requests(folder, shutdown) if plan.takes_requests else nullcontext()
            )
            with requests, backend(plan.spec) as opened:
                try:
                    engine = plan.engine(opened)
                    with plan.recording(engine, opened.pool):
                        trials = engine.trials
                        engine.run()
                finally:
                    shutdown.patient = True  # no signal may break off the cluster's shutdown
        except Interrupted:
            pass
        except BaseException as raised:
            error = raised
            raise
        finally:
            shutdown.patient = True
            plan.close(Outcome.ERROR if error else _outcome(trials, shutdown), error)
    if shutdown.refusal:
        raise UsageError(shutdown.refusal)


def _outcome(trials: "Trials | None", shutdown: Shutdown) -> Outcome:
    # A signal or the time budget that came when all had ended has stopped nothing.
    if (trials and trials.all_ended) or not shutdown.reason:
        return Outcome.DONE
    return Outcome(shutdown.reason)


@contextmanager
def _watching_requests(folder: Path, shutdown: Shutdown) -> Iterator[None]:
    """Passes the requests in the folder, such as those of `hetero stop`, on to `shutdown`.

    A thread does that, so that a stop is heard while Ray starts, and a slow disk delays no trial.
    """
    inbox = Inbox(folder)
    over = threading.Event()

    def watch() -> None:
        while not over.wait(_WATCH_SECONDS):
            for request in inbox.take():
                if request.trial is None:
                    shutdown.interrupt(request.by)
                else:
                    shutdown.cancels.append(request)

    thread = threading.Thread(target=watch, name="hetero-requests", daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


def warn(warnings: Iterable[str]) -> None:
    for text in warnings:
        say(f"Warning: {text}")
