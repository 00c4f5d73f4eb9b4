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
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

from hetero.record.checkpoints import Checkpoints
from hetero.record.files import DiskFull, stays_full
from hetero.record.receipts import ResultFile, write_result_file
from hetero.worker import restarts
from hetero.worker.best_step import BestStep
from hetero.worker.cards import PeakMemory
from hetero.worker.collective import Follower, Leader, SaveFunction, meeting_place
from hetero.worker.context import has_read
from hetero.worker.messages import (
    Closing,
    Leave,
    Leaving,
    Limit,
    Peak,
    RankSpec,
    Recorded,
    Remark,
    Report,
    Result,
    Save,
    Saved,
    Stop,
    frame,
    receive,
)
from hetero.worker.reporting import Stopped, Sweep, closing_metrics
from hetero.worker.stretch import Stretch

# How far a task may run ahead of the journal before `report` waits.
_MAX_AHEAD = 200
_LAST_STEP_SECONDS = 20
# Less than the 20 s after which a halted task is killed, so that it can still unwind.
_PATIENCE_SECONDS = 15


class Link:
    """`report` waits for the driver only where the scheduler decides, and before it saves."""

    def __init__(self, channel: socket.socket, spec: RankSpec) -> None:
        context = spec.context
        self.sweep = Sweep(spec.rules.metrics, spec.rules.first_workers)
        self.stopped = self.stopped_a_child = self.signalled = self.task_runs = False
        # What the latest call of `save` raised. The task may have caught it.
        self.save_error: Exception | None = None
        self._channel = channel
        self._rules = spec.rules
        # A descendant's `save` may send, through another thread, while its report holds the first.
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._sending = threading.RLock()
        self._context = context
        self._environment = spec.environment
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
        self._saved_at = time.monotonic()
        self._clock_offset = spec.clock_offset
        self._patient_until: float | None = None
        self.best = BestStep(spec, self.remark)
        self._closing: dict[str, Any] = {}
        self._latest = context.step if context.checkpoint else None
        self._asked = spec.rules.keep
        self._waited = 0.0
        self._just_restarted = context.step > 0
        # The other ranks wait for rank 0. If they slept too, each would stretch the other's sleep.
        self._stretch = Stretch(1 if context.rank else spec.speed)
        # What came during a stretch. It is obeyed after the report, which has the `save`.
        self._unread: deque[object] = deque()
        measures = spec.rules.measures_memory and context.accelerator == "gpu"
        self._peak = PeakMemory() if measures and context.rank == 0 else None

    def task_begins(self) -> None:
        self._stretch.begin()
        self.task_runs = True

    def report(
        self,
        metrics: dict[str, Any],
        save: SaveFunction | None,
        total: int | None,
        collective: bool,
    ) -> None:
        with self._lock, self._stretched(save, total):
            if collective and self._context.world_size > 1 and self._in_step and not self.stopped:
                self._report_together(metrics, save, total)
            elif self._reports and not self.stopped:
                self._report(metrics, save, total)
            else:
                self._listen(None, until=0)
            if self._stop and (self.stopped or not self._goes_on):
                self.stopped = True
                raise Stopped

    def close(self, metrics: dict[str, Any]) -> None:
        if self._reports and metrics:
            self._closing.update(metrics)
            self._send(Closing(metrics))

    def limit_workers(self, counts: tuple[int, ...], reason: str) -> None:
        if self._reports:
            self._send(Limit(counts, reason))

    def returned(self, value: object, result: Result) -> None:
        if os.getpid() != self._pid:
            return
        self._stretch.sleep(lambda: self._must_wake(can_move=False))
        if not self._reports:
            return
        try:
            self.close(closing_metrics(value))
        except Exception as error:  # a mapping's own methods can raise anything
            self.remark(f"The mapping that a task returned isn't recorded: {error!r:.300}")
        if not self.stopped:
            unsure = [_kept(report) for report in self._recent if report.step > self._recorded]
            receipt = ResultFile(result.values, result.detail, unsure, self._closing)
            with contextlib.suppress(OSError):
                write_result_file(self._checkpoints.job_folder, self._checkpoints.trial, receipt)

    @contextlib.contextmanager
    def _stretched(self, save: SaveFunction | None, total: int | None) -> Iterator[None]:
        """Stretches the step that has just ended. The time inside belongs to no step."""
        can_move = save is not None and self._step + 1 not in (total, self._rules.max_t)
        try:
            self._stretch.sleep(lambda: self._must_wake(can_move))
            yield
        finally:
            self._stretch.begin()

    def _must_wake(self, can_move: bool) -> bool:
        if self._stop or (can_move and self._asked_to_move):
            return True
        urgent = (Stop, Leave) if can_move else (Stop,)
        with self._lock:
            while not any(isinstance(message, urgent) for message in self._unread):
                if not _readable(self._channel):
                    return False
                self._unread.append(self._receive())
            return True

    def _receive(self) -> object:
        try:
            return receive(self._channel)
        except EOFError:
            return Stop()

    def remark(self, text: str) -> None:
        if self._context.rank == 0 and os.getpid() == self._pid:
            self._send(Remark(text))

    def finish(self, result: Result) -> None:
        if result.how in ("returned", "stopped"):
            self._tell_peak(last=True)
        self._send(replace(result, waited=self._waited))

    def _tell_peak(self, last: bool = False) -> None:
        if self._peak and (memory := self._peak.news(last)):
            self._send(Peak(memory))

    def _send(self, message: object) -> None:
        with self._sending, contextlib.suppress(OSError):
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
            self._follower = self._follower or Follower(*meeting_place(self._environment))
            with self._saving():
                self._stop = Stop() if self._follower.follow(save) else None
        else:
            followers = self._context.world_size - 1
            self._leader = self._leader or Leader(*meeting_place(self._environment), followers)
            self._report(metrics, save and self._leader.together(save), total)
            self._leader.dismiss(stop=self._stop is not None and not self._goes_on)

    def _report(
        self, metrics: dict[str, Any], save: SaveFunction | None, total: int | None
    ) -> None:
        rules = self._rules
        self._goes_on = False
        if self._just_restarted:
            self._check_restart()
        if rules.max_t is not None and self._step >= rules.max_t:
            self._stop = Stop()
            return
        self._step += 1
        if self._context.step and total and self._step == total + 1:
            self.remark(restarts.PAST_TOTAL)
        self._can_save |= save is not None
        now = time.time() + self._clock_offset
        waited = self._waited
        self._waited = 0.0
        cut = round(self._stretch.cut, 4)
        self._recent.append(Report(self._step, metrics, now, save is not None, total, waited, cut))
        self._tell_peak()
        self._send(self._recent[-1])
        score = self._score(metrics)
        improved = score is not None and self.best.is_beaten_by(score)
        due = time.monotonic() - self._saved_at >= rules.checkpoint_every
        last = self._step in (total, rules.max_t)
        wanted = save is not None and (due or ((last or improved) and rules.keep_best))
        # A checkpoint is never ahead of the journal, or a crash could lose the steps between.
        waits = wanted or (score is not None and self._is_judged(score))
        waits |= save is not None and rules.rungs is None  # a pause needs this report's `save`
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
            self._save(save, score if improved and rules.keep_best else None)
            if moves:
                self._send(Leaving())

    def _check_restart(self) -> None:
        """At the first report, by when a task has loaded its checkpoint if it ever does."""
        self._just_restarted = False
        if has_read("checkpoint"):
            return
        if has_read("step"):
            self.remark(restarts.STEP_ONLY)
            return
        self.remark(restarts.BEGAN_AGAIN)
        self._step = self._recorded = 0
        self._rungs = list(self._rules.rungs or ())
        self._latest = self._asked = None
        self.best.forget()
        self._checkpoints.keep_only([])

    def _score(self, metrics: dict[str, Any]) -> float | None:
        """The first objective, or any that has diverged."""
        found: list[Any] = [metrics.get(name) for name in self._rules.metrics]
        if not found or not all(isinstance(value, int | float) for value in found):
            return None
        return float(next((value for value in found if not math.isfinite(value)), found[0]))

    def _is_judged(self, score: float) -> bool:
        reached = bool(self._rungs) and self._step >= self._rungs[0]
        self._rungs = [rung for rung in self._rungs if rung > self._step]
        return reached or self._rules.rungs is None or not math.isfinite(score)

    def _listen(self, save: SaveFunction | None, until: int) -> None:
        """Take in what has arrived, and wait until the step `until` is recorded."""
        while not (self._stop and not self._stop.save):
            if self._recorded >= until and not self._unread and not _readable(self._channel):
                return
            began = time.monotonic()
            message = self._unread.popleft() if self._unread else self._receive()
            self._waited += time.monotonic() - began
            if isinstance(message, Recorded):
                self._recorded = message.step
            elif isinstance(message, Stop):
                self._stop = message
            elif isinstance(message, Leave):
                self._asked_to_move = True
            elif isinstance(message, Save):
                self._save_on_request(save)

    def _save_on_request(self, save: SaveFunction | None) -> None:
        """The sweep waits for the answer, also from a task that catches the error and goes on."""
        try:
            if save:
                self._asked = self._step
                self._save(save)
        finally:
            self._send(Saved(self._step if save and self._latest == self._step else None))

    def _save(self, save: SaveFunction, new_best: float | None = None) -> None:
        if self._latest != self._step:
            with self._saving():
                self._write(save)
            self._latest, self._saved_at = self._step, time.monotonic()
        if new_best is not None:
            self.best.saved(self._step, new_best)
        # PBT may still hand the checkpoint that it asked for to another trial.
        self._checkpoints.keep_only([self._latest, self._asked, self.best.step])

    def _write(self, save: SaveFunction) -> None:
        try:
            self._checkpoints.write(self._step, save)
        except DiskFull:
            # Another trial may have taken the room for a moment. Other ranks can't be asked twice.
            if self._leader or stays_full(self._checkpoints.job_folder):
                raise
            self._checkpoints.write(self._step, save)

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        self.save_error = None
        try:
            yield
        except Exception as error:
            self.save_error = error
            raise


def _kept(report: Report) -> dict[str, Any]:
    """A report's fields in a receipt, which has no `cut` unless a stretch was cut."""
    return {name: value for name, value in asdict(report).items() if value or name != "cut"}


def _readable(channel: socket.socket) -> bool:
    poll = select.poll()
    poll.register(channel, select.POLLIN)
    return bool(poll.poll(0))
