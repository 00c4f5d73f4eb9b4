"""The loop's part in sharing machines with other sweeps: it claims each place before the start."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from hetero.engine.backend import Backend
from hetero.engine.trial import Phase, Trial
from hetero.placement.capacity.free import WHOLE, Amount, units
from hetero.placement.capacity.ledger import Ledger, Placement
from hetero.placement.policy import Policy
from hetero.placement.tenants.claims import Claim, Demand, Posting, Standing
from hetero.placement.tenants.tenancy import PATIENCE_SECONDS
from hetero.record.events import Shared, Warned
from hetero.record.recorder import Recorder

# A trial that got its turn beside other sweeps keeps it for so many restarts beyond their patience,
# so that taking turns costs little.
_RESTARTS_A_TURN = 10
# What others hold is journaled once it has settled, or has kept changing for a while.
_SETTLE_SECONDS = 1.5
_LATEST_SECONDS = 10.0


@dataclass
class _Claims:
    """One attempt's claims, by node."""

    trial: Trial
    claims: dict[str, Claim]
    awaited: set[str]
    # Whether other sweeps were there when it was granted.
    took_a_turn: bool = False


class Neighbours:
    """Posts the sweep's claims and demands, and keeps the ledger off what other sweeps have."""

    def __init__(
        self, backend: Backend, ledger: Ledger, policy: Policy, recorder: Recorder, busy_cards: str
    ) -> None:
        self._backend = backend
        self._ledger = ledger
        self._policy = policy
        self._recorder = recorder
        self._avoids = busy_cards == "avoid"
        self._keys = itertools.count()
        self._by_trial: dict[int, _Claims] = {}
        # By node, and then by trial.
        self._on_node: dict[str, dict[int, _Claims]] = {}
        self._posted: dict[str, Posting] = {}
        self._changed = {node.id for node in ledger.nodes.values() if node.shared}
        # Of the nodes that have neighbours.
        self._standings: dict[str, Standing] = {}
        # By machine.
        self._recorded: dict[str, list[dict[str, Any]]] = {}
        self._seen = self._recorded
        self._changed_at = self._differs_since = math.inf
        self._has_warned = False

    @property
    def are_there(self) -> bool:
        return bool(self._standings)

    def claim(self, trial: Trial, placement: Placement) -> bool:
        """Whether the trial has to wait for a `Standing`, since some of its nodes are shared."""
        nodes = self._ledger.nodes
        # A machine's ranks all go through the agent of its first slot.
        first = {nodes[slot.node].machine: slot.node for slot in reversed(placement.slots)}
        if trial.request.runner == "ray_train":
            first = {"": placement.slots[0].node}
        claims = {}
        for node in sorted(node for node in placement.nodes if nodes[node].shared):
            amount = self._amount(trial, placement, node)
            claims[node] = Claim(
                next(self._keys), trial.number, amount, watched=node in first.values()
            )
        if claims:
            own = self._by_trial[trial.number] = _Claims(trial, claims, set(claims))
            for node in claims:
                self._on_node.setdefault(node, {})[trial.number] = own
            self._changed.update(claims)
        return bool(claims)

    def release(self, trial: int) -> None:
        if own := self._by_trial.pop(trial, None):
            for node in own.claims:
                del self._on_node[node][trial]
            self._changed.update(own.claims)

    def node_changed(self, node: str) -> None:
        self._standings.pop(node, None)
        if node in self._ledger.nodes and self._ledger.nodes[node].shared:
            self._posted.pop(node, None)
            self._changed.add(node)

    def post(self, wanted: Sequence[tuple[Trial, Placement]], more: int) -> None:
        """Posts what has changed. `wanted` has where trials would start, and `more` how many."""
        for node in sorted((self._changed | self._standings.keys()) & self._ledger.nodes.keys()):
            claims = (self._as_it_stands(own, node) for own in self._on_node.get(node, {}).values())
            demands = [self._demand(*want, node) for want in wanted if node in want[1].nodes]
            posting = Posting(tuple(claims), tuple(dict.fromkeys(demands)), more if demands else 0)
            if posting != self._posted.get(node):
                self._posted[node] = posting
                self._backend.post(node, posting)
        self._changed.clear()
        self._record()

    def on_standing(self, standing: Standing) -> bool:
        """Takes in the news of other sweeps, and says whether the room on the node has changed."""
        node = standing.node
        if standing.error and not self._has_warned:
            self._has_warned = True
            text = f"Other sweeps can't learn what this one holds ({standing.error})."
            self._recorder.append(Warned(text=f"Warning: {text}"))
        if standing.neighbours:
            self._standings[node] = standing
        elif self._standings.pop(node, None):
            self._changed.add(node)
        taken = standing.taken
        if self._avoids:
            taken = replace(taken, cards=dict.fromkeys(taken.cards, WHOLE))
        return self._ledger.set_taken(node, taken)

    def answers(self, standing: Standing) -> list[tuple[Trial, bool]]:
        """The trials whose claims are settled now, each with whether it may start."""
        settled = []
        for own in self._on_node.get(standing.node, {}).values():
            key = own.claims[standing.node].key
            if own.awaited and key in standing.refused:
                settled.append((own.trial, False))
            elif standing.node in own.awaited and key in standing.granted:
                own.awaited.remove(standing.node)
                own.took_a_turn |= bool(standing.neighbours)
                if not own.awaited:
                    settled.append((own.trial, True))
        return settled

    def to_leave(self) -> Iterator[tuple[Trial, str]]:
        """The trials that are to make room, and why."""
        for node, standing in self._standings.items():
            for own in self._on_node.get(node, {}).values() if standing.to_leave else ():
                key = own.claims[node].key
                if key in standing.to_leave:
                    user = standing.to_leave[key]
                    whose = f"a sweep of {user}" if user else "another sweep of yours"
                    yield own.trial, f"it makes room for {whose}, and goes on in its next turn"

    def _as_it_stands(self, own: _Claims, node: str) -> Claim:
        claim = own.claims[node]
        attempt = own.trial.attempt
        if not attempt or node not in self._standings:
            return claim
        if attempt.asked_to_leave or own.trial.phase is not Phase.RUNNING:
            return replace(claim, leaving="is")
        if not attempt.can_save or self._policy.ignores_checkpoints:
            return claim
        turn = PATIENCE_SECONDS + _RESTARTS_A_TURN * self._policy.restart_seconds(claim.trial)
        if own.took_a_turn and self._backend.now() < attempt.began + turn:
            return claim
        return replace(claim, leaving="can")

    def _amount(self, trial: Trial, placement: Placement, node: str) -> Amount:
        group = placement.group
        slots = [slot for slot in placement.slots if slot.node == node]
        shares = Counter(card for slot in slots for card in slot.cards)
        cards = {card: number * units(min(group.gpu, 1)) for card, number in shares.items()}
        if cards and trial.request.runner == "ray_train":
            # Its trainer takes whichever card Ray gives it.
            cards = dict.fromkeys(self._ledger.nodes[node].cards, WHOLE)
        elif self._avoids:
            cards = dict.fromkeys(cards, WHOLE)
        return Amount(cards, len(slots) * units(group.cpu), len(slots) * units(group.memory))

    def _demand(self, trial: Trial, placement: Placement, node: str) -> Demand:
        amount = self._amount(trial, placement, node)
        if not amount.cards:
            return Demand(cores=amount.cores, memory=amount.memory)
        cordon = self._ledger.cordons.get(node)
        barred = cordon.barred if cordon else frozenset()
        among = tuple(card for card in self._ledger.nodes[node].cards if card not in barred)
        share = min(amount.cards.values())
        shares = math.ceil(sum(amount.cards.values()) / share)
        return Demand(shares, share, among, amount.cores, amount.memory)

    def _record(self) -> None:
        """Journals who holds what, but not each time that a trial of theirs follows another."""
        if not (self._standings or self._recorded or self._seen):
            return
        now = self._backend.now()
        nodes = self._ledger.nodes
        found = {nodes[n].machine_name: s.sweeps for n, s in self._standings.items() if n in nodes}
        if found != self._seen:
            self._seen = found
            self._changed_at = now
        self._differs_since = math.inf if found == self._recorded else min(self._differs_since, now)
        if now < min(self._changed_at + _SETTLE_SECONDS, self._differs_since + _LATEST_SECONDS):
            return
        for machine in sorted(found.keys() | self._recorded.keys()):
            if found.get(machine) != self._recorded.get(machine):
                self._recorder.append(Shared(machine=machine, sweeps=found.get(machine, ())))
        self._recorded = found
        self._differs_since = math.inf
