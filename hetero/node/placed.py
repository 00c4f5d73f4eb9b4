"""Runs attempts whose places are given, for `hetero doctor` and `hetero reproduce --here`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from hetero.engine.backend import Denied, Exited, Granted, Job, Kill, Messages, NodeDown
from hetero.errors import UsageError
from hetero.node.attempt import ReportQueue
from hetero.node.backend import AgentBackend
from hetero.placement.capacity.ledger import Placement
from hetero.worker.context import Context
from hetero.worker.messages import Ending, Message, ReportRules, Result


@dataclass(frozen=True)
class PlacedAttempt:
    """An attempt whose place is given, so that it needs no search and no policy."""

    job: Job
    placement: Placement
    context: Context
    rules: ReportRules


def run_placed(
    backend: AgentBackend,
    attempts: Sequence[PlacedAttempt],
    on_message: Callable[[Message], None] = lambda message: None,
    seconds: float = math.inf,
) -> list[Result]:
    """Runs them all at once, and lets each go on after every report, for at most `seconds`."""
    results: dict[int, Result] = {}
    overdue: set[int] = set()
    deadlines: dict[int, float] = {}
    grant_by = backend.now() + seconds
    for index, attempt in enumerate(attempts):
        backend.reserve(index, attempt.job, attempt.placement)
    while len(results) < len(attempts):
        for event in backend.poll(math.inf):
            if isinstance(event, Granted):
                attempt = attempts[event.trial]
                backend.reassign(event.trial, attempt.placement)  # Ray may have picked other cards
                backend.start(event.trial, attempt.job, attempt.context, attempt.rules)
                deadlines[event.trial] = backend.now() + seconds
            elif isinstance(event, Denied):
                backend.release(event.trial)
                attempt = attempts[event.trial]
                if backend.now() < grant_by:
                    backend.reserve(event.trial, attempt.job, attempt.placement)
                else:
                    detail = f"it got no room in {seconds:g} s"
                    results[event.trial] = Result(Ending.LOST, detail=detail)
            elif isinstance(event, Messages):
                queue = ReportQueue(partial(backend.tell, event.trial), event.messages)
                while queue:
                    on_message(queue.take())
                    queue.acknowledge()
            elif isinstance(event, Exited):
                results[event.trial] = event.result
                backend.release(event.trial)
            elif isinstance(event, NodeDown) and event.lost:
                raise UsageError(f"hetero's agent doesn't start on {event.node.name}.")
        for index in deadlines.keys() - results.keys() - overdue:
            if backend.now() > deadlines[index]:
                overdue.add(index)
                backend.tell(index, Kill())
    for index in overdue:
        results[index] = Result(Ending.CRASHED, detail=f"it hadn't ended after {seconds:g} s")
    return [results[index] for index in range(len(attempts))]
