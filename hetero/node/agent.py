"""The agent: there is one on each node. It keeps the template, and relays for its ranks."""

import asyncio
import contextlib
import errno
import os
import pickle
import random
import socket
import time
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hetero.cards.cuda import Check
from hetero.engine.backend import CardsChecked, NodeSeen
from hetero.node.card_monitor import NodeWatch, own_ray
from hetero.node.environments import node_environment, socket_interfaces, with_port
from hetero.node.info import AgentSpec, NodeInfo, describe_node, sees_sweep
from hetero.node.machine import is_in_a_job, job_is_ending
from hetero.node.postings import open_tenancy
from hetero.node.sync import NodeSync
from hetero.node.templates import Template, describe_exit
from hetero.node.transfer import DiskCall, DriverDiskError, RemoteDisk
from hetero.placement.capacity.nodes import Node
from hetero.placement.tenants.claims import Posting, Standing
from hetero.placement.tenants.tenancy import Tenancy
from hetero.record.files import NO_ROOM, lack_of_room
from hetero.worker.cards import MASK, ORDER
from hetero.worker.messages import (
    EXIT_SECONDS,
    HEADER,
    CheckSpec,
    Ending,
    Message,
    RankSpec,
    Result,
    SaveAnswer,
    frame,
)
from hetero.worker.shared_files.write_log import WRITE_LOG

# Between Ray's worker ports and those that Linux hands out, so nothing takes one by chance.
_PORTS = range(20_000, 32_000, 2)
_CHECK_SECONDS = 120
_MARK_SECONDS = 1.0


@dataclass
class MessageBatch:
    """What a rank has said since the driver last listened."""

    messages: list[Message]
    # The rank is gone, so no more will come.
    last: bool


@dataclass
class _Rank:
    """The agent's end of one rank.

    Calls to an async actor may overtake each other, so any one about a rank may be the first.
    """

    outbox: list[bytes] = field(default_factory=list)
    channel: asyncio.StreamWriter | None = None
    control: asyncio.StreamWriter | None = None
    messages: list[Message] = field(default_factory=list)
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    sending: "asyncio.Future[None] | None" = None
    cards: Sequence[str] = ()
    killed: bool = False
    gone: bool = False

    def pass_on(self, message: Message) -> None:
        self.messages.append(message)
        self.changed.set()

    def close(self) -> None:
        self.gone = True
        self.changed.set()
        for writer in filter(None, (self.channel, self.control)):
            writer.close()


