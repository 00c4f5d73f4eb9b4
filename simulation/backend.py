"""The loop's backend on a simulated cluster. It checks that nothing is asked for that can't fit."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from hetero.config.cluster import Group
from hetero.engine.backend import (
    BackendEvent,
    CardSeen,
    Denied,
    Exited,
    Granted,
    Job,
    Kill,
    Messages,
    NodeDown,
    NodeSeen,
    NodeUp,
    Occupied,
    RankCommand,
    ReturnReason,
)
from hetero.placement.capacity.ledger import Placement, Slot
from hetero.placement.capacity.nodes import Node
from hetero.placement.tenants.claims import Posting
from hetero.worker.context import Context
from hetero.worker.messages import Ending, Message, ReportRules, Result
from simulation.rank import SimulatedRank, check_start
from simulation.slurm import SimulatedSlurm
from simulation.tenants import SharedMachines, SimulatedTenancies
from simulation.world import Violation, World

_GRANT_SECONDS = 3
_ANSWER_SECONDS = 10
_LOST = Result(Ending.LOST, detail="its node or the node's agent was lost")


@dataclass(frozen=True)
class SimulatedJob(Job):
    """A trial's job, with what the simulated task needs in place of a config."""

    point: dict[str, Any] = field(default_factory=dict)
    budget: int | None = None


@dataclass(eq=False)
class _Holding:
    """One trial's reservation, and the attempt that runs in it."""

    trial: int
    placement: Placement
    granted: bool = False
    rank: SimulatedRank | None = None
    # Tells the shared machines that its ranks are gone.
    on_gone: Callable[[], object] = bool
    # The time at which the latest message in each direction arrives. None overtakes another.
    up: float = 0
    down: float = 0


