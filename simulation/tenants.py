"""Machines that several simulated sweeps share: their boards, and the truth of what runs there."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from hetero.placement.capacity.free import Amount, units
from hetero.placement.capacity.ledger import Placement
from hetero.placement.tenants.claims import Posting, Reach, Standing, Tenant
from hetero.placement.tenants.tenancy import LAPSE_SECONDS, Tenancy
from simulation.world import Violation, World

_REPEAT_SECONDS = 0.8 * LAPSE_SECONDS
# How soon a sweep that waits hears of a change.
_NEWS_SECONDS = 0.05


@dataclass
class SharedMachines:
    """What all sweeps on them have in common."""

    # By node: each board with what it has written.
    tenants: dict[str, dict["_Board", Tenant]] = field(default_factory=dict)
    launches: int = 0
    _running: Counter[tuple[str, str]] = field(default_factory=Counter)

    def run(self, world: World, placement: Placement, sign: int) -> None:
        """Counts an attempt's live ranks in, or with a sign of -1 out."""
        group = placement.group
        for slot in placement.slots:
            needs = {"cores": group.cpu, **dict.fromkeys(slot.cards, min(group.gpu, 1))}
            for name, amount in needs.items():
                self._running[slot.node, name] += sign * units(amount)
                node = world.nodes.get(slot.node)
                if node and self._running[node.id, name] > units(
                    node.cpu if name == "cores" else 1
                ):
                    raise Violation(f"the sweeps on {node.id} run more of '{name}' than it has")


@dataclass(eq=False)
class _Board:
    tenants: dict["_Board", Tenant]
    # Called when another tenant's posting has changed.
    on_news: Callable[[], None]

    def write(self, tenant: Tenant) -> None:
        before = self.tenants.get(self)
        self.tenants[self] = tenant
        if not before or before.posting != tenant.posting:
            self._tell_others()

    def read(self) -> list[Tenant]:
        return [tenant for board, tenant in self.tenants.items() if board is not self]

    def close(self) -> None:
        self.tenants.pop(self, None)
        self._tell_others()

    def _tell_others(self) -> None:
        for board in self.tenants:
            if board is not self:
                board.on_news()


@dataclass
class _Line:
    tenancy: Tenancy
    posting: Posting = field(default_factory=Posting)
    standing: Standing | None = None
    is_due: bool = False


class SimulatedTenancies:
    """One launch's real `Tenancy` on each shared node, with the postings' way there and back."""

    def __init__(
        self,
        world: World,
        machines: SharedMachines,
        user: int,
        announce: Callable[[Standing], None],
    ) -> None:
        self._world = world
        self._machines = machines
        self._user = user
        self._announce = announce
        machines.launches += 1
        self._number = machines.launches
        self._lines: dict[str, _Line] = {}
        # A suspended driver sends nothing.
        self.is_silent = False

    def post(self, node: str, posting: Posting) -> None:
        if node not in self._lines and node in self._world.nodes:
            self._lines[node] = line = _Line(self._open(node))
            self._world.after(_REPEAT_SECONDS, partial(self._repeat, node, line))
        if node in self._lines:
            self._lines[node].posting = posting
            self._send_in(self._world.delay(), node)

    def begin(self, trial: int, placement: Placement) -> Callable[[], None] | None:
        """Gives what to call when the attempt's ranks are gone. None if a claim has lapsed."""
        tenancies = [self._lines[n].tenancy for n in sorted(placement.nodes & self._lines.keys())]
        keys = [tenancy.begin(trial) for tenancy in tenancies]
        may_run = None not in keys

        def end() -> None:
            for tenancy, key in zip(tenancies, keys, strict=True):
                if key is not None:
                    tenancy.end(key)
            if may_run:
                self._machines.run(self._world, placement, -1)

        if not may_run:
            end()
            return None
        self._machines.run(self._world, placement, +1)
        return end

    def close(self, node: str | None = None) -> None:
        """The node's agent has died, or all of them."""
        for name in [name for name in self._lines if node in (None, name)]:
            self._lines.pop(name).tenancy.close()

    def _open(self, name: str) -> Tenancy:
        node = self._world.nodes[name]
        cards = {card: index for index, card in enumerate(node.cards)}
        reach = Reach(cards, frozenset(range(int(node.cpu))), Amount(cores=units(node.cpu)))
        tenant = Tenant(self._user, f"{self._number:06}", self._number, "", reach)
        board = _Board(self._machines.tenants.setdefault(name, {}), partial(self._on_news, name))
        ids = {card: card for card in node.cards}
        return Tenancy(name, tenant, ids, board, lambda: self._world.time)

    def _on_news(self, node: str) -> None:
        if node in self._lines and self._lines[node].posting.demands:
            self._send_in(_NEWS_SECONDS, node)

    def _repeat(self, node: str, line: _Line) -> None:
        if self._lines.get(node) is line:
            self._exchange(node, line)
            self._world.after(_REPEAT_SECONDS, partial(self._repeat, node, line))

    def _send_in(self, seconds: float, node: str) -> None:
        line = self._lines[node]
        if not line.is_due:
            line.is_due = True
            self._world.after(seconds, partial(self._exchange, node, line))

    def _exchange(self, node: str, line: _Line) -> None:
        line.is_due = False
        if self._lines.get(node) is line and not self.is_silent:
            standing = line.tenancy.post(line.posting)
            if standing != line.standing:
                line.standing = standing
                self._announce(standing)
