"""A descendant's side: passes its calls on to its rank, and saves when that asks it to."""

import contextlib
import os
import sys
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from hetero.worker import context
from hetero.worker.collective import Follower, Leader, SaveFunction
from hetero.worker.context import Stopped, SweepInfo
from hetero.worker.descendants import address
from hetero.worker.descendants.ranks import placed

_found: dict[int, "Ancestor | None"] = {}


def ancestor() -> "Ancestor | None":
    """The rank that this process descends from, if there is one."""
    if os.getpid() not in _found:
        names = (name for name in address.ancestors() if address.connect(name))
        name = next(names, None)
        _found[os.getpid()] = Ancestor(name) if name else None
    return _found[os.getpid()]


class Ancestor:
    """Each call has a connection of its own, so threads and forks never share one."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._trial: context.Context
        self.sweep: SweepInfo
        self._trial, self.sweep, self._key, self._run = self._ask("hello", _unfrozen_files())
        self._leader: Leader | None = None
        self._follower: Follower | None = None

    @property
    def context(self) -> context.Context:
        """With this process's own rank, if the task has started ranks."""
        return placed(self._trial, self._run)

    @property
    def has_own_rank(self) -> bool:
        return self.context is not self._trial

    @property
    def stopped(self) -> bool:
        return bool(self._ask("stopped"))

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

    def close(self, metrics: dict[str, Any]) -> None:
        if self._speaks:
            self._ask("close", metrics)

    def report(
        self,
        metrics: dict[str, Any],
        save: SaveFunction | None,
        total: int | None,
        collective: bool,
    ) -> None:
        own = self.context
        has_own_ranks = self.has_own_rank
        # Where the trial has several ranks too, those take no part in its descendants' meeting.
        arguments = (metrics, total, collective and not has_own_ranks, has_own_ranks)
        if collective and has_own_ranks and own.world_size > 1:
            stop = self._follow(save) if own.rank else self._lead(own.world_size, save, arguments)
        else:
            stop = self._speaks and self._report(save, arguments)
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
        with self._calling("report", save is not None, context.names_read(), *arguments) as rank:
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
        if isinstance(answer, Exception):
            raise answer
        return answer

    @contextlib.contextmanager
    def _calling(self, *call: object) -> Iterator[Connection]:
        rank = address.connect(self._name)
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
