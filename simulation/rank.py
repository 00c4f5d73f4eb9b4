"""A simulated attempt: the ranks' real report protocol, performed in simulated time.

Its checkpoints are real. Its weights are a checksum of the values that each of its steps was made
with, and are reported as `trace`. So a lost, repeated or foreign step shows in the history.
"""

import math
import zlib
from collections import deque
from collections.abc import Callable, Generator
from dataclasses import replace
from typing import Any

from hetero.cards.cuda import OUT_OF_MEMORY, TAKEN
from hetero.placement.capacity.ledger import Placement
from hetero.record.checkpoints import Checkpoints
from hetero.record.result_file import write_result_file
from hetero.worker.context import Context
from hetero.worker.messages import Ending, MemoryPeak, Message, ReportRules, Result, WorkerLimit
from hetero.worker.protocol import (
    Actions,
    DropSuperseded,
    ReceiveOrder,
    RemoveCheckpoints,
    ReportProtocol,
    ShareBestStep,
    WriteCheckpoint,
)
from simulation.world import Violation, World

# What a rank does in time. It yields the seconds to work for, or None to wait for an order.
Timeline = Generator[float | None, None, None]
_SLOW_SAVE_SECONDS = 20


def trained(weights: int, point: dict[str, Any], step: int) -> int:
    """The weights after one more step with these values."""
    return zlib.crc32(f"{weights} {step} {sorted(point.items())}".encode())


class _TaskFailed(Exception):
    """Stands for an error that the simulated task raises."""


class _SaveFailed(_TaskFailed):
    """Stands for one that its `save` raises."""


