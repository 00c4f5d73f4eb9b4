"""A rank's link to its sweep: performs the report protocol on a real socket, clock and disk."""

import contextlib
import json
import os
import select
import signal
import socket
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from hetero.own_code import is_installed, is_own_module
from hetero.record.checkpoints import Checkpoints
from hetero.record.files import DiskFull, stays_full, weight_files_record, write_whole
from hetero.record.held_folder import HeldFolder
from hetero.record.result_file import write_result_file
from hetero.worker.cards import MemoryMeter
from hetero.worker.collective import Follower, Leader, SaveFunction, meeting_place
from hetero.worker.context import Stopped, SweepInfo, has_read
from hetero.worker.messages import (
    Ending,
    Leave,
    MemoryPeak,
    RankSpec,
    Remark,
    Result,
    StepReport,
    Stop,
    WorkerLimit,
    frame,
    receive,
)
from hetero.worker.protocol import (
    Action,
    Actions,
    DropSuperseded,
    ReceiveOrder,
    RemoveCheckpoints,
    ReportProtocol,
    ShareBestStep,
    WriteCheckpoint,
)
from hetero.worker.reporting import closing_metrics
from hetero.worker.weight_files import WeightFiles

# How long the other ranks outlive a SIGTERM, since rank 0 needs them for the step that it saves.
_LAST_STEP_SECONDS = 20
# The longest that a stop or a move waits for a slow-down's sleep.
_NAP_SECONDS = 0.02

_BEST_NOT_KEPT = (
    "A task asked for best_checkpoint, and got None, since keep_checkpoints is 0. Raise that, or "
    "the task can't test its best step."
)
_BEST_NOT_SAVED = (
    "A task asked for best_checkpoint, but its best step has no checkpoint, so it got that of a "
    "worse step, or None. Pass save= with every report of the metric."
)
_MADE_A_STEP = (
    "{} reported a step, but under --from-checkpoint a task only tests. Begin its loop with: "
    "for epoch in range(context.step, 0 if context.eval_only else epochs):"
)
_SHARED_WEIGHTS = (
    "the task loads {}, which other trials have written too. Load context.best_checkpoint in its "
    "place."
)


