"""Runs one trial again, stretch by stretch, each with the workers and cores that it had."""

import time
from collections.abc import Callable, Sequence

import ray
from ray.exceptions import RayError

from hetero.cluster.agent import BATCH
from hetero.cluster.attempt import Job, follow, kill_all
from hetero.cluster.nodes import Fleet
from hetero.engine.queue import Queue
from hetero.engine.run import begin_attempt
from hetero.placement.policy import Policy
from hetero.record.recorder import Recorder
from hetero.settings.schema import Request
from hetero.space.param_space import scaling_config
from hetero.worker.messages import Result


def rerun(
    number: int, plan: Sequence[tuple[Request, Callable[[], Job]]], fleet: Fleet, recorder: Recorder
) -> Result:
    """The result of the last stretch, or of the first that doesn't reach its `max_t`."""
    queue = Queue(fleet, Policy(fleet.ledger, move=False), recorder.note)
    try:
        for index, (request, make_job) in enumerate(plan, 1):
            queue.add(number, request, scaling_config(request, fleet.ledger.groups_for(request)))
            job = make_job()
            result = _run(number, job, queue, fleet, recorder)
            steps = recorder.state.trials[number].steps
            if index == len(plan) or result.how != "stopped" or steps != job.rules.max_t:
                break
            recorder.note("stopped", trial=number, step=steps, why="moved", error=None)
    finally:
        queue.close()
    return result


def _run(number: int, job: Job, queue: Queue, fleet: Fleet, recorder: Recorder) -> Result:
    while not (bindings := queue.bind()):
        if not queue.can_ever_start():
            return Result("lost", detail="no node is left that can run it")
        time.sleep(0.2)
    attempt = begin_attempt(bindings[0], job, fleet, recorder)
    try:
        asked = attempt.reports(job.context.step)
        while asked or attempt.futures:
            follow([attempt], timeout=0 if asked else 0.1)
            if asked and ray.wait([asked], timeout=0.1)[0]:
                try:
                    batch = ray.get(asked)[BATCH]
                except RayError:
                    asked = None
                    continue
                for report in batch.reports:
                    recorder.note("reported", trial=number, **report.fields())
                asked = None if batch.last else attempt.reports(recorder.state.trials[number].steps)
    finally:
        kill_all([attempt])
    queue.release(number)
    return attempt.result()