class SimulatedRank:
    """Runs the world's task as rank 0 of one attempt, from its creation on, with its faults."""

    def __init__(
        self,
        world: World,
        point: dict[str, Any],
        budget: int | None,
        placement: Placement,
        context: Context,
        rules: ReportRules,
        send: Callable[[Message | Result], None],
    ) -> None:
        self._world = world
        self._point = point
        self._budget = budget
        self._placement = placement
        self._context = context
        self._rules = rules
        self._send = send
        self._checkpoints = Checkpoints(context.folder, context.trial)
        self._begins_again = context.step > 0 and world.strikes(world.faults.ignored_checkpoint)
        self._protocol = ReportProtocol(
            rules, context, clock=lambda: world.time, has_read=lambda _: not self._begins_again
        )
        self._orders: deque[object] = deque()
        self._weights = 0
        self._gone = False
        self._waiting = False
        # Since when it has been waiting, or working.
        self._since = world.time
        self._timeline = self._run()
        self._resume()

    def tell(self, order: object) -> None:
        self._orders.append(order)
        if self._waiting:
            self._resume()

    def end(self, result: Result) -> None:
        if self._gone:
            return
        self._count_time()
        self._gone = True
        # A process that dies takes that figure with it.
        waited = 0.0 if result.how in (Ending.LOST, Ending.CRASHED) else self._protocol.waited
        self._send(replace(result, waited=waited, time=self._world.time))

    def _count_time(self) -> None:
        world = self._world
        trial = self._context.trial
        seconds = world.time - self._since
        self._since = world.time
        if self._waiting:
            self._protocol.waited += seconds
        else:
            world.worked[trial] = world.worked.get(trial, 0) + seconds

    def _resume(self) -> None:
        if self._gone:
            return
        self._count_time()
        self._waiting = False
        try:
            seconds = self._world.thaws_in(self._placement.nodes) or next(self._timeline, math.inf)
        except _TaskFailed as error:
            self.end(
                Result(
                    Ending.RAISED,
                    detail=str(error),
                    in_save=isinstance(error, _SaveFailed),
                    out_of_gpu_memory=bool(OUT_OF_MEMORY.search(str(error))),
                    card_taken=bool(TAKEN.search(str(error))),
                )
            )
            return
        if seconds is None:
            self._waiting = True
        else:
            self._world.after(seconds, self._resume)

    # The task.

    def _run(self) -> Timeline:
        world = self._world
        task = world.task
        trial = self._context.trial
        damage = self._load()
        if damage:
            return self.end(Result(Ending.DAMAGED, detail=damage))
        yield task.start_seconds
        if self._context.step and world.strikes(world.faults.bad_restore):
            world.unrestartable.add(trial)
            return self.end(Result(Ending.NOT_RESTORED, detail="The restore went wrong."))
        counts = task.worker_counts(trial)
        if counts:
            self._send(WorkerLimit(counts, "its batch has to be split evenly"))
        first = 1 if self._begins_again else self._context.step + 1
        length = self._budget or task.length(trial)
        for step in range(first, length + 1):
            seconds = task.seconds(trial, step, self._placement)
            yield math.inf if world.strikes(world.faults.hung_step) else seconds
            if world.strikes(world.faults.crash):
                return self.end(Result(Ending.CRASHED, detail="the process ended with SIGSEGV"))
            error = task.error(trial, step, self._placement)
            if error:
                raise _TaskFailed(error)
            if step == first:
                self._send_peak()
            self._weights = trained(self._weights, self._point, step)
            if task.reports and self._rules.listening:
                if world.strikes(world.faults.forbidden_restart):
                    world.unrestartable.add(trial)
                    yield from self._perform(self._protocol.forbid_restarts("It has two models."))
                yield from self._report(step)
                if self._protocol.must_unwind:
                    return self.end(Result(Ending.STOPPED))
        yield from self._return(
            Result(Ending.RETURNED, task.returns(trial, self._point, length), "None")
        )

    def _load(self) -> str | None:
        """Takes the weights from the checkpoint, or says how that is damaged."""
        world = self._world
        context = self._context
        if not context.checkpoint:
            return None
        file = context.checkpoint / "weights"
        if world.strikes(world.faults.damage):
            file.unlink()  # and not written over, since a clone's file is its donor's too
            file.write_text("1")
        damage = self._checkpoints.damage(context.step)
        if damage:
            self._excuse_lost_checkpoints()
        elif not self._begins_again:
            self._weights = int(file.read_text())
        return damage

    def _excuse_lost_checkpoints(self) -> None:
        """Tells the checks that the loss isn't the loop's fault."""
        self._world.saved[self._context.trial] = 0
        self._world.damaged.add(self._context.trial)

    def _send_peak(self) -> None:
        if self._rules.measures_memory and self._placement.group.gpu:
            memory = self._world.task.memory(self._context.trial, self._point)
            if memory:
                self._send(MemoryPeak(memory))

    def _report(self, step: int) -> Timeline:
        task = self._world.task
        trial = self._context.trial
        metrics = {**task.metrics(trial, self._point, step), "trace": self._weights}
        total = task.total(trial)
        if total and self._budget:
            total = self._budget
        if self._begins_again and step == 1:
            self._excuse_lost_checkpoints()
        actions = self._protocol.report(metrics, task.saves(trial, step), total, self._world.time)
        try:
            yield from self._perform(actions)
        except _SaveFailed:
            yield from self._perform(self._protocol.answer_save())
            raise

    def _return(self, result: Result) -> Timeline:
        world = self._world
        context = self._context
        if self._rules.listening and world.faults.latency:
            context.folder.mkdir(exist_ok=True)
            write_result_file(context.folder, context.trial, self._protocol.result_file(result))
            if self._budget is None:  # else the run is made again if the driver dies now
                world.returned.add(context.trial)
            yield world.delay()  # its exit handlers
        self.end(result)

    # The protocol's actions.

    def _perform(self, actions: Actions) -> Timeline:
        answer = None
        while True:
            try:
                action = actions.send(answer)
            except StopIteration:
                return
            answer = None
            if isinstance(action, ReceiveOrder):
                while action.wait and not self._orders:
                    yield None
                answer = self._orders.popleft() if self._orders else None
            elif isinstance(action, WriteCheckpoint):
                yield from self._write_checkpoint(action.step)
            elif isinstance(action, DropSuperseded):
                self._checkpoints.drop_superseded(**vars(action))
            elif isinstance(action, RemoveCheckpoints):
                self._checkpoints.remove_all()
            elif not isinstance(action, ShareBestStep):  # no other rank is simulated
                self._send(action)

    def _write_checkpoint(self, step: int) -> Timeline:
        world = self._world
        faults = world.faults
        seconds = world.task.save_seconds
        if world.strikes(faults.slow_save):
            seconds += _SLOW_SAVE_SECONDS
        yield math.inf if world.strikes(faults.hung_save) else seconds
        if world.strikes(faults.failing_save):
            raise _SaveFailed("OSError: the save failed")
        weights = str(self._weights)
        self._checkpoints.write(step, lambda folder: (folder / "weights").write_text(weights))
        if self._context.trial in world.saved:
            world.saved[self._context.trial] = step


def check_start(world: World, context: Context) -> None:
    """Notes an attempt's start. Its task must not have returned, nor have lost a checkpoint."""
    trial = context.trial
    if trial in world.void:
        world.void.discard(trial)
        world.returned.discard(trial)
    if trial in world.returned:
        raise Violation(f"trial {trial} runs again, although its task had returned")
    if context.step < world.saved.get(trial, 0) and trial not in world.unrestartable:
        raise Violation(f"trial {trial} has lost its checkpoint of step {world.saved[trial]}")
    world.saved[trial] = context.step
