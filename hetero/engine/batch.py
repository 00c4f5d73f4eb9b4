"""Runs a fixed set of jobs through the queue. With nothing to search or prune, Tune has no part."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from hetero.cluster.attempt import Attempt, Job, follow, kill_all
from hetero.cluster.nodes import Fleet
from hetero.engine.outcomes import MAX_LOSSES
from hetero.engine.queue import Binding, Queue
from hetero.placement.policy import Policy
from hetero.settings.schema import Request
from hetero.space.param_space import scaling_config
from hetero.worker.messages import Result

_NEWS = {
    "node_joined": "The node {node} has joined.",
    "node_lost": "The node {node} is lost.",
    "warned": "{text}",
}


def run_batch(
    fleet: Fleet,
    jobs: Mapping[int, Job],
    requests: Mapping[int, Request],
    n_jobs: int | None,
    say: Callable[[str], None],
) -> dict[int, Result]:
    def note(event: str, **fields: Any) -> None:
        if event == "held" and fields["outside"]:
            say(f"Job #{fields['trial']} waits: {fields['reason']}")
        elif event in _NEWS:
            say(_NEWS[event].format(**fields))

    def wait(number: int, back: bool = False) -> None:
        request = requests[number]
        queue.add(number, request, scaling_config(request, fleet.ledger.groups_for(request)), back)

    queue = Queue(fleet, Policy(fleet.ledger, move=False, n_jobs=n_jobs), note)
    running: dict[Attempt, Binding] = {}
    results: dict[int, Result] = {}
    losses: Counter[int] = Counter()
    for number in jobs:
        wait(number)
    try:
        while running or queue.can_ever_start():
            for binding in queue.bind():
                fleet.warm_up(binding.reservation.placement)
                running[Attempt(fleet, binding.reservation, jobs[binding.trial])] = binding
            queue.give_back()
            follow(list(running), timeout=0.2)
            for attempt in [attempt for attempt in running if not attempt.futures]:
                binding, result = running.pop(attempt), attempt.result()
                queue.release(binding.trial)
                if result.how == "lost" and losses[binding.trial] < MAX_LOSSES:
                    losses[binding.trial] += 1
                    wait(binding.trial, back=True)
                else:
                    results[binding.trial] = result
    finally:
        kill_all(list(running))
        queue.close()
    stranded = Result("lost", detail="no node is left that can run it")
    return {number: results.get(number, stranded) for number in jobs}
