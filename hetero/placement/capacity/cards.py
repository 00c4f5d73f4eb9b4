"""The NVIDIA cards that this process may use, read through NVML without touching CUDA."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Card:
    # As CUDA_VISIBLE_DEVICES names it, under CUDA_DEVICE_ORDER=PCI_BUS_ID.
    id: str
    model: str
    memory: int | None = None


def detect_cards() -> list[Card]:
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return []
    found = []
    try:
        for index in range(pynvml.nvmlDeviceGetCount()):
            # NVML also counts cards that this process may not open. CUDA doesn't number those.
            with suppress(pynvml.NVMLError):
                card = pynvml.nvmlDeviceGetHandleByIndex(index)
                uuid, name = pynvml.nvmlDeviceGetUUID(card), pynvml.nvmlDeviceGetName(card)
                found.append(Card(uuid, model_label(name), _memory(pynvml, card)))
    except pynvml.NVMLError:
        return []
    finally:
        pynvml.nvmlShutdown()
    return visible_cards(found, os.environ.get("CUDA_VISIBLE_DEVICES"))


def _memory(nvml: Any, card: Any) -> int | None:
    """The size that the card is sold under. NVML leaves out the few percent that it reserves."""
    try:
        total = int(nvml.nvmlDeviceGetMemoryInfo(card).total)
    except nvml.NVMLError:
        return None  # as on cards that share the main memory
    return round(total / 2**30) << 30 or total


def visible_cards(found: list[Card], visible: str | None) -> list[Card]:
    """Those that CUDA_VISIBLE_DEVICES lets through, named as it does. `found` has their UUIDs."""
    names = [str(index) for index in range(len(found))] if visible is None else visible.split(",")
    cards: list[Card] = []
    for name in map(str.strip, names):
        matching = [
            card
            for index, card in enumerate(found)
            if name == str(index) or (name.startswith("GPU-") and card.id.startswith(name))
        ]
        if len(matching) != 1 or any(card.id == name for card in cards):
            break  # CUDA, too, ignores everything from the first entry that it can't match
        cards.append(replace(matching[0], id=name))
    return cards


def model_label(name: str) -> str:
    """'NVIDIA GeForce RTX 2070 SUPER' as 'RTX-2070-SUPER', which is valid as a Ray label."""
    words = re.findall(r"[A-Za-z0-9.]+", name)
    return "-".join(word for word in words if word not in ("NVIDIA", "GeForce", "Tesla"))