class Link:
    """Stands behind `hetero.report` in a rank, and has the channel to the node's agent."""

    def __init__(self, channel: socket.socket, spec: RankSpec) -> None:
        context = spec.context
        rules = spec.rules
        self.sweep = SweepInfo(
            rules.metrics,
            rules.first_workers,
            rules.maximize,
            rules.score,
            rules.max_t,
            rules.follows_task,
        )
        # Whether `report` has raised `Stopped`: at all, and for a descendant.
        self.stopped = False
        self.stopped_a_child = False
        self.signalled = False
        self.task_runs = False
        # What the latest call of `save` raised. The task may have caught it.
        self.save_error: Exception | None = None
        # The same in words, of all calls that have raised, by their steps.
        self._save_errors: dict[int, str] = {}

        # What became of the descendant that made the latest report, if it didn't end in order.
        self.child_error: str | None = None
        # How the attempt ends, whatever the task makes of the `Stopped` that it was given.
        self._ending: Result | None = None
        self._has_reported = False
        self._made_last_step = False
        self._mark: bool | None = None
        self._weight_files: WeightFiles | None = None

        self._channel = channel
        self._spec = spec
        self._context = context
        self._protocol = ReportProtocol(
            rules, context, time.monotonic, has_read, _holds_bytes(context.checkpoint)
        )
        self._sweep_folder = HeldFolder.around(context.folder)
        self._pid = os.getpid()
        # A descendant's `save` may send, through another thread, while its report holds the first.
        self._reporting = threading.RLock()
        self._sending = threading.RLock()
        self._speaks = rules.listening and context.rank == 0
        # A Ray Train trial has one process here, however many workers it has.
        self._has_peers = rules.listening and context.world_size > 1 and not spec.alone
        self._leader: Leader | None = None
        self._follower: Follower | None = None
        # The other ranks wait for rank 0. If they slept too, each would lengthen the other's sleep.
        self._slowdown = Slowdown(spec.speed if context.rank == 0 else 1)
        # The orders that came during a slow-down. They are obeyed in the report, which has `save`.
        self._unread: deque[object] = deque()
        measures = rules.measures_memory and context.accelerator == "gpu"
        self._memory = MemoryMeter() if measures and context.rank == 0 else None
        self._best_file = _BestStepFile(spec, self._job_folder)
        self._best_file.write(self._protocol.best.step)

    @property
    def steps(self) -> int:
        return self._protocol.step

    @property
    def _checkpoints(self) -> Checkpoints:
        return Checkpoints(self._job_folder(), self._context.trial)

    def _job_folder(self) -> Path:
        """Where it is now. If the sweep's folder has moved, another may be at its old path."""
        folder = self._context.folder
        return self._sweep_folder.follow(folder) if self._sweep_folder else folder

    # What the task and the integrations call.

    def report(
        self,
        metrics: dict[str, Any],
        save: SaveFunction | None,
        total: int | None,
        collective: bool,
    ) -> None:
        with self._reporting:
            if self._ending:
                raise Stopped
            if self._context.eval_only:
                self._end_as(Result(Ending.RAISED, detail=_MADE_A_STEP.format(_calling_line())))
            self._has_reported = True
            self.child_error = None
            self._made_last_step = self._protocol.next_step_is_last(total)
            can_move = save is not None and not self._made_last_step
            try:
                self._slowdown.sleep(lambda: self._must_wake(can_move))
                if collective and self._has_peers and not self.stopped:
                    self._report_together(metrics, save, total)
                elif self._speaks and not self.stopped:
                    self._report(metrics, save, total)
                else:
                    self._perform(self._protocol.listen())
                if self._protocol.must_unwind:
                    self.stopped = True
                    raise Stopped
            finally:
                self._slowdown.begin()  # the time inside `report` belongs to no step

    def close(self, metrics: dict[str, Any]) -> None:
        if self._speaks:
            self._perform(self._protocol.close(metrics))

    def limit_workers(self, counts: tuple[int, ...], reason: str) -> None:
        if self._speaks:
            self._send(WorkerLimit(counts, reason))

    def mark_step(self, is_best: bool) -> None:
        self._mark = is_best

    def deliver_best(self, best: bool) -> None:
        if self._speaks:
            self._perform(self._protocol.deliver_best(best))

    def forbid_restarts(self, reason: str) -> None:
        if self._context.eval_only:
            return
        if self._context.step and not self._has_reported:
            self.begin_again(reason)
        if self._speaks:
            self._perform(self._protocol.forbid_restarts(reason))

    def begin_again(self, reason: str) -> NoReturn:
        self._end_as(Result(Ending.NOT_RESTORED, detail=reason))

    def stop_sweep(self, text: str) -> NoReturn:
        self._end_as(Result(Ending.REFUSED, detail=text))

    def _end_as(self, ending: Result) -> NoReturn:
        self._ending = self._ending or ending
        self.stopped = True
        raise Stopped(ending.detail)

    def remark(self, text: str) -> None:
        if self._context.rank == 0 and os.getpid() == self._pid:
            self._send(Remark(text))

    def best_checkpoint(self) -> Path | None:
        """What `context.best_checkpoint` gives."""
        best = self._protocol.best
        self._protocol.took_best = True
        if not self._spec.rules.keep_best:
            if best.value is not None:
                self.remark(_BEST_NOT_KEPT)
            return None
        if best.value != best.saved_value:
            self.remark(_BEST_NOT_SAVED)
        step = best.step if self._context.rank == 0 else self._best_file.read(default=best.step)
        if step is None:
            return None
        damage = self._checkpoints.damage(step) if step < self._context.step else None
        if damage:
            raise OSError(f"the checkpoint of the best step, {step}, is damaged: {damage}")
        return self._checkpoints.path(step)

    # What the rank calls around its task.

    def handle_sigterm(self) -> None:
        """Lets a task that can save get to its next report. SLURM signals every process at once."""
        protocol = self._protocol

        def handle(number: int, _: Any) -> None:
            if self._context.rank:
                timer = threading.Timer(_LAST_STEP_SECONDS, os._exit, [128 + number])
                timer.daemon = True
                timer.start()
                return
            if not protocol.has_passed_save:
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)
            self.signalled = True
            protocol.stop = protocol.stop or Stop(save=True)

        def restore_in_child() -> None:
            if signal.getsignal(signal.SIGTERM) is handle:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)

        signal.signal(signal.SIGTERM, handle)
        os.register_at_fork(after_in_child=restore_in_child)

    def task_begins(self) -> None:
        self._slowdown.begin()
        self.task_runs = True
        if self._speaks and len(self._spec.rules.metrics) == 1:
            self._weight_files = WeightFiles(self._context.step > 0, self._on_loaded_weights)
            if self._context.step:
                self._weight_files.restore(self._weights_record)

    def _on_loaded_weights(self, path: str, score: float) -> None:
        if self._context.eval_only:
            self._end_as(Result(Ending.RAISED, detail=_SHARED_WEIGHTS.format(path)))
        if self._protocol.loaded_score != self._protocol.best.value:
            self._protocol.loaded_score = score

    @property
    def _weights_record(self) -> Path:
        return weight_files_record(self._job_folder(), self._context.trial)

    def task_returned(self, value: object, result: Result) -> None:
        """Records the closing metrics in `value`, and leaves the result file."""
        if os.getpid() != self._pid:
            return
        self._slowdown.sleep(lambda: self._must_wake(can_move=False))
        if not self._speaks:
            return
        if self.child_error and self.sweep.metrics and not self.stopped:
            raise ChildProcessError(f"the process that reported has failed: {self.child_error}")
        try:
            self.close(closing_metrics(value))
        except Exception as error:  # a mapping's own methods can raise anything
            self.remark(f"The mapping that a task returned isn't recorded: {error!r:.300}")
        if not self.stopped:
            self._raise_for_lost_checkpoint()
            self._perform(self._protocol.task_returned())
        # A task whose folder has moved may have missed its files, so its return doesn't count.
        if not self.stopped and self._job_folder() == self._context.folder:
            result_file = self._protocol.result_file(result)
            with contextlib.suppress(OSError):
                write_result_file(self._context.folder, self._context.trial, result_file)

    def _raise_for_lost_checkpoint(self) -> None:
        """The task has caught any errors of its `save`. It fails if its model is lost by that."""
        if not self._save_errors:
            return
        latest = max(self._save_errors)
        rules = self._spec.rules
        # With neither a metric nor a total, no checkpoint stands for the result.
        lost = self.steps if rules.metrics or self._made_last_step else None
        if rules.score == "best":
            lost = self._protocol.best.made_at
        if lost in self._save_errors and rules.keep_best:
            raise RuntimeError(
                f"The checkpoint of step {lost} is lost, since the task caught this error of its "
                f"save=: {self._save_errors[lost]}"
            )
        self.remark(f"A task caught this error of its save=: {self._save_errors[latest]}")

    def finish(self, result: Result) -> None:
        """Sends the rank's last message."""
        result = self._ending or result
        if result.how in (Ending.RETURNED, Ending.STOPPED):
            self._send_peak(last=True)
        self._send(replace(result, waited=self._protocol.waited))

    # The protocol's actions.

    def _report_together(
        self, metrics: dict[str, Any], save: SaveFunction | None, total: int | None
    ) -> None:
        environment = self._spec.environment
        if self._context.rank:
            self._follower = self._follower or Follower(*meeting_place(environment))
            with self._keeping_save_error():
                stops = self._follower.follow(save)
            self._protocol.stop = Stop() if stops else None
        else:
            followers = self._context.world_size - 1
            self._leader = self._leader or Leader(*meeting_place(environment), followers)
            self._report(metrics, save and self._leader.together(save), total)
            self._leader.dismiss(stop=self._protocol.must_unwind)

    def _report(
        self, metrics: dict[str, Any], save: SaveFunction | None, total: int | None
    ) -> None:
        now = time.monotonic() + self._spec.clock_offset
        cut = round(self._slowdown.cut, 4)
        actions = self._protocol.report(metrics, save is not None, total, now, cut, self._mark)
        self._mark = None
        try:
            with self._following_weight_files():
                self._perform(actions, save)
        except BaseException:
            self._perform(self._protocol.answer_save())
            raise

    @contextlib.contextmanager
    def _following_weight_files(self) -> Iterator[None]:
        files = self._weight_files
        protocol = self._protocol
        with files.paused() if files else contextlib.nullcontext():
            yield
        if files and protocol.score is not None:
            files.on_score(protocol.score)
        if files and protocol.has_saved_this_step:
            files.save(self._weights_record)

    def _perform(self, actions: Actions, save: SaveFunction | None = None) -> None:
        answer = None
        while True:
            try:
                action = actions.send(answer)
            except StopIteration:
                return
            answer = self._perform_one(action, save)

    def _perform_one(self, action: Action, save: SaveFunction | None) -> object:
        if isinstance(action, ReceiveOrder):
            return self._next_order(action.wait)
        if isinstance(action, StepReport):
            self._send_peak()
            self._send(action)
        elif isinstance(action, WriteCheckpoint):
            assert save is not None
            with self._keeping_save_error():
                self._write_checkpoint(action.step, save)
        elif isinstance(action, ShareBestStep):
            self._best_file.write(action.step)
        elif isinstance(action, DropSuperseded):
            self._checkpoints.drop_superseded(**vars(action))
        elif isinstance(action, RemoveCheckpoints):
            self._checkpoints.remove_all()
        elif isinstance(action, Remark):
            self.remark(action.text)
        elif isinstance(action, Result):
            self._end_as(action)
        else:
            self._send(action)
        return None

    def _write_checkpoint(self, step: int, save: SaveFunction) -> None:
        checkpoints = self._checkpoints
        try:
            checkpoints.write(step, save)
        except DiskFull:
            # Another trial may have taken the room for a moment. Other ranks can't be asked twice.
            if self._leader or stays_full(self._context.folder):
                raise
            checkpoints.write(step, save)
        except Exception:
            if checkpoints == self._checkpoints:
                raise
        if checkpoints != self._checkpoints:
            if self._leader:
                raise FileNotFoundError("the sweep's folder was moved during the save")
            self._checkpoints.write(step, save)

    @contextlib.contextmanager
    def _keeping_save_error(self) -> Iterator[None]:
        self.save_error = None
        try:
            yield
        except Exception as error:
            self.save_error = error
            self._save_errors[self.steps] = f"{error!r:.300}"
            raise

    # The channel.

    def _send(self, message: object) -> None:
        with self._sending, contextlib.suppress(OSError):
            self._channel.sendall(frame(message))

    def _send_peak(self, last: bool = False) -> None:
        memory = self._memory.read_if_grown(last) if self._memory else None
        if memory:
            self._send(MemoryPeak(memory))

    def _next_order(self, wait: bool) -> object:
        if self._unread:
            return self._unread.popleft()
        if not wait and not _is_readable(self._channel):
            return None
        began = time.monotonic()
        order = self._receive()
        self._protocol.waited += time.monotonic() - began
        return order

    def _receive(self) -> object:
        try:
            return receive(self._channel)
        except EOFError:
            return Stop()

    def _must_wake(self, can_move: bool) -> bool:
        """Whether a slow-down is to end early. Orders that have come are put by, to look at."""
        if self._protocol.stop or (can_move and self._protocol.asked_to_move):
            return True
        urgent = (Stop, Leave) if can_move else (Stop,)
        with self._reporting:
            while not any(isinstance(order, urgent) for order in self._unread):
                if not _is_readable(self._channel):
                    return False
                self._unread.append(self._receive())
            return True


