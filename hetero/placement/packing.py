"""`gpu_memory: auto`: sizes each trial by measured memory, and each card by measured speed."""

import math
from dataclasses import replace
from typing import Any

from hetero.config.schema import Group, Request
from hetero.placement.capacity.ledger import Ledger
from hetero.placement.estimates.peaks import MARGIN, Peaks
from hetero.placement.estimates.progress import Tracker
from hetero.placement.estimates.sharing import Sharing
from hetero.record.events import Event, Peaked, TrialEvent


class Packing:
    def __init__(self, ledger: Ledger, tracker: Tracker) -> None:
        self._ledger = ledger
        self._tracker = tracker
        self._peaks = Peaks(tracker.speeds.shapes)
        self.sharing = Sharing(ledger)

    def observe(self, event: Event) -> None:
        kind = self._tracker.of(event.trial if isinstance(event, TrialEvent) else -1).kind
        if isinstance(event, Peaked):
            self._peaks.add(event.trial, kind, event.memory)
        self.sharing.observe(event, kind)

    def refresh(self) -> None:
        """Before a decision."""
        if self._peaks.largest:
            groups = [group.name for group in self._ledger.groups if group.gpu]
            self._ledger.share_by({name: self.sharing.most(name) for name in groups})

    def sized(self, trial: int, request: Request) -> Request:
        if trial < 0:  # it is yet to be drawn, and is worth drawing if the smallest would fit
            return replace(request, likely_memory=self._peaks.smallest)
        need = self._peaks.need(trial, self._tracker.of(trial).kind)
        if need is None:
            return request
        groups = self._ledger.groups_for(replace(request, gpu_memory=None, likely_memory=None))
        sizes = sorted(group.card_memory for group in groups if group.card_memory)
        # It keeps off the cards that are too small, but never off all.
        too_large = sizes and need.least > sizes[0]
        least = min(need.least, sizes[-1]) if too_large else None
        return replace(request, gpu_memory=least, likely_memory=need.likely)

    def findings(self) -> dict[str, Any]:
        """The settings that would pack like this from the start."""
        groups = [self._settings(group) for group in self._ledger.groups if group.gpu]
        return {"peak": self._peaks.largest, "groups": groups if self._peaks.largest else []}

    def _settings(self, group: Group) -> dict[str, Any]:
        if group.gpu > 1:
            keys = {"accelerator_type": group.accelerator_type, "gpu": group.gpu, "cpu": group.cpu}
            return _entry(group, keys, "a worker with several cards shares none")
        size = min(self._ledger.card_sizes(group), default=0)
        fit = max(1, math.floor(size / (MARGIN * self._peaks.largest or math.inf)))
        level, gain = self.sharing.best(group.name, fit)
        why = "the largest trial fills it" if fit == 1 else "sharing wasn't measured"
        if gain:
            way = "sharing" if level == 1 else f"{level} on a card"
            why = f"{way} gets {gain:.2f} times as much done"
        cpu = group.cpu / level if self._ledger.derived else group.cpu
        keys = {
            "accelerator_type": group.accelerator_type,
            "gpu": math.floor(1000 / level) / 1000,
            "cpu": math.floor(cpu) or math.floor(1000 * cpu) / 1000,
        }
        return _entry(group, keys, why)


def _entry(group: Group, keys: dict[str, Any], why: str) -> dict[str, Any]:
    return {"name": group.name, "keys": {k: v for k, v in keys.items() if v}, "why": why}
