"""How a process that a task has started finds its rank, and reports and gets its context there.

The rank listens on a socket that is named after its supervisor, which is an ancestor of all that
the task starts. So a process finds it however it was started, with any environment and with no open
file in common. `descendant_server.py` is the rank's side.
"""

import atexit
import contextlib
import multiprocessing
import os
import socket
import struct
import sys
import threading
from collections.abc import Iterator
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

from hetero.internals.torch import spawned_as
from hetero.worker.collective import Follower, Leader, SaveFunction
from hetero.worker.context import Context, Stopped, SweepInfo, names_read

# By process, since a fork must not share its parent's meeting with other ranks.
_found: dict[int, "Ancestor | None"] = {}
_CREDENTIALS = struct.Struct("iII")


def ancestor() -> "Ancestor | None":
    """The rank that this process descends from, if there is one."""
    if os.getpid() not in _found:
        names = (name for name in socket_names() if _connect(name))
        name = next(names, None)
        _found[os.getpid()] = Ancestor(name) if name else None
    return _found[os.getpid()]


class Ancestor:
    """A descendant's `TrialLink`: passes its calls on to the rank, and saves when that asks.

    Each call has a connection of its own, so threads and forks never share one.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._trial: Context
        self.sweep: SweepInfo
        self._trial, self.sweep, self._key, self._run = self._ask("hello", _unfrozen_files())
        self._status: str | int | None = None
        self._leader: Leader | None = None
        self._follower: Follower | None = None
        # A process of multiprocessing's runs no exit handlers.
        self._tells_of_exit = multiprocessing.parent_process() is None
        if self._tells_of_exit:
            atexit.register(self._tell_of_exit)
            self._exit = sys.exit
            sys.exit = self._note_status  # an exit handler isn't given the status

    def _note_status(self, status: str | int | None = None, /) -> NoReturn:
        if threading.current_thread() is threading.main_thread():
            self._status = status
        self._exit(status)

    def _tell_of_exit(self) -> None:
        """So that the trial fails with this process, also if the task ignores its exit status."""
        error = getattr(sys, "last_value", None)
        cause = None
        if error:
            cause = f"{type(error).__name__}: {error}"
        elif self._status:
            cause = f"it called sys.exit({self._status!r})"
        with contextlib.suppress(Stopped, EOFError, OSError):
            self._ask("exits", os.getpid(), cause)

    @property
    def context(self) -> Context:
        """With this process's own rank, if the task has started ranks."""
        return _with_own_rank(self._trial, self._run)

    @property
    def has_own_rank(self) -> bool:
        return self.context is not self._trial

    @property
    def stopped(self) -> bool:
        return bool(self._ask("stopped"))

    @property
    def steps(self) -> int:
        return int(self._ask("steps"))

    def best_checkpoint(self) -> Path | None:
        path: Path | None = self._ask("best_checkpoint")
        return path

    def remark(self, text: str) -> None:
        self._ask("remark", text)

    def fail(self, error: str) -> None:
        """Makes that the attempt's error, whatever becomes of the task."""
        self._ask("fail", error)

    def limit_workers(self, counts: tuple[int, ...], reason: str) -> None:
        if self._speaks:
            self._ask("limit_workers", counts, reason)

    def mark_step(self, is_best: bool) -> None:
        if self._speaks:
            self._ask("mark_step", is_best)

    def deliver_best(self, best: bool) -> None:
        if self._speaks:
            self._ask("deliver_best", best)

    def forbid_restarts(self, reason: str) -> None:
        self._ask("forbid_restarts", reason)

    def begin_again(self, reason: str) -> NoReturn:
        self._ask("begin_again", reason)
        raise Stopped(reason)

    def stop_sweep(self, text: str) -> NoReturn:
        self._ask("stop_sweep", text)
        raise Stopped(text)

    def close(self, metrics: dict[str, Any]) -> None:
        if self._speaks:
            self._ask("close", names_read(), metrics)

    def report(
        self,
        metrics: dict[str, Any],
        save: SaveFunction | None,
        total: int | None,
        collective: bool,
    ) -> None:
        self._status = None  # any exit so far was caught
        own = self.context
        has_own_ranks = self.has_own_rank
        # Where the trial has several ranks too, those take no part in its descendants' meeting.
        pid = os.getpid() if self._tells_of_exit else None
        arguments = (metrics, total, collective and not has_own_ranks, has_own_ranks, pid)
        together = collective and has_own_ranks and own.world_size > 1
        if not together:
            stop = self._speaks and self._report(save, arguments)
        elif own.rank == 0:
            stop = self._lead(own.world_size, save, arguments)
        else:
            stop = self._follow(save)
        if stop:
            raise Stopped("The sweep has stopped this trial. That is no error.")

    @property
    def _speaks(self) -> bool:
        return not self.has_own_rank or self.context.rank == 0

    def _follow(self, save: SaveFunction | None) -> bool:
        self._follower = self._follower or Follower(f"{self._name}-ranks", self._key)
        return self._follower.follow(save)

    def _lead(self, ranks: int, save: SaveFunction | None, arguments: tuple[object, ...]) -> bool:
        self._leader = self._leader or Leader(f"{self._name}-ranks", self._key, ranks - 1)
        stop = self._report(save and self._leader.together(save), arguments)
        self._leader.dismiss(stop)
        return stop

    def _report(self, save: SaveFunction | None, arguments: tuple[object, ...]) -> bool:
        """True if the trial stops here."""
        with self._calling("report", save is not None, names_read(), *arguments) as rank:
            own_error = None
            while isinstance(answer := rank.recv(), Path):
                assert save
                try:
                    save(answer)
                    rank.send(None)
                except Exception as error:
                    own_error = error
                    rank.send((getattr(error, "errno", None), f"{type(error).__name__}: {error}"))
        if isinstance(answer, Exception):
            raise own_error or answer
        return bool(answer)

    def _ask(self, *call: object) -> Any:
        with self._calling(*call) as rank:
            answer = rank.recv()
        if isinstance(answer, BaseException):
            raise answer
        return answer

    @contextlib.contextmanager
    def _calling(self, *call: object) -> Iterator[Connection]:
        rank = _connect(self._name)
        if rank is None:
            raise Stopped("The task that started this process has ended.")
        with rank:
            rank.send(call)
            yield rank