class Agent:
    """Runs ranks on one node for the driver, which calls each of its `async` methods remotely."""

    def __init__(
        self,
        agent_spec: AgentSpec,
        node: Node,
        same_machine: bool,
        template: Template | None = None,
    ) -> None:
        """Without a `template`, it uses the one that `agent_spec` names, or starts its own."""
        self._agent_spec = agent_spec
        self._node = node
        self._same_machine = same_machine
        self._environment = node_environment(agent_spec.environment, dict(os.environ), same_machine)
        self._sync: NodeSync | None = None
        self._ranks: defaultdict[str, _Rank] = defaultdict(_Rank)
        self._forgotten: deque[str] = deque(maxlen=1000)
        self._ports: deque[int] = deque(maxlen=len(_PORTS) // 4)
        self._warming: asyncio.Future[str | None] | None = None
        self._watch: NodeWatch | None = None
        self._tenancy: Tenancy | None = None
        if template is None and agent_spec.template:
            template = Template.connect(agent_spec.template)
        self._template = template or self._start_template()
        # What these processes start is this sweep's, or counted by its Ray.
        self._owners = {os.getpid(), self._template.parent, *own_ray()}

    async def describe_node(self) -> NodeInfo:
        return describe_node(self._agent_spec, self._same_machine)

    async def clock(self) -> float:
        return time.monotonic()

    async def warm(self) -> str | None:
        """Waits until the template has imported its libraries; then None, or what went wrong."""
        if self._warming is None:
            self._warming = asyncio.ensure_future(asyncio.to_thread(self._template.wait_until_warm))
        return await self._warming

    async def look(self, node: Node) -> NodeSeen:
        """Reads the state of the node's cards, which `node` has by their names here.

        It does so in a thread, since a sick card can keep NVML waiting.
        """
        self._watch = self._watch or await asyncio.to_thread(NodeWatch, node)
        if node.shared and not self._tenancy:
            self._tenancy = open_tenancy(
                self._agent_spec, node, self._watch.cards, self._owners, self._same_machine
            )
        owners, claimed = self._others()
        ranks = Counter(card for r in self._ranks.values() if not r.gone for card in r.cards)
        ranks.update(claimed)
        return await asyncio.to_thread(self._watch.look, ranks, self._owners | owners)

    async def post(self, posting: Posting) -> Standing:
        """For a shared node, after its first `look`."""
        assert self._tenancy
        return self._tenancy.post(posting)

    async def check_cards(self, node: Node) -> CardsChecked:
        """Tries a kernel on all of the node's cards at once, each in a process of its own."""
        seen = {} if node.declared else (await self.look(node)).cards
        # For each card that isn't lost: whether a kernel may run there.
        claimed = self._others()[1]
        free = {
            name: not card.drained and card.outside is None and name not in claimed
            for name, card in seen.items()
            if not card.lost
        }
        checks = await asyncio.gather(*(self._check(*card) for card in free.items()))
        return CardsChecked(node.id, dict(zip(free, checks, strict=True)))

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

    async def run(
        self, spec: RankSpec, port: int | None, driver_disk: DiskCall | None = None
    ) -> Result:
        """Runs a rank, and returns when it and everything that it started are gone.

        `driver_disk` is given for a node that doesn't see all of the driver's files.
        """
        rank = self._ranks[spec.name]
        port = port or await self.free_port()
        variables = with_port(self._environment, spec.environment, port)
        if spec.context.nodes > 1:
            variables = {**socket_interfaces(self._node.address), **variables}
        write_log = Path(self._agent_spec.sweep, WRITE_LOG)
        spec = replace(spec, environment=variables, write_log=write_log)
        rank.cards = variables.get(MASK, "").split(",")
        claim = self._tenancy.begin(spec.context.trial) if self._tenancy else -1
        try:
            if claim is None:
                result = Result(Ending.LOST, detail="its place went to another sweep meanwhile")
            elif driver_disk:
                result = await self._run_on_copies(rank, spec, driver_disk)
            else:
                result = await self._run(rank, spec)
            if await _has_ended_with_the_job(result):
                result = Result(Ending.LOST, detail="its job has ended", job_ends=True)
            return replace(result, time=time.monotonic() + spec.clock_offset)
        finally:
            rank.close()
            if self._tenancy and claim is not None:
                self._tenancy.end(claim)

    async def listen(self, name: str, commands: Sequence[object]) -> MessageBatch:
        """Passes on the commands, and waits for the rank's next messages."""
        if name in self._forgotten:
            return MessageBatch([], last=True)
        await self.tell(name, commands)
        rank = self._ranks[name]
        while not rank.messages and not rank.gone:
            rank.changed.clear()
            await rank.changed.wait()
        messages = rank.messages
        rank.messages = []
        return MessageBatch(messages, rank.gone)

    async def tell(self, name: str, commands: Sequence[object]) -> None:
        if name in self._forgotten or self._ranks[name].gone:
            return
        rank = self._ranks[name]
        if rank.channel is None:
            rank.outbox += map(frame, commands)
        elif not rank.channel.is_closing():
            rank.channel.write(b"".join(map(frame, commands)))

    async def kill(self, name: str) -> None:
        if name not in self._forgotten:
            _kill(self._ranks[name])

    async def forget(self, name: str) -> None:
        self._forgotten.append(name)
        rank = self._ranks.pop(name, None)
        if rank and not rank.gone:
            _kill(rank)  # the driver's call for it failed, though this agent lives
            if self._sync:
                self._sync.abandon(name)

    def close(self) -> None:
        """Under Ray the agent's process just ends, and the template follows it."""
        self._template.close()
        if self._tenancy:
            self._tenancy.close()
            self._tenancy = None

    def _others(self) -> tuple[set[int], set[str]]:
        return self._tenancy.others() if self._tenancy else (set(), set())

    def _start_template(self) -> Template:
        spec = self._agent_spec
        return Template.start(spec.program, spec.preload, self._environment)

    async def _check(self, card: str, may_touch: bool) -> Check:
        order = {ORDER: self._environment[ORDER]} if ORDER in self._environment else {}
        rank = _Rank()
        spec = CheckSpec(f"card {card}", {**order, MASK: card}, may_touch)
        try:
            result = await asyncio.wait_for(self._run(rank, spec), _CHECK_SECONDS)
            if result.how == Ending.CRASHED:
                return Check("not for torch", f"in a small kernel, {result.detail}", "see dmesg")
        except asyncio.TimeoutError:
            _kill(rank)
        finally:
            rank.close()
        said: list[object] = [*rank.messages]
        checks = [message for message in said if isinstance(message, Check)]
        return checks[-1] if checks else Check("unknown", "the check didn't start")

    async def _run_on_copies(self, rank: _Rank, spec: RankSpec, driver_disk: DiskCall) -> Result:
        agent_spec = self._agent_spec
        name = self._node.name
        try:
            if self._sync is None:
                self._sync = NodeSync(
                    RemoteDisk(driver_disk), agent_spec.sweep, sees_sweep(agent_spec), name
                )
            try:
                spec = await self._sync.arrive(spec)
                result = await self._run(rank, spec)
            finally:
                await self._sync.leave(spec)
        except OSError as error:
            full = error.errno in NO_ROOM
            detail = f"its files can't be copied to or from {name}: {error}"[:2000]
            if full and not isinstance(error, DriverDiskError):
                return Result(Ending.LOST, detail=detail, node_full=True)
            over_quota = error.errno == errno.EDQUOT
            return Result(Ending.LOST, detail=detail, disk_full=full, over_quota=over_quota)
        if result.disk_full and spec.sweep_folder:
            return Result(Ending.LOST, detail=f"the disk of {name} is full", node_full=True)
        return result

    async def _run(self, rank: _Rank, spec: RankSpec | CheckSpec) -> Result:
        if self._template.ended:
            self._template.close()
            self._template = self._start_template()
            self._warming = None
        error = await self.warm()
        if error:
            return Result(Ending.LOST, detail=f"preload: {error}")
        control, their_control = socket.socketpair()
        channel, their_channel = socket.socketpair()
        with their_control, their_channel:
            self._template.fork(their_control, their_channel)
        from_supervisor, rank.control = await asyncio.open_connection(sock=control)
        from_rank, rank.channel = await asyncio.open_connection(sock=channel)
        rank.channel.write(b"".join([frame(spec), *rank.outbox]))
        if rank.killed:
            _kill(rank)
        listening = asyncio.ensure_future(self._relay(spec.name, rank, from_rank))
        status = await _next(from_supervisor)
        # If the supervisor was killed, a child of the rank may still hold the channel open.
        done, _ = await asyncio.wait([listening], timeout=5)
        result = listening.result() if done else None
        listening.cancel()
        if isinstance(status, Result):
            return status
        if result:
            return result
        if status is not None:
            detail = f"the process ended with {describe_exit(status)}"
            if isinstance(spec, RankSpec) and not rank.killed:
                return await asyncio.to_thread(_crashed, detail, spec.context.folder)
            return Result(Ending.CRASHED, detail=detail)
        return Result(Ending.LOST, detail="the process that kept it was killed")

    async def _relay(self, name: str, rank: _Rank, channel: asyncio.StreamReader) -> Result | None:
        while (message := await _next(channel)) is not None:
            if isinstance(message, Result):
                if message.how != Ending.RETURNED:
                    asyncio.get_running_loop().call_later(EXIT_SECONDS, _kill, rank)
                return message
            if isinstance(message, SaveAnswer) and self._sync:
                rank.sending = asyncio.ensure_future(self._send_first(name, rank, message))
            else:
                rank.pass_on(message)
        return None

    async def _send_first(self, name: str, rank: _Rank, saved: SaveAnswer) -> None:
        """The driver hears of a checkpoint once it has it. Reports don't wait for that."""
        assert self._sync
        try:
            await self._sync.send_checkpoints(name)
        except OSError:
            saved = SaveAnswer(None)
        rank.pass_on(saved)


def _crashed(detail: str, folder: Path) -> Result:
    """With no room, a write to a mapped file ends in SIGBUS, and one in C++ may end in an abort."""
    lack = lack_of_room(folder)
    if lack:
        detail = f"{os.strerror(lack)} ({detail})"
    over_quota = lack == errno.EDQUOT
    return Result(Ending.CRASHED, detail=detail, disk_full=bool(lack), over_quota=over_quota)


async def _has_ended_with_the_job(result: Result) -> bool:
    """Whether the rank was ended by the end of the node's batch job.

    Every process may be signalled at once, so a rank can fail before the job has its mark.
    """
    # A stop has a detail only if a signal, and not the driver, has caused it.
    was_signalled = result.how == Ending.STOPPED and result.detail is not None
    has_failed = was_signalled or result.how not in (Ending.RETURNED, Ending.STOPPED)
    if has_failed and is_in_a_job() and not job_is_ending():
        await asyncio.sleep(_MARK_SECONDS)
    return has_failed and job_is_ending()


async def _next(stream: asyncio.StreamReader) -> Any:
    """The next framed object, or None once the stream has ended."""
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
