"""Which search is asked for the next trial: of those that may have one, the least advanced."""

from collections.abc import Sequence

from hetero.search.interface import QueueState, Search


class Turns:
    """A tick costs no more with many searches, since one that has declined sleeps until news."""

    def __init__(self, searches: Sequence[Search]) -> None:
        self._searches = searches
        self._drawn = [0] * len(searches)
        self._left = [0] * len(searches)
        self._advance = [0.0] * len(searches)
        self._stale = set(range(len(searches)))
        self._all_left = 0
        # For each state of the queue: the searches that haven't declined in it since their news.
        self._awake: dict[QueueState, set[int]] = {}

    @property
    def left(self) -> int:
        """The trials that all searches can still offer without waiting for results."""
        self._refresh()
        return self._all_left

    def heard(self, search: int, drew: bool = False) -> None:
        self._drawn[search] += drew
        self._stale.add(search)
        for awake in self._awake.values():
            awake.add(search)

    def next(self, room: QueueState) -> int | None:
        self._refresh()
        if room not in self._awake:
            self._awake[room] = set(range(len(self._searches)))
        return min(sorted(self._awake[room]), key=self._advance.__getitem__, default=None)

    def declined(self, search: int, room: QueueState) -> None:
        self._awake[room].discard(search)

    def _refresh(self) -> None:
        while self._stale:
            index = self._stale.pop()
            left = self._searches[index].left
            drawn = self._drawn[index]
            self._all_left += left - self._left[index]
            self._left[index], self._advance[index] = left, drawn / max(1, drawn + left)
