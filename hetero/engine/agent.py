"""The agent: one Ray actor on each node. It keeps the template, and relays for its ranks."""

import asyncio
import contextlib
import os
import pickle
import random
import signal
import socket
import subprocess
import sys
from collections import defaultdict, deque
from dataclasses import dataclass, field, replace
from typing import Any

from hetero.engine.environments import node_environment
from hetero.placement.cards import detect_cards
from hetero.worker import threads
from hetero.worker.messages import (
    HEADER,
    RankSpec,
    Recorded,
    Report,
    Result,
    Save,
    Saved,
    frame,
    receive,
)

BATCH = "hetero_batch"
# For a failed or stopped task's exit handlers, such as a tracker's last upload.
EXIT_SECONDS = 60
# Between Ray's worker ports and those that Linux hands out, so nothing takes one by chance.
_PORTS = range(20_000, 32_000, 2)


@dataclass(frozen=True)
class Greeting:
    cards: tuple[str, ...] | None
    has_real_cards: bool
    missing: tuple[str, ...]


@dataclass
class Batch:
    """Opaque to Tune, which would otherwise flatten, overwrite and keep the task's metrics."""

    reports: list[Report]
    # The rank is gone, so no more will come.
    last: bool


@dataclass(frozen=True)
class _Pointer:
    """Arrives in the driver as Tune's record of a checkpoint, so that no agent imports Tune."""

    trial: int
    step: int | None

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (self.trial, self.step)


def _arrive(trial: int, step: int | None) -> Any:
    from hetero.engine.tune_internals import pointer

    return pointer(trial, step)


@dataclass
class _Rank:
    """Calls to an async actor may overtake each other, so any one about a rank may be the first."""

    outbox: list[bytes] = field(default_factory=list)
    channel: asyncio.StreamWriter | None = None
    control: asyncio.StreamWriter | None = None
    reports: list[Report] = field(default_factory=list)
    saved: "asyncio.Queue[int | None]" = field(default_factory=asyncio.Queue)
    news: asyncio.Event = field(default_factory=asyncio.Event)
    killed: bool = False
    gone: bool = False


