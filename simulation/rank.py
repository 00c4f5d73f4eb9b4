"""A simulated attempt. It keeps to the protocol of `hetero.worker.link`, with real checkpoints.

Its weights are a checksum of the values that each of its steps was made with, and are reported
as `trace`. So a lost, repeated or foreign step shows in the history.
"""

import math
import zlib
from collections import deque
from collections.abc import Callable, Generator
from dataclasses import asdict, replace
from typing import Any

from hetero.placement.capacity.ledger import Placement
from hetero.record.checkpoints import Checkpoints
from hetero.record.receipts import ResultFile, write_result_file
from hetero.worker.context import Context
from hetero.worker.messages import (
    Leave,
    Leaving,
    Limit,
    Message,
    Peak,
    Recorded,
    Report,
    ReportRules,
    Result,
    Save,
    Saved,
    Stop,
)
from simulation.world import Violation, World

# It yields the seconds to work for, or None to wait for an order.
Course = Generator[float | None, None, None]
_MAX_AHEAD = 200


def trained(weights: int, point: dict[str, Any], step: int) -> int:
    return zlib.crc32(f"{weights} {step} {sorted(point.items())}".encode())


class _Raised(Exception):
    pass


class _SaveFailed(_Raised):
    pass


class Rank:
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
        self.placement = placement
        self._context = context
        self._rules = rules
        self._send = send
        self._checkpoints = Checkpoints(context.folder, context.trial)
        self._orders: deque[object] = deque()
        self._step = self._recorded = context.step
        self._rungs = [rung for rung in rules.rungs or () if rung > context.step]
        self._latest = context.step if context.checkpoint else None
        self._asked = rules.keep
        self._best = rules.best
        self._saved_at = world.time
        self._stop: Stop | None = None
        self._leave = self.gone = False
        self._recent: deque[Report] = deque(maxlen=_MAX_AHEAD + 1)
        self._waited = 0.0
        self._since = world.time
        self._waiting = False
        self._weights = 0
        self._course = self._run()
        self._resume()

    def tell(self, order: object) -> None:
        self._orders.append(order)
        if self._waiting:
            self._resume()

    def end(self, result: Result) -> None:
        if not self.gone:
            self._count_time()
            self.gone = True
            # A process that dies takes that figure with it.
            waited = 0.0 if result.how in ("lost", "crashed") else self._waited
            self._send(replace(result, waited=waited, time=self._world.time))

    def _count_time(self) -> None:
        world = self._world
        trial = self._context.trial
        seconds = world.time - self._since
        self._since = world.time
        if self._waiting:
            self._waited += seconds
        else:
            world.worked[trial] = world.worked.get(trial, 0) + seconds

    def _resume(self) -> None:
        if self.gone:
            return
        self._count_time()
        self._waiting = False
        try:
            seconds = self._world.thaws_in(self.placement.nodes) or next(self._course, math.inf)
        except _Raised as error:
            self.end(Result("raised", detail=str(error), in_save=isinstance(error, _SaveFailed)))
        else:
            self._waiting = seconds is None
            if seconds is not None:
                self._world.after(seconds, self._resume)

    def _run(self) -> Course:
        world = self._world
        task = self._world.task
        trial = self._context.trial
        if damage := self._load():
            return self.end(Result("damaged", detail=damage))
        yield task.start_seconds
        counts = task.worker_counts(trial)
        if counts:
            self._send(Limit(counts, "its batch has to be split evenly"))
        length = self._budget or task.length(trial)
        for step in range(self._step + 1, length + 1):
            seconds = task.seconds(trial, step, self.placement)
            yield math.inf if world.strikes(world.faults.hung_step) else seconds
            if world.strikes(world.faults.crash):
                return self.end(Result("crashed", detail="the process ended with SIGSEGV"))
            if error := task.error(trial, step, self.placement):
                raise _Raised(error)
            memory = self._rules.measures_memory and task.memory(trial, self._point)
            if memory and self.placement.group.gpu and step == self._context.step + 1:
                self._send(Peak(memory))
            self._weights = trained(self._weights, self._point, step)
            if task.reports and self._rules.listening:
                if self._rules.max_t is not None and step > self._rules.max_t:
                    return self.end(Result("stopped"))
                yield from self._report(task.saves(trial, step))
                if self._stop:
                    return self.end(Result("stopped"))
        values = task.returns(trial, self._point, length)
        if self._rules.listening and world.faults.latency:
            unsure = [asdict(report) for report in self._recent if report.step > self._recorded]
            self._context.folder.mkdir(exist_ok=True)
            write_result_file(self._context.folder, trial, ResultFile(values, "None", unsure))
            if self._budget is None:  # else the run is made again if the driver dies now
                world.returned.add(trial)
            yield world.delay()  # its exit handlers
        self.end(Result("returned", values, "None"))

    def _load(self) -> str | None:
        world = self._world
        context = self._context
        if not context.checkpoint:
            return None
        file = context.checkpoint / "weights"
        if world.strikes(world.faults.damage):
            file.unlink()  # and not written over, since a clone's file is its donor's too
            file.write_text("1")
        if damage := self._checkpoints.damage(context.step):
            world.saved[context.trial] = 0
            world.damaged.add(context.trial)
            return damage
        self._weights = int(file.read_text())
        return None

    def _report(self, can_save: bool) -> Course:
        rules = self._rules
        task = self._world.task
        trial = self._context.trial
        self._step = step = self._step + 1
        metrics = {**task.metrics(trial, self._point, step), "trace": self._weights}
        total = task.total(trial) and (self._budget or task.total(trial))
        self._recent.append(Report(step, metrics, self._world.time, can_save, total, self._waited))
        self._waited = 0.0
        self._send(self._recent[-1])
        score = metrics.get(rules.metrics[0]) if rules.metrics else None
        finite = score is not None and math.isfinite(score)
        sign = -1 if rules.maximize else 1
        improved = finite and (self._best is None or sign * score < sign * self._best[1])  # type: ignore[operator]
        due = self._world.time - self._saved_at >= rules.checkpoint_every
        last = step in (total, rules.max_t)
        wanted = can_save and (due or ((last or improved) and rules.keep_best))
        judged = score is not None and (rules.rungs is None or not finite)
        if score is not None and self._rungs and step >= self._rungs[0]:
            judged = True
            self._rungs = [rung for rung in self._rungs if rung > step]
        judged |= can_save and rules.rungs is None
        yield from self._listen(can_save, step if wanted or judged else step - _MAX_AHEAD)
        leaves = (
            can_save and not self._stop and ((self._leave and not last) or step == rules.leave_at)
        )
        if leaves:
            self._stop = Stop(save=True)
        if self._stop and self._stop.save and can_save:
            yield from self._listen(can_save, step)
        if can_save and (self._stop.save if self._stop else wanted):
            if score is not None and improved and rules.keep_best:
                self._best = (step, score)
            yield from self._save()
            if leaves:
                self._send(Leaving())

    def _listen(self, can_save: bool, until: int) -> Course:
        while not (self._stop and not self._stop.save):
            if not self._orders:
                if self._recorded >= until:
                    return
                yield None
                continue
            order = self._orders.popleft()
            if isinstance(order, Recorded):
                self._recorded = order.step
            elif isinstance(order, Stop):
                self._stop = order
            elif isinstance(order, Leave):
                self._leave = True
            elif isinstance(order, Save):
                if can_save:
                    self._asked = self._step
                    yield from self._save()
                self._send(Saved(self._step if can_save else None))

    def _save(self) -> Course:
        world = self._world
        faults = self._world.faults
        if self._latest != self._step:
            slow = 20 * world.strikes(faults.slow_save)
            yield math.inf if world.strikes(faults.hung_save) else world.task.save_seconds + slow
            if world.strikes(faults.failing_save):
                raise _SaveFailed("OSError: the save failed")
            weights = str(self._weights)
            self._checkpoints.write(self._step, lambda to: (to / "weights").write_text(weights))
            self._latest = self._step
            self._saved_at = world.time
            if self._context.trial in world.saved:
                world.saved[self._context.trial] = self._step
        self._checkpoints.keep_only([self._latest, self._asked, self._best and self._best[0]])


def check_start(world: World, context: Context) -> None:
    trial = context.trial
    if trial in world.void:
        world.void.discard(trial)
        world.returned.discard(trial)
    if trial in world.returned:
        raise Violation(f"trial {trial} runs again, although its task had returned")
    if context.step < world.saved.get(trial, 0):
        raise Violation(f"trial {trial} has lost its checkpoint of step {world.saved[trial]}")
    world.saved[trial] = context.step
