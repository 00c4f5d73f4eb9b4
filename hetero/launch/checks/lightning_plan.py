"""For the plan: the placements that Lightning will refuse, if the app uses it."""

import contextlib
import re
import sys
from collections import Counter
from pathlib import Path

from hetero.config.schema import Request
from hetero.config.space import lightning
from hetero.config.space.study import Study
from hetero.placement.capacity.ledger import Ledger, Placement

_IMPORT = re.compile(rb"^\s*(from|import)\s.*\b(pytorch_)?lightning\b", re.MULTILINE)


def warnings(study: Study, ledger: Ledger, script: str | None) -> list[str]:
    gangs = [r for r in study.requests if r.workers > 1 and r.runner == "ranks"]
    if not gangs or not _uses_lightning(study, script):
        return []
    found = (
        _fault(ledger, placement) for request in gangs for placement in _placements(ledger, request)
    )
    return list(dict.fromkeys(filter(None, found)))


def _uses_lightning(study: Study, script: str | None) -> bool:
    with contextlib.suppress(OSError):
        if script and _IMPORT.search(Path(script).read_bytes()):
            return True
    is_imported = not sys.modules.keys().isdisjoint(("lightning", "pytorch_lightning"))
    return is_imported or bool(lightning.trainers(study.compose(study.space.example({}))))


def _placements(ledger: Ledger, request: Request) -> list[Placement]:
    """As each group fills up."""
    found = []
    for group in ledger.groups_for(request):
        filled = ledger.emptied()
        while placement := filled.plan(group, request):
            filled.take(placement)
            found.append(placement)
    return found


def _fault(ledger: Ledger, placement: Placement) -> str | None:
    machines = Counter(ledger.nodes[slot.node].machine for slot in placement.slots)
    cards = [(slot.node, card) for slot in placement.slots for card in slot.cards]
    where = f"In the group {placement.group.name}, a trial's {len(placement.slots)} workers can"
    if len(set(cards)) < len(cards):
        return (
            f"{where} share a card, which Lightning refuses. Give the group gpu: 1, or set "
            "resources.workers to 1."
        )
    if len(set(machines.values())) > 1:
        split = " + ".join(map(str, machines.values()))
        return (
            f"{where} be split {split} over machines, but Lightning needs the same number on "
            "each. Choose resources.workers so that they fit one machine, or several evenly."
        )
    return None
