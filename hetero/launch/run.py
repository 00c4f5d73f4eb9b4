"""The one way to run trials: a sweep, the launcher and `reproduce` each bring a `LaunchPlan`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Protocol

from hetero.engine.shutdown import Interrupted, Shutdown
from hetero.errors import UsageError
from hetero.launch.moved import take_in_strays
from hetero.launch.privacy import keeping_private
from hetero.node.backend import AgentBackend, BackendSpec, OpenBackend
from hetero.node.pool import NodePool
from hetero.placement.capacity.ledger import Ledger
from hetero.record.clock import every
from hetero.record.events import Created, Event, Finished
from hetero.record.held_folder import HeldFolder
from hetero.record.recorder import Recorder
from hetero.record.requests import Inbox, SteerRequest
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

    # Why `hetero steer` is refused, unless the loop takes its requests.
    cannot_be_steered: str | None = "Only a sweep can be steered, and this is the rerun of a trial."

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
    held = plan.recorder.held
    try:
        _run(plan, backend)
    except Exception:
        if not plan.recorder.has_moved:  # which explains any error
            raise
    if held and held.has_moved:
        for line in take_in_strays(held, plan.recorder.state):
            say(line)
        if not plan.recorder.state.has_launched:
            raise UsageError(
                f"The sweep's folder {held.opened_at} was moved or deleted while the sweep "
                "started. Nothing was run, so run the command again."
            )
        raise UsageError(held.describe_move())
    if shutdown.refusal:
        raise UsageError(shutdown.refusal)


def _run(plan: LaunchPlan, backend: OpenBackend) -> None:
    shutdown = plan.shutdown
    trials = None
    error = None
    with shutdown.listening():
        try:
            with _watching_folder(plan), backend(plan.spec) as opened:
                try:
                    engine = plan.engine(opened)
                    if plan.recorder.has_moved:
                        return
                    with keeping_private(plan.recorder), plan.recording(engine, opened.pool):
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


def _outcome(trials: "Trials | None", shutdown: Shutdown) -> Outcome:
    # A signal or the time budget that came when all had ended has stopped nothing.
    if (trials and trials.all_ended) or not shutdown.reason:
        return Outcome.DONE
    return Outcome(shutdown.reason)


@contextmanager
def _watching_folder(plan: LaunchPlan) -> Iterator[None]:
    """Tells `shutdown` if a claimed folder moves, and of its requests, such as `hetero stop`'s.

    A thread does that, so that a stop is heard while Ray starts, and a slow disk delays no trial.
    """
    recorder = plan.recorder
    shutdown = plan.shutdown
    held = recorder.held
    if held is None:
        yield
        return
    inbox = Inbox(held)

    def on_event(event: Event) -> None:
        if isinstance(event, Created):  # whose configs are about to be read from the old path
            _halt_if_moved(held, shutdown)

    def watch() -> None:
        _halt_if_moved(held, shutdown)
        for request in inbox.take():
            if isinstance(request, SteerRequest):
                if plan.cannot_be_steered:
                    inbox.refuse(request, plan.cannot_be_steered)
                else:
                    shutdown.steering.append((request, partial(inbox.refuse, request)))
            elif request.trial is None:
                shutdown.interrupt(request.by)
            else:
                shutdown.cancels.append(request)

    recorder.observers.append(on_event)
    with every(_WATCH_SECONDS, watch, "hetero-requests"):
        yield


def _halt_if_moved(held: HeldFolder, shutdown: Shutdown) -> None:
    if held.has_moved:
        shutdown.refuse(held.describe_move())


def warn(warnings: Iterable[str]) -> None:
    for text in warnings:
        say(f"Warning: {text}")
