"""A rank's side of its channel: sends reports, saves checkpoints, and obeys the sweep."""

import contextlib
import math
import os
import select
import signal
import socket
import threading
import time
from collections import deque
from dataclasses import asdict, replace
from typing import Any

from hetero.record.checkpoints import Checkpoints
from hetero.record.receipts import Receipt, write_receipt
from hetero.worker.collective import Follower, Leader, SaveFunction
from hetero.worker.messages import (
    Leave,
    Leaving,
    RankSpec,
    Recorded,
    Report,
    Result,
    Save,
    Saved,
    Stop,
    frame,
    receive,
)
from hetero.worker.reporting import Stopped

# How far a task may run ahead of the journal before `report` waits.
_MAX_AHEAD = 200
_LAST_STEP_SECONDS = 20
# Less than the 20 s after which a halted task is killed, so that it can still unwind.
_PATIENCE_SECONDS = 15


class Link:
    """`report` waits for the driver only where the scheduler decides, and before it saves."""

    def __init__(self, channel: socket.socket, spec: RankSpec) -> None:
        context = spec.context
        self.stopped = self.signalled = False
        self._channel, self._rules = channel, spec.rules
        self._pid, self._lock = os.getpid(), threading.RLock()
        self._context, self._environment = context, spec.environment
        # A Ray Train trial has one process here, however many workers it has.
        self._in_step = spec.rules.listening and not spec.alone
        self._leader: Leader | None = None
        self._follower: Follower | None = None
        self._reports = spec.rules.listening and context.rank == 0
        self._step = self._recorded = context.step
        self._rungs = [rung for rung in spec.rules.rungs or () if rung > context.step]
        self._stop: Stop | None = None
        self._can_save = self._asked_to_move = self._goes_on = False
        self._recent: deque[Report] = deque(maxlen=_MAX_AHEAD + 1)
        self._checkpoints = Checkpoints(context.folder, context.trial)
        self._saved_at, self._clock_offset = time.monotonic(), spec.clock_offset
        self._patient_until: float | None = None
        self._best = spec.rules.best
        self._latest = context.step if context.checkpoint else None
        self._asked, self._waited = spec.rules.keep, 0.0

    def report(
        self,
        metrics: dict[str, Any],
        save: SaveFunction | None,
        total: int | None,
        collective: bool,
    ) -> None:
        if os.getpid() != self._pid:
            raise RuntimeError(
                "hetero.report was called in a child process of the task. Pass the metrics to "
                "the task's own process, and report there."
            )
        with self._lock:
            if collective and self._context.world_size > 1 and self._in_step and not self.stopped:
                self._report_together(metrics, save, total)
            elif self._reports and not self.stopped:
                self._report(metrics, save, total)
            else:
                self._listen(None, until=0)
            if self._stop and (self.stopped or not self._goes_on):
                self.stopped = True
                raise Stopped

    def returned(self, result: Result) -> None:
        if self._reports and not self.stopped and os.getpid() == self._pid:
            unsure = [asdict(report) for report in self._recent if report.step > self._recorded]
            receipt = Receipt(result.values, result.detail, unsure)
            with contextlib.suppress(OSError):
                write_receipt(self._checkpoints.job_folder, self._checkpoints.trial, receipt)

    def finish(self, result: Result) -> None:
        self._send(replace(result, waited=self._waited))

    def _send(self, message: object) -> None:
        with self._lock, contextlib.suppress(OSError):
            self._channel.sendall(frame(message))

    def handle_sigterm(self) -> None:
        """SLURM signals every process at once. A task that can save gets to its next report."""

        def handle(number: int, _: Any) -> None:
            if self._context.rank:
                # Rank 0 needs this rank to finish the step that it will save.
                timer = threading.Timer(_LAST_STEP_SECONDS, os._exit, [128 + number])
                timer.daemon = True
                timer.start()
                return
            if not self._can_save:
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)
            self.signalled, self._stop = True, self._stop or Stop(save=True)

        def restore_in_child() -> None:
            if signal.getsignal(signal.SIGTERM) is handle:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)

        signal.signal(signal.SIGTERM, handle)
        os.register_at_fork(after_in_child=restore_in_child)

    def _hopes_to_save(self) -> bool:
        """A task that offers a checkpoint only now and then may go on to its next one."""
        self._patient_until = self._patient_until or time.monotonic() + _PATIENCE_SECONDS
        return time.monotonic() < self._patient_until

    def _report_together(
        self, metrics: dict[str, Any], save: SaveFunction | None, total: int | None
    ) -> None:
        if self._context.rank:
            self._follower = self._follower or Follower(self._environment)
            self._stop = Stop() if self._follower.follow(save) else None
        else:
            self._leader = self._leader or Leader(self._environment, self._context.world_size - 1)
            self._report(metrics, save and self._leader.together(save), total)
            self._leader.dismiss(stop=self._stop is not None and not self._goes_on)

    def _report(
        self, metrics: dict[str, Any], save: SaveFunction | None, total: int | None
    ) -> None:
        rules, self._goes_on = self._rules, False
        if rules.max_t is not None and self._step >= rules.max_t:
            self._stop = Stop()
            return
        self._step += 1
        self._can_save |= save is not None
        now, waited, self._waited = time.time() + self._clock_offset, self._waited, 0.0
        self._recent.append(Report(self._step, metrics, now, save is not None, total, waited))
        self._send(self._recent[-1])
        score = self._score(metrics)
        improved = score is not None and self._improves(score)
        due = time.monotonic() - self._saved_at >= rules.checkpoint_every
        last = self._step in (total, rules.max_t)
        wanted = save is not None and (due or ((last or improved) and rules.keep_best))
        # A checkpoint is never ahead of the journal, or a crash could lose the steps between.
        waits = wanted or (score is not None and self._is_judged(score))
        self._listen(save, until=self._step if waits else self._step - _MAX_AHEAD)
        if self._stop and self._stop.save and not save and (self._can_save or self._latest):
            self._goes_on = self._hopes_to_save()
        asked = (self._asked_to_move and not last) or self._step == rules.leave_at
        moves = asked and save is not None and not self._stop
        if moves:
            self._stop = Stop(save=True)
        if self._stop and self._stop.save and save:
            self._listen(save, until=self._step)
        if save and (self._stop.save if self._stop else wanted):
            if score is not None and improved and rules.keep_best:
                self._best = (self._step, score)
            self._save(save)
            if moves:
                self._send(Leaving())

    def _score(self, metrics: dict[str, Any]) -> float | None:
        """The first objective, or any that has diverged."""
        found: list[Any] = [metrics.get(name) for name in self._rules.metrics]
        if not found or not all(isinstance(value, int | float) for value in found):
            return None
        return float(next((value for value in found if not math.isfinite(value)), found[0]))

    def _improves(self, score: float) -> bool:
        if not math.isfinite(score) or self._best is None:
            return math.isfinite(score)
        return score > self._best[1] if self._rules.maximize else score < self._best[1]

    def _is_judged(self, score: float) -> bool:
        reached = bool(self._rungs) and self._step >= self._rungs[0]
        self._rungs = [rung for rung in self._rungs if rung > self._step]
        return reached or self._rules.rungs is None or not math.isfinite(score)

    def _listen(self, save: SaveFunction | None, until: int) -> None:
        """Take in what has arrived, and wait until the step `until` is recorded."""
        while not (self._stop and not self._stop.save):
            if self._recorded >= until and not _readable(self._channel):
                return
            began = time.monotonic()
            try:
                message = receive(self._channel)
            except EOFError:
                message = Stop()
            self._waited += time.monotonic() - began
            if isinstance(message, Recorded):
                self._recorded = message.step
            elif isinstance(message, Stop):
                self._stop = message
            elif isinstance(message, Leave):
                self._asked_to_move = True
            elif isinstance(message, Save):
                if save:
                    self._asked = self._step
                    self._save(save)
                self._send(Saved(self._step if save else None))

    def _save(self, save: SaveFunction) -> None:
        if self._latest != self._step:
            self._checkpoints.write(self._step, save)
            self._latest, self._saved_at = self._step, time.monotonic()
        # PBT may still hand the checkpoint that it asked for to another trial.
        self._checkpoints.keep_only([self._latest, self._asked, self._best and self._best[0]])


def _readable(channel: socket.socket) -> bool:
    poll = select.poll()
    poll.register(channel, select.POLLIN)
    return bool(poll.poll(0))