class Agent:
    def __init__(
        self,
        sys_path: tuple[str, ...],
        preload: tuple[str, ...],
        environment: dict[str, str],
        same_machine: bool,
    ) -> None:
        self._environment = node_environment(environment, dict(os.environ), same_machine)
        # The driver's path comes first, so that trials import the libraries that it does.
        self._python_path = os.pathsep.join(filter(None, dict.fromkeys([*sys_path, *sys.path])))
        self._preload = preload
        self._ranks: defaultdict[str, _Rank] = defaultdict(_Rank)
        self._forgotten: deque[str] = deque(maxlen=1000)
        self._ports: deque[int] = deque(maxlen=len(_PORTS) // 4)
        self._warming: asyncio.Future[str | None] | None = None
        self._start_template()

    async def greet(self, paths: tuple[str, ...]) -> Greeting:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        return Greeting(
            cards=tuple(visible.split(",")) if visible else None,
            has_real_cards=bool(detect_cards()),
            missing=tuple(path for path in paths if not os.path.exists(path)),
        )

    async def warm(self) -> str | None:
        """Waits until the template has imported its libraries; then None, or what went wrong."""
        if self._warming is None:
            self._warming = asyncio.ensure_future(asyncio.to_thread(self._hear_template))
        return await self._warming

    async def free_port(self) -> int:
        """A port for the ranks' rendezvous, with the next one free too, for collective reports."""
        while True:
            port = random.SystemRandom().choice(_PORTS)
            with socket.socket() as one, socket.socket() as two, contextlib.suppress(OSError):
                one.bind(("", port))
                two.bind(("", port + 1))
                if port not in self._ports:
                    self._ports.append(port)
                    return port

    async def run(self, spec: RankSpec, port: int) -> Result:
        """Returns when the rank and everything that it started are gone."""
        rank = self._ranks[spec.name]
        variables = {**self._environment, **spec.environment, "MASTER_PORT": str(port)}
        try:
            return await self._run(rank, replace(spec, environment=variables))
        finally:
            rank.gone = True
            rank.news.set()
            rank.saved.put_nowait(None)
            for writer in filter(None, (rank.channel, rank.control)):
                writer.close()

    async def reports(self, name: str, recorded: int) -> dict[str, Batch]:
        """Waits for reports after step `recorded`, and gives them as a result for Tune."""
        if name in self._forgotten:
            return {BATCH: Batch([], last=True)}
        rank = self._ranks[name]
        rank.reports = [report for report in rank.reports if report.step > recorded]
        await self.tell(name, Recorded(recorded))
        while not rank.reports and not rank.gone:
            rank.news.clear()
            await rank.news.wait()
        return {BATCH: Batch(rank.reports, last=rank.gone)}

    async def save(self, name: str, trial: int) -> "_Pointer":
        """Have the rank save in the report that it waits in."""
        if name in self._forgotten or self._ranks[name].gone:
            return _Pointer(trial, None)
        await self.tell(name, Save())
        return _Pointer(trial, await self._ranks[name].saved.get())

    async def tell(self, name: str, message: object) -> None:
        if name in self._forgotten or (rank := self._ranks[name]).gone:
            return
        if rank.channel is None:
            rank.outbox.append(frame(message))
        elif not rank.channel.is_closing():
            rank.channel.write(frame(message))

    async def kill(self, name: str) -> None:
        if name not in self._forgotten:
            _kill(self._ranks[name])

    async def forget(self, name: str) -> None:
        self._forgotten.append(name)
        self._ranks.pop(name, None)

    def _start_template(self) -> None:
        self._template, theirs = socket.socketpair()
        # One thread in each pool, since threads don't survive a fork. Ranks raise the counts.
        variables = {**self._environment, **dict.fromkeys(threads.VARIABLES, "1")}
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "hetero.worker.template", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                env={**variables, "PYTHONPATH": self._python_path},
                cwd="/",
                start_new_session=True,
            )
        self._template.sendall(frame(self._preload))
        self._warming = None

    def _hear_template(self) -> str | None:
        try:
            error: str | None = receive(self._template)
        except EOFError:
            return f"the process that imports them ended ({_describe(self._process.wait())})"
        return error

    async def _run(self, rank: _Rank, spec: RankSpec) -> Result:
        if self._process.poll() is not None:
            self._template.close()
            self._start_template()
        if error := await self.warm():
            return Result("lost", detail=f"preload: {error}")
        (control, their_control), (channel, their_channel) = (
            socket.socketpair(),
            socket.socketpair(),
        )
        with their_control, their_channel, contextlib.suppress(OSError):
            socket.send_fds(
                self._template, [b"f"], [their_control.fileno(), their_channel.fileno()]
            )
        from_keeper, rank.control = await asyncio.open_connection(sock=control)
        from_rank, rank.channel = await asyncio.open_connection(sock=channel)
        rank.channel.write(b"".join([frame(spec), *rank.outbox]))
        if rank.killed:
            _kill(rank)
        listening = asyncio.ensure_future(_listen(rank, from_rank))
        status = await _next(from_keeper)
        # If the keeper was killed, a child of the rank may still hold the channel open.
        result = (
            await listening
            if listening in (await asyncio.wait([listening], timeout=5))[0]
            else None
        )
        listening.cancel()
        if result or status is not None:
            return result or Result("crashed", detail=f"the process ended with {_describe(status)}")
        return Result("lost", detail="the process that kept it was killed")


async def _listen(rank: _Rank, channel: asyncio.StreamReader) -> Result | None:
    while (message := await _next(channel)) is not None:
        if isinstance(message, Report):
            rank.reports.append(message)
            rank.news.set()
        elif isinstance(message, Saved):
            rank.saved.put_nowait(message.step)
        elif isinstance(message, Result):
            if message.how != "returned":
                asyncio.get_running_loop().call_later(EXIT_SECONDS, _kill, rank)
            return message
    return None


async def _next(stream: asyncio.StreamReader) -> Any:
    try:
        (size,) = HEADER.unpack(await stream.readexactly(HEADER.size))
        return pickle.loads(await stream.readexactly(size))
    except (asyncio.IncompleteReadError, ConnectionError):
        return None


def _kill(rank: _Rank) -> None:
    rank.killed = True
    if rank.control and not rank.control.is_closing():
        with contextlib.suppress(OSError):
            rank.control.write_eof()


def _describe(status: int) -> str:
    if status >= 0:
        return f"exit status {status}"
    hint = ", which the system sends when memory runs out" if status == -signal.SIGKILL else ""
    return f"{signal.Signals(-status).name if -status <= signal.SIGSYS else -status}{hint}"