class SimulatedBackend:
    """A `Backend` on the world's nodes and clock, with methods that make faults strike."""

    def __init__(
        self,
        world: World,
        groups: Sequence[Group] = (),
        shared: SharedMachines | None = None,
        user: int = 0,
    ) -> None:
        """With `shared`, other sweeps run on the world's shared nodes too."""
        self.world = world
        self._tenancies = shared and SimulatedTenancies(
            world, shared, user, lambda standing: self.announce((None, standing))
        )
        self.slurm = SimulatedSlurm(self, [group for group in groups if group.slurm])
        self.holdings: dict[int, _Holding] = {}
        self.demand: Mapping[Group, int] = {}
        # Called before each poll, when the loop is between two ticks.
        self.before_poll: Callable[[], object] = bool
        # A poll ends at this time at the latest.
        self.limit = math.inf
        # Each with the reservation that it is about, if any. An event of None only ends the poll.
        self._events: list[tuple[_Holding | None, BackendEvent | None]] = []
        self._used: Counter[tuple[str, str]] = Counter()
        self._occupied: set[tuple[str, str]] = set()
        self._suspects: set[str] = set()
        self._suspended = self._suspend_for = 0.0

    @property
    def expects_nodes(self) -> bool:
        return bool(self._suspects)

    def now(self) -> float:
        return self.world.time - self._suspended

    def reserve(self, trial: int, job: Job, placement: Placement) -> None:
        if trial in self.holdings:
            raise Violation(f"trial {trial} reserves twice")
        world = self.world
        self.holdings[trial] = _Holding(trial, placement)
        if world.strikes(world.faults.denial) or world.thaws_in(placement.nodes):
            world.after(_GRANT_SECONDS, partial(self._deny, self.holdings[trial]))
        else:
            world.after(world.delay(), partial(self._grant, self.holdings[trial]))

    def reassign(self, trial: int, placement: Placement) -> None:
        held = self.holdings[trial]
        self._book(held.placement, -1)
        self._book(placement, +1)
        held.placement = placement

    def post(self, node: str, posting: Posting) -> None:
        assert self._tenancies
        self._tenancies.post(node, posting)

    def start(self, trial: int, job: Job, context: Context, rules: ReportRules) -> None:
        held = self.holdings[trial]
        if not held.granted or held.rank:
            raise Violation(f"trial {trial} starts without a reservation of its own")
        check_start(self.world, context)
        assert isinstance(job, SimulatedJob)
        send = partial(self._send, held)
        is_there = held.placement.nodes <= self.world.nodes.keys()
        on_gone = (
            self._tenancies.begin(trial, held.placement) if self._tenancies and is_there else bool
        )
        held.on_gone = on_gone or bool
        held.rank = SimulatedRank(
            self.world, job.point, job.budget, held.placement, context, rules, send
        )
        if not (is_there and on_gone):
            held.rank.end(_LOST)

    def tell(self, trial: int, order: RankCommand) -> None:
        world = self.world
        held = self.holdings[trial]
        assert held.rank
        frozen = world.thaws_in(held.placement.nodes)
        if not isinstance(order, Kill):
            held.down = max(held.down, world.time + world.delay())
            world.after(held.down - world.time, partial(held.rank.tell, order))
        elif frozen < _ANSWER_SECONDS:
            killed = Result(Ending.CRASHED, detail="the process ended with SIGKILL")
            world.after(frozen, partial(held.rank.end, killed))
        else:
            world.after(_ANSWER_SECONDS, partial(self._give_up, held))

    def release(self, trial: int) -> None:
        held = self.holdings.pop(trial)
        if held.rank:
            held.rank.end(_LOST)
        if held.granted:
            self._book(held.placement, -1)

    def ask_for_nodes(self, workers: Mapping[Group, int]) -> None:
        self.demand = workers
        self.slurm.supply.want(workers)

    def give_back(self, node: str, why: ReturnReason) -> None:
        self.slurm.give_back(node, why)

    def poll(self, seconds: float) -> list[BackendEvent]:
        self.before_poll()
        self.slurm.step()
        world = self.world
        # A nanosecond more, or rounding could keep a deadline from ever being reached.
        if seconds > 0:
            seconds += 1e-9
        seconds = min(seconds, max(0, self.limit - world.time))
        world.advance(seconds, until=lambda: self._events)
        while self._suspend_for:
            seconds = self._suspend_for
            self._suspend_for = 0
            self._silence(True)
            world.advance(seconds)
            self._silence(False)
            self._suspended += seconds
        queued = self._events
        self._events = []
        return [
            self._with_wait(event) for held, event in queued if event and self._is_current(held)
        ]

    def clear(self) -> None:
        for trial in list(self.holdings):
            self.release(trial)
        self.demand = {}
        self.slurm.clear()
        if self._tenancies:
            self._tenancies.close()

    # Faults of the cluster and of the driver.

    def join(self, node: Node) -> None:
        self.world.nodes[node.id] = node
        self._events.append((None, NodeUp(node, {"node": node.name})))

    def vanish(self, node_id: str) -> None:
        """The ranks die at once. The node's loss is known a little later."""
        node = self.world.nodes.pop(node_id)
        self.world.frozen.pop(node_id, None)
        self._suspects.discard(node_id)
        lost = (None, NodeDown(node, lost=True))
        self.world.after(self.world.delay(), partial(self.announce, lost))
        for held in self.holdings.values():
            if held.rank and node_id in held.placement.nodes:
                held.rank.end(_LOST)
        if self._tenancies:
            self._tenancies.close(node_id)

    def freeze(self, node_id: str, seconds: float) -> None:
        self.world.frozen[node_id] = self.world.time + seconds

    def see(self, node: str, drained: bool = False, **cards: CardSeen) -> None:
        """`cards` are named as in card0=CardSeen(drained=True)."""
        if node not in self.world.nodes:
            return
        seen = {name: cards.get(f"card{name}", CardSeen()) for name in self.world.nodes[node].cards}
        self._events.append((None, NodeSeen(node, seen, drained)))

    def suspend_driver(self, seconds: float) -> None:
        self._suspend_for = seconds
        self.wake()

    def wake(self) -> None:
        self._events.append((None, None))

    def announce(self, item: tuple[_Holding | None, BackendEvent]) -> None:
        self._events.append(item)

    def _send(self, held: _Holding, message: Message | Result) -> None:
        world = self.world
        trial = held.trial
        if isinstance(message, Result):
            held.on_gone()
        event = (
            Exited(trial, message) if isinstance(message, Result) else Messages(trial, [message])
        )
        held.up = max(held.up, world.time + world.delay())
        world.after(held.up - world.time, partial(self.announce, (held, event)))

    def _silence(self, is_silent: bool) -> None:
        if self._tenancies:
            self._tenancies.is_silent = is_silent

    def _is_current(self, held: _Holding | None) -> bool:
        """False for a reservation that has been released, whose events no longer count."""
        return held is None or self.holdings.get(held.trial) is held

    def _with_wait(self, event: BackendEvent) -> BackendEvent:
        """An attempt's end counts as a wait for the driver until the driver takes it."""
        if not isinstance(event, Exited):
            return event
        waited = event.result.waited + self.world.time - event.result.time
        return Exited(event.trial, replace(event.result, waited=waited))

    def _give_up(self, held: _Holding) -> None:
        """A kill has had no answer. Its frozen nodes are down until they thaw."""
        world = self.world
        for node in sorted(held.placement.nodes & world.nodes.keys() - self._suspects):
            if world.thaws_in([node]):
                self._suspects.add(node)
                self._events.append((None, NodeDown(world.nodes[node])))
                world.after(world.thaws_in([node]), partial(self._thawed, node))
        assert held.rank
        held.rank.end(_LOST)

    def _thawed(self, node: str) -> None:
        if node in self._suspects:
            self._suspects.discard(node)
            if node in self.world.nodes:  # its job may have ended meanwhile
                self._events.append((None, NodeUp(self.world.nodes[node])))

    def _deny(self, held: _Holding) -> None:
        pairs = {(held.placement.group.name, node) for node in held.placement.nodes}
        self._occupy(self._occupied | pairs)
        self._events.append((held, Denied(held.trial)))
        seconds = self.world.chance.uniform(1, 10)
        self.world.after(seconds, lambda: self._occupy(self._occupied - pairs))

    def _occupy(self, pairs: set[tuple[str, str]]) -> None:
        self._occupied = pairs
        self._events.append((None, Occupied(frozenset(pairs))))

    def _grant(self, held: _Holding) -> None:
        if not self._is_current(held):
            return
        if not held.placement.nodes <= self.world.nodes.keys():
            return self._deny(held)
        group = held.placement.group
        slots = []
        for slot in held.placement.slots:
            slots.append(Slot(slot.node, self._pick(slot, group)))
            self._book(Placement(group, (slots[-1],)), +1)
        held.placement = Placement(group, tuple(slots))
        held.granted = True
        self._events.append((held, Granted(held.trial, held.placement)))

    def _pick(self, slot: Slot, group: Group) -> tuple[str, ...]:
        """Now and then another card that is just as full, or always the fullest, as Ray does."""
        world = self.world
        used = self._used
        if len(slot.cards) != 1 or not world.faults.other_card:
            return slot.cards
        cards = world.nodes[slot.node].cards
        share = min(group.gpu, 1)
        fitting = [card for card in cards if used[slot.node, card] + share <= 1.001]
        if world.faults.other_card >= 1:
            return (max(fitting, key=lambda card: used[slot.node, card]),)
        if slot.cards[0] in fitting and not world.strikes(world.faults.other_card):
            return slot.cards
        planned = used[slot.node, slot.cards[0]]
        alike = [card for card in fitting if abs(used[slot.node, card] - planned) < 1e-6]
        return (world.chance.choice(alike or fitting or list(slot.cards)),)

    def _book(self, placement: Placement, sign: int) -> None:
        """Takes the placement's cores and cards, or with a sign of -1 gives them back."""
        group = placement.group
        for slot in placement.slots:
            needs = {"cores": group.cpu, **dict.fromkeys(slot.cards, min(group.gpu, 1))}
            for name, amount in needs.items():
                self._used[slot.node, name] += sign * amount  # type: ignore[assignment]
                if sign > 0:
                    self._check_fits(slot.node, name)

    def _check_fits(self, node: str, name: str) -> None:
        most = self.world.nodes[node].cpu if name == "cores" else 1
        if self._used[node, name] > most + 0.001:
            raise Violation(f"{node} is asked for more of '{name}' than it has")