class Slowdown:
    """Slows a task's steps down to the speed of an emulated machine, by sleeping."""

    def __init__(self, speed: float) -> None:
        self._speed = speed
        self._began: float | None = None
        # The seconds that the latest sleep had left when it was woken.
        self.cut = 0.0

    def begin(self) -> None:
        """The time from now on is the task's own."""
        self._began = time.monotonic()

    def sleep(self, must_wake: Callable[[], bool]) -> None:
        """Returns when 1/speed times the task's own time has passed since `begin`."""
        if self._speed == 1 or self._began is None:
            return
        end = self._began + (time.monotonic() - self._began) / self._speed
        while time.monotonic() < end and not must_wake():
            time.sleep(max(0, min(end - time.monotonic(), _NAP_SECONDS)))
        self.cut = max(0.0, end - time.monotonic())


class _BestStepFile:
    """Where rank 0, which knows the best step from its reports, leaves it for the other ranks."""

    def __init__(self, spec: RankSpec, job_folder: Callable[[], Path]) -> None:
        context = spec.context
        self._context = context
        self._is_writer = context.world_size > 1 and context.rank == 0 and spec.rules.keep_best
        self._attempt = spec.name.partition("/")[0]
        self._job_folder = job_folder

    @property
    def _path(self) -> Path:
        return self._job_folder() / f".trial{self._context.trial}-best.json"

    def write(self, step: int | None) -> None:
        if self._is_writer:
            with contextlib.suppress(OSError):  # a full disk shows at the next checkpoint
                self._path.parent.mkdir(parents=True, exist_ok=True)
                write_whole(self._path, json.dumps({self._attempt: step}))

    def read(self, default: int | None) -> int | None:
        try:
            step: int | None = json.loads(self._path.read_text())[self._attempt]
        except (OSError, ValueError, KeyError):
            if self._context.nodes == 1:  # so rank 0 has yet to start
                return default
            raise RuntimeError(
                f"best_checkpoint is on rank 0's machine, whose disk rank {self._context.rank} "
                "doesn't see. Load it on rank 0, and broadcast the weights."
            ) from None
        return step


def _calling_line() -> str:
    """Where the project's code has called from, if it has in this process."""
    for caller, line in traceback.walk_stack(None):
        file = caller.f_code.co_filename
        if not (is_installed(file) or is_own_module(caller.f_globals.get("__name__", ""))):
            return f"{os.path.basename(file)}:{line}"
    return "the task"


def _holds_bytes(folder: Path | None) -> bool:
    files = folder.rglob("*") if folder else ()
    return any(file.is_file() and file.stat().st_size for file in files)


def _is_readable(channel: socket.socket) -> bool:
    poll = select.poll()
    poll.register(channel, select.POLLIN)
    return bool(poll.poll(0))
