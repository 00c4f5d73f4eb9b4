"""The failures that each card and node has had since its last success, and what they suggest."""

import enum
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from hetero.placement.capacity.ledger import Ledger
from hetero.placement.capacity.withheld import Place

_LEAST_FAILURES = 3
# A run of failures counts if the other places' rate gives it less than this chance.
_BY_CHANCE = 0.02


@dataclass(frozen=True)
class Failure:
    trial: int
    # The trial's last step, and how many steps the attempt had made.
    step: int
    made: int
    cards: tuple[str, ...]
    used_a_retry: bool


class Stage(enum.Enum):
    GATHERING = enum.auto()
    # It gets no trial, while one that failed there is tried elsewhere.
    CLOSED = enum.auto()
    # That takes long, so it may show with a new trial that it works.
    REOPENED = enum.auto()
    # Its failures have passed elsewhere. It may show that the fault has passed too.
    LAST_CHANCE = enum.auto()


@dataclass
class Case:
    place: Place
    failures: list[Failure] = field(default_factory=list)
    stage: Stage = Stage.GATHERING
    # The trials that have failed here, and then got further elsewhere.
    passed: set[int] = field(default_factory=set)
    # By trial: the errors from its last chance on.
    last_errors: dict[int, str] = field(default_factory=dict)
    # To clear it, an attempt must get beyond both.
    most_made: int = 0
    last_step: int = 0
    closings: int = 0
    reopen_at: float = math.inf

    @property
    def trials(self) -> list[int]:
        return sorted({failure.trial for failure in self.failures})

    @property
    def is_proven(self) -> bool:
        """One trial may have failed by chance, and the last chance may have gone to a bad point."""
        return len(self.passed) > 1 and not self.passed.isdisjoint(self.last_errors)

    @property
    def is_pending(self) -> bool:
        return self.stage in (Stage.CLOSED, Stage.REOPENED)


class Evidence:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.cases: dict[Place, Case] = {}
        # The failures that each place has been cleared of.
        self._cleared: Counter[Place] = Counter()
        self._returned = 0
        self._proven: set[Place] = set()
        # Each makes the next suspicion need one more failure.
        self.false_alarms = 0

    def places_of(self, node: str, cards: tuple[str, ...]) -> list[Place]:
        """What a failure there may be blamed on, the narrowest first."""
        has = self._cards_in_use(node)
        whole = len(has) > 1 if cards else not has
        return [Place(node, card) for card in cards] + [Place(node)] * whole

    def add(self, node: str, failure: Failure) -> list[Case]:
        places = self.places_of(node, failure.cards)
        cases = [self.cases.setdefault(place, Case(place)) for place in places]
        for case in cases:
            case.failures.append(failure)
            case.most_made = max(case.most_made, failure.made)
            case.last_step = max(case.last_step, failure.step)
        return cases

    def clear(self, case: Case) -> None:
        is_narrowest = case.place.card is not None or not any(f.cards for f in case.failures)
        self._cleared[case.place] += len(case.failures) * is_narrowest

    def returned(self, places: Iterable[Place]) -> None:
        self._proven.update(places)
        self._returned += 1

    def is_trusted(self, place: Place, but: int) -> bool:
        """Whether a failure there says more of the trial `but` than of the place."""
        case = self.cases.get(place)
        return not case or case.trials == [but] or not self._is_unwell(case)

    def unwell(self) -> list[Place]:
        return [place for place, case in self.cases.items() if self._is_unwell(case)]

    def is_suspicious(self, case: Case) -> bool:
        if len(case.failures) < _LEAST_FAILURES or len(case.trials) < 2 or not self._covers(case):
            return False
        node, card = case.place
        own = (p for p in self._cleared if p.node == node and card in (None, p.card))
        failed = self._cleared.total() - sum(self._cleared[place] for place in own)
        rate = min(0.8, failed / (failed + self._returned + 1))
        needed = math.log(_BY_CHANCE) / math.log(rate) if rate else 0
        return len(case.failures) >= max(needed, _LEAST_FAILURES + self.false_alarms)

    def _is_unwell(self, case: Case) -> bool:
        untried = case.place not in self._proven and self._covers(case)
        return untried or case.stage is not Stage.GATHERING

    def _covers(self, case: Case) -> bool:
        """A node is blamed only for failures on all of its cards."""
        failed_on = {card for failure in case.failures for card in failure.cards}
        return case.place.card is not None or failed_on >= self._cards_in_use(case.place.node)

    def _cards_in_use(self, name: str) -> set[str]:
        node = self._ledger.nodes.get(name)
        withheld = self._ledger.withheld.get(name)
        if not node or not any(group.gpu and node.serves(group) for group in self._ledger.groups):
            return set()
        return set(node.cards) - (withheld.left_out if withheld else set())
