"""What the backend sees of the cards: which the sweep keeps off, and how busy they are."""

import enum
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

from hetero.cards.cuda import Check
from hetero.config.cluster import Group, Request
from hetero.engine.backend import LOST_CARD, CardsChecked, NodeSeen
from hetero.placement.capacity.free import WHOLE, Cordon, Location
from hetero.placement.capacity.groups import describe_groups, describe_size
from hetero.placement.capacity.ledger import Ledger, Placement
from hetero.record.events import ClusterDescribed, LeftOut, Loaded, Warned
from hetero.record.recorder import Recorder
from hetero.text import capital

# Others' memory is rounded to this part of a card, or each look would call for new plans.
_GRAIN = WHOLE // 50
# How often the load is journaled: at first, and at the rarest.
_FIRST_SECONDS = 10.0
_MOST_SECONDS = 300.0
# After a longer gap nothing is known of the time between.
_LONGEST_GAP = 60.0


class Closure(enum.Enum):
    """Why a leased node gets no more trials."""

    EXPIRING = enum.auto()  # it is near its time limit
    ENDING = enum.auto()  # its provider is ending it


class Cordons:
    """Tells the ledger and the user of the cards that are bad, drained or in others' use."""

    def __init__(
        self, ledger: Ledger, recorder: Recorder, requests: Collection[Request], busy_cards: str
    ) -> None:
        self._ledger = ledger
        self._recorder = recorder
        self._requests = requests
        self._busy_cards = busy_cards
        # All nodes, also those that have gone from the ledger.
        self._nodes = dict(ledger.nodes)
        self._seen: dict[str, NodeSeen] = {}
        self._not_for_torch: dict[Location, Check] = {}
        self._suspected: set[Location] = set()
        self._closed: dict[str, Closure] = {}
        # The cards whose use by others has been warned of.
        self._told: set[Location] = set()
        # The nodes whose room has changed, for the loop to take.
        self.changed: set[str] = set()

    def on_event(self, event: CardsChecked | NodeSeen) -> None:
        self._nodes.update(self._ledger.nodes)
        if event.node not in self._nodes:
            return
        if isinstance(event, CardsChecked):
            self._take_checks(event)
            return
        before = self._seen.get(event.node)
        self._seen[event.node] = event
        self._tell_changes(before or NodeSeen(event.node, {}), event)
        if event.ending:
            self._closed.setdefault(event.node, Closure.ENDING)
        self._update(event.node)
        for name, card in event.cards.items():
            if card.lost:
                self.leave_out([Location(event.node, name)], LOST_CARD)

    def name(self, place: Location) -> str:
        """The place as messages call it."""
        self._nodes.update(self._ledger.nodes)
        node = self._nodes[place.node].name if place.node in self._nodes else "a lost node"
        return f"the node {node}" if place.card is None else f"card {place.card} of {node}"

    def suspect(self, place: Location, suspected: bool) -> None:
        """Closes the place to new trials while it is suspected, or opens it again."""
        if suspected != (place in self._suspected):
            self._suspected ^= {place}
            self._nodes.update(self._ledger.nodes)
            self._update(place.node)

    def close(self, node: str, why: Closure) -> None:
        self._nodes.update(self._ledger.nodes)
        if node not in self._closed and node in self._nodes:
            self._closed[node] = why
            self._update(node)

    def why_closed(self, node: str) -> Closure | None:
        return self._closed.get(node)

    def leave_out(self, places: Iterable[Location], why: str) -> None:
        """Gives the places up for the rest of the launch."""
        new = [place for place in places if not self.is_left_out([place])]
        for place in new:
            old = self._ledger.cordons.get(place.node, Cordon())
            self._ledger.set_cordon(place.node, replace(old, left_out=old.left_out | {place.card}))
            self.changed.add(place.node)
            self._recorder.append(LeftOut(place=self.name(place), reason=why))
        if new:
            self._go_on_with_the_rest()

    def is_left_out(self, places: Iterable[Location]) -> bool:
        cordons = self._ledger.cordons
        return any(node in cordons and card in cordons[node].left_out for node, card in places)

    def torch_has_failed(self, places: Iterable[Location]) -> None:
        """If a check foresaw it there, the task needs torch: leaves out all cards that lack it."""
        if not self._not_for_torch.keys().isdisjoint(places):
            for check in dict.fromkeys(self._not_for_torch.values()):
                alike = [place for place, found in self._not_for_torch.items() if found == check]
                self.leave_out(alike, f"a trial needs torch, and {check.cause}. Cure: {check.cure}")

    def why_to_leave(self, placement: Placement) -> str | None:
        """Why a trial can't stay there. A card that is only suspected keeps its running trials."""
        for place in sorted(placement.places, key=str):
            seen = self._seen.get(place.node)
            card = seen.cards.get(place.card or "") if seen else None
            if self.is_left_out([place]):
                return f"{self.name(place)} is left out"
            if (card and card.drained) or (seen and seen.drained and place.card is None):
                return f"{self.name(place)} is drained"
            if card and card.outside is not None and self._busy_cards == "avoid":
                return f"{self.name(place)} has a process outside hetero"
        return None

    def _take_checks(self, event: CardsChecked) -> None:
        for card, check in event.checks.items():
            if check.verdict == "hangs":
                self.leave_out([Location(event.node, card)], f"{check.cause}. Cure: {check.cure}")
            elif check.verdict == "not for torch":
                self._not_for_torch[Location(event.node, card)] = check
        for check in dict.fromkeys(event.checks.values()):
            cards = [card for card, found in event.checks.items() if found == check]
            if check.verdict == "not for torch":
                noun = "cards" if len(cards) > 1 else "card"
                which = f"{noun} {', '.join(cards)}"
                self._warn(
                    f"Warning: torch can't use {which} of {self._nodes[event.node].name}: "
                    f"{check.cause}. Cure: {check.cure}. A task that needs no torch can run there."
                )

    def _tell_changes(self, before: NodeSeen, now: NodeSeen) -> None:
        drains = {None: (before.drained, now.drained)} | {
            name: (name in before.cards and before.cards[name].drained, card.drained)
            for name, card in now.cards.items()
        }
        for card, (was, drained) in drains.items():
            if was != drained:
                what = "is drained, and gets no trial" if drained else "is no longer drained"
                self._warn(f"{capital(self.name(Location(now.node, card)))} {what}.")
        if self._busy_cards == "ignore":
            return
        for name, seen in now.cards.items():
            place = Location(now.node, name)
            if seen.outside is not None and place not in self._told:
                self._told.add(place)
                is_used = self._busy_cards == "last" and not self._nodes[now.node].exclusive
                use = "is used last" if is_used else "isn't used"
                self._warn(
                    f"{capital(self.name(place))} has {describe_size(seen.outside)} in processes "
                    f"outside hetero, so it {use} while they run (cluster.busy_cards)."
                )

    def _update(self, node: str) -> None:
        """Works the node's cordon out anew."""
        seen = self._seen.get(node) or NodeSeen(node, {})
        size = self._nodes[node].card_memory
        busy = {name: c.outside for name, c in seen.cards.items() if c.outside is not None}
        closed: set[str | None] = {name for name, card in seen.cards.items() if card.drained}
        closed |= {place.card for place in self._suspected if place.node == node}
        if seen.drained or node in self._closed:
            closed.add(None)  # the node itself
        outside = {}
        if self._busy_cards == "avoid" or self._nodes[node].exclusive:
            closed.update(busy)
        elif self._busy_cards == "last":
            for name, memory in busy.items():
                outside[name] = round(WHOLE * memory / size / _GRAIN) * _GRAIN if size else 0
        old = self._ledger.cordons.get(node, Cordon())
        new = Cordon(old.left_out, frozenset(closed), outside)
        if new != old:
            self._ledger.set_cordon(node, new)
            self.changed.add(node)

    def _go_on_with_the_rest(self) -> None:
        ledger = self._ledger
        stranded = not all(map(ledger.plans_when_empty, self._requests))
        if stranded and ledger.derived and all(group.gpu for group in ledger.groups):
            ledger.regroup([*ledger.groups, Group("cpu")])
            self._warn("Too few cards are left, so the sweep goes on with the CPU.")
        cluster = describe_groups(ledger.emptied(), list(self._requests))
        self._recorder.append(ClusterDescribed(**cluster))

    def _warn(self, text: str) -> None:
        self._recorder.append(Warned(text=text))