def _unfrozen_files() -> list[str]:
    """What this process has imported from the disk. One of multiprocessing's has the snapshot."""
    if "hetero.worker.script.imports" in sys.modules:
        return []
    files = (getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()])
    return [os.path.abspath(f) for f in files if isinstance(f, str) and "site-packages" not in f]


def socket_names(first: int | None = None) -> Iterator[str]:
    """The name for each ancestor, from the parent or `first` on. Only Linux has any."""
    pid = first or os.getppid()
    while pid and sys.platform == "linux":
        try:
            status = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        except OSError:
            return
        # With the time of its start, since containers on one network may have the same ids.
        yield f"\0hetero-{pid}-{int(status[19])}"
        pid = int(status[1])


def _connect(name: str) -> Connection | None:
    """None unless a process of this user listens there."""
    with socket.socket(socket.AF_UNIX) as end:
        end.setblocking(True)
        if end.connect_ex(name) != 0 or not own_peer(end):
            return None
        return Connection(end.detach())


def own_peer(end: socket.socket) -> int | None:
    """The process id at the other end, if it is this user's. Only then is a pickle read."""
    packed = end.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    pid, user, _ = _CREDENTIALS.unpack(packed)
    return pid if user == os.geteuid() else None


def torchrun_id() -> str | None:
    return os.environ.get("TORCHELASTIC_RUN_ID")


def _with_own_rank(trial: Context, trial_run: str | None) -> Context:
    """The context of a process among the ranks that a task has started, as by torchrun.

    It is `trial` itself for a process that is no such rank. `trial_run` is the trial's own
    `torchrun_id`.
    """
    rank, world_size = _own_rank(trial)
    is_launched = spawned_as() is not None or torchrun_id() not in (None, trial_run)
    looks_the_same = (rank, world_size) == (trial.rank, trial.world_size)
    if looks_the_same and not (is_launched and world_size > 1):
        return trial
    on_cards = trial.accelerator == "gpu"
    return replace(
        trial,
        rank=rank,
        local_rank=rank,
        world_size=world_size,
        local_world_size=world_size,
        nodes=1,
        cpus=max(1, trial.cpus // world_size),
        device=f"cuda:{rank % len(trial.cards)}" if on_cards else "cpu",
        backend="nccl" if on_cards and len(trial.cards) >= world_size else "gloo",
    )


def _own_rank(trial: Context) -> tuple[int, int]:
    """This process's rank and world size, by torch, the environment or `mp.spawn`."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    rank = int(os.environ.get("RANK", os.environ.get("LOCAL_RANK", trial.rank)))
    world_size = int(os.environ.get("WORLD_SIZE", trial.world_size))
    index = spawned_as()
    if index is None or rank != trial.rank:
        return rank, max(world_size, rank + 1)
    # `spawn` doesn't tell its processes how many they are.
    if world_size <= 1:
        world_size = trial.workers
    return index, max(world_size, index + 1)
