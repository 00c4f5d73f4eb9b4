"""Whose turn it is, among the searches of a sweep."""

from collections import Counter
from collections.abc import Sequence

from hetero.record.events import Created, Finishing, Judged, TrialEvent
from hetero.record.statuses import Judgement
from hetero.search.interface import QueueState, Search


class RoundRobin:
    """Picks the search to ask for the next trial: of those that may have one, the least advanced.

    One that has declined sleeps until it gets an event, so a tick costs no more with many searches.
    """

    def __init__(self, searches: Sequence[Search]) -> None:
        self._searches = searches
        self._drawn = [0] * len(searches)
        self._left = [0] * len(searches)
        self._recalls = [0] * len(searches)
        # The turns that each search has had, to draw or to recall, as a part of its trials.
        self._advance = [0.0] * len(searches)
        self._stale = set(range(len(searches)))
        # By search: its trials that haven't ended.
        self.live = Counter[int]()
        # The searches that had a trial to run or to draw, when a turn was last given.
        self.unfinished = set(range(len(searches)))
        self._all_left = 0
        # For each state of the queue: the searches that aren't asleep in it.
        self._awake: dict[QueueState, set[int]] = {}

    @property
    def left(self) -> int:
        """The trials that all searches can still offer without waiting for results."""
        self._refresh()
        return self._all_left

    def wake(self, search: int, event: TrialEvent | None = None) -> None:
        """The search has had news."""
        if isinstance(event, Created):
            self._drawn[search] += 1
        elif isinstance(event, Finishing) or (
            isinstance(event, Judged) and event.verdict == Judgement.RESUME
        ):
            self._recalls[search] += 1
        self._stale.add(search)
        for awake in self._awake.values():
            awake.add(search)

    def next(self, queue_state: QueueState) -> int | None:
        self._refresh()
        if queue_state not in self._awake:
            self._awake[queue_state] = set(range(len(self._searches)))
        return min(sorted(self._awake[queue_state]), key=self._advance.__getitem__, default=None)

    def sleep(self, search: int, queue_state: QueueState) -> None:
        """The search has nothing to offer while the queue is in this state."""
        self._awake[queue_state].discard(search)
        self._stale.add(search)  # its sampler may have run dry

    def _refresh(self) -> None:
        while self._stale:
            index = self._stale.pop()
            left = self._searches[index].left
            drawn = self._drawn[index]
            self._all_left += left - self._left[index]
            self._left[index] = left
            self._advance[index] = (drawn + self._recalls[index]) / max(1, drawn + left)
            if self.live[index] or not self._searches[index].all_drawn:
                self.unfinished.add(index)
            else:
                self.unfinished.discard(index)