@dataclass
class _Sums:
    """In seconds: all, weighted by use, held by a trial, and both."""

    seen: float = 0
    used: float = 0
    held: float = 0
    busy: float = 0
    memory: int | None = None


@dataclass
class _Span:
    """The looks at a node since its load was last journaled. `first` is its very first look."""

    name: str
    first: float
    began: float
    latest: float
    cards: defaultdict[str, _Sums] = field(default_factory=lambda: defaultdict(_Sums))


class LoadRecorder:
    """Sums up the looks at each node's cards, and journals the sums ever more rarely."""

    def __init__(self, ledger: Ledger, recorder: Recorder) -> None:
        self._ledger = ledger
        self._recorder = recorder
        self._spans: dict[str, _Span] = {}

    def add(self, seen: NodeSeen, now: float) -> None:
        if seen.node not in self._ledger.nodes:
            return
        name = self._ledger.nodes[seen.node].name
        span = self._spans.setdefault(seen.node, _Span(name, now, now, now))
        seconds = min(now - span.latest, _LONGEST_GAP)
        span.latest = now
        held = self._ledger.held_cards(seen.node)
        for card, found in seen.cards.items():
            sums = span.cards[card]
            if found.memory is not None:
                sums.memory = max(sums.memory or 0, found.memory)
            if found.use is not None:
                sums.seen += seconds
                sums.used += seconds * found.use
                if card in held:
                    sums.held += seconds
                    sums.busy += seconds * found.use
        if now - span.began >= min(_MOST_SECONDS, max(_FIRST_SECONDS, (now - span.first) / 50)):
            self._record(span)

    def close(self) -> None:
        for span in self._spans.values():
            self._record(span)

    def _record(self, span: _Span) -> None:
        cards = [
            {
                "card": card,
                "use": round(sums.used / sums.seen, 3) if sums.seen else None,
                "memory": sums.memory,
                "held": round(sums.held, 2),
                "busy": round(sums.busy, 2),
            }
            for card, sums in span.cards.items()
            if sums.seen or sums.memory is not None
        ]
        if cards:
            seconds = round(span.latest - span.began, 2)
            self._recorder.append(Loaded(node=span.name, seconds=seconds, cards=cards))
        span.began = span.latest
        span.cards.clear()
