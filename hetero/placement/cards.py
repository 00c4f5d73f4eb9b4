"""The NVIDIA cards that this process may use, read through NVML without touching CUDA."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass


@dataclass(frozen=True)
class Card:
    # As CUDA_VISIBLE_DEVICES names it, under CUDA_DEVICE_ORDER=PCI_BUS_ID.
    id: str
    model: str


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
                found.append((pynvml.nvmlDeviceGetUUID(card), pynvml.nvmlDeviceGetName(card)))
    except pynvml.NVMLError:
        return []
    finally:
        pynvml.nvmlShutdown()
    return visible_cards(found, os.environ.get("CUDA_VISIBLE_DEVICES"))


def visible_cards(found: list[tuple[str, str]], visible: str | None) -> list[Card]:
    """Those of the (UUID, name) pairs that CUDA_VISIBLE_DEVICES lets through."""
    names = [str(index) for index in range(len(found))] if visible is None else visible.split(",")
    cards: list[Card] = []
    for name in map(str.strip, names):
        models = [
            model
            for index, (uuid, model) in enumerate(found)
            if name == str(index) or (name.startswith("GPU-") and uuid.startswith(name))
        ]
        if len(models) != 1 or any(card.id == name for card in cards):
            break  # CUDA, too, ignores everything from the first entry that it can't match
        cards.append(Card(name, model_label(models[0])))
    return cards


def model_label(name: str) -> str:
    """'NVIDIA GeForce RTX 2070 SUPER' as 'RTX-2070-SUPER', which is valid as a Ray label."""
    words = re.findall(r"[A-Za-z0-9.]+", name)
    return "-".join(word for word in words if word not in ("NVIDIA", "GeForce", "Tesla"))
