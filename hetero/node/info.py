"""What a node says about itself when its agent starts, and how it differs from the driver's."""

import functools
import importlib.metadata
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hetero.cards.nvml import detect_cards, has_unsure_numbers, lost_cards, why_no_cards
from hetero.node.sync import has_project
from hetero.node.templates import trial_path
from hetero.placement.capacity.nodes import Node
from hetero.record.clock import wall_epoch
from hetero.record.code.provenance import hardware, packages
from hetero.record.code.snapshot import PROBE, Snapshot, other_files
from hetero.record.code.usage import imported_modules, source_of
from hetero.record.held_folder import HeldFolder
from hetero.text import count
from hetero.worker.script.script_state import Program

# Their objects travel as pickles, so another version can't run a trial at all.
_SAME_VERSION = ("hetero", "hydra-core", "omegaconf")


@dataclass(frozen=True)
class AgentSpec:
    """What every agent is started with."""

    program: Program
    preload: tuple[str, ...]
    environment: dict[str, str]
    sweep: str
    # The text of the probe file in `sweep`.
    launch: str
    # Where a template listens that the nodes of the driver's machine share.
    template: str | None = None
    # Whether the sweep shares machines with others, and by which host and process they know it.
    shares: bool = False
    driver: tuple[str, int] = ("", 0)


@dataclass(frozen=True)
class NodeInfo:
    """What an agent finds on its node."""

    cards: tuple[str, ...] | None
    has_real_cards: bool
    # If it has none although the machine has GPUs.
    why_no_cards: str | None
    card_memory: int | None
    has_exclusive_card: bool
    # The numbers of the machine's cards that its driver can't reach.
    lost_cards: list[int]
    sees_sweep: bool
    has_project: bool
    hardware: dict[str, Any]
    # None on the driver's machine, where trials use the driver's own.
    packages: dict[str, str] | None
    # What its wall clock is ahead of its monotonic one.
    wall_epoch: float

    def applied_to(self, node: Node) -> Node:
        """The node that Ray has listed, with its cards as the agent has found them."""
        named = (self.cards or ())[: len(node.cards)]
        if len(named) == len(node.cards):
            node = replace(node, cards=named)
        if node.declared or not self.has_real_cards:
            return replace(node, declared=bool(node.cards))
        size = node.card_memory or self.card_memory
        return replace(
            node, card_memory=size, exclusive=bool(node.cards) and self.has_exclusive_card
        )


@contextmanager
def probe_in(folder: Path) -> Iterator[str]:
    """Keeps a file in the sweep's folder, for nodes to look for. Gives its text."""
    launch = uuid.uuid4().hex
    held = HeldFolder(folder)
    (folder / PROBE).write_text(launch)
    try:
        yield launch
    finally:
        with suppress(OSError):
            Path(held, PROBE).unlink()


def sees_sweep(agent_spec: AgentSpec) -> bool:
    """Whether this node can write to the sweep's own folder, and not just one of that name."""
    with suppress(OSError):
        same = Path(agent_spec.sweep, PROBE).read_text() == agent_spec.launch
        return same and os.access(agent_spec.sweep, os.W_OK)
    return False


def describe_node(agent_spec: AgentSpec, same_machine: bool) -> NodeInfo:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    cards = detect_cards()
    lost = lost_cards()
    has_real_cards = bool(cards or (visible and lost))
    return NodeInfo(
        cards=tuple(visible.split(",")) if visible else None,
        has_real_cards=has_real_cards,
        why_no_cards=None if has_real_cards else why_no_cards(),
        card_memory=min((card.memory for card in cards if card.memory), default=None),
        has_exclusive_card=any(card.exclusive for card in cards),
        lost_cards=lost,
        sees_sweep=sees_sweep(agent_spec),
        has_project=has_project(agent_spec.program),
        hardware=hardware(),
        packages=None if same_machine else packages(trial_path(agent_spec.program)),
        wall_epoch=wall_epoch(),
    )


class NodeComparison:
    """In the driver: holds a node's info against what the driver itself has."""

    def __init__(self, agent_spec: AgentSpec) -> None:
        self._program = agent_spec.program
        self._preload = agent_spec.preload
        # Only hetero's own Ray has a shared template, and takes its cards from the driver's mask.
        self._has_unsure_numbers = bool(agent_spec.template) and has_unsure_numbers(
            agent_spec.environment
        )

    def unfit(self, node: Node, info: NodeInfo) -> str | None:
        """Why the node can't be used, or None if it can."""
        if node.cards and not node.declared and info.why_no_cards:
            offered = count(len(node.cards), "GPU")
            return f"it offers Ray {offered}, but hetero finds none there: {info.why_no_cards}"
        return ", ".join(self._differences(info, _SAME_VERSION)) or None

    def remarks(self, node: Node, info: NodeInfo) -> list[str]:
        """What to warn of. Each is the rest of a sentence that begins with the node's name."""
        remarks = []
        if node.cards and not node.declared and not info.has_real_cards:
            remarks.append("offers Ray GPUs, but its machine has none, so they count as declared")
        if info.applied_to(node).exclusive:
            remarks.append("has a card in exclusive compute mode, so its groups use whole cards")
        if self._has_unsure_numbers and node.cards and not (node.declared or node.lease):
            remarks.append(
                "has the cards that CUDA_VISIBLE_DEVICES names as nvidia-smi numbers them. A plain "
                "run may get others, unless CUDA_DEVICE_ORDER=PCI_BUS_ID is set"
            )
        if info.packages not in (None, self._own):
            found = self._differences(info, self._mentioned)
            if found:
                remarks.append(f"differs from this machine: {', '.join(found)}")
        if not info.has_project and self._left_behind:
            names = ", ".join(self._left_behind[:10])
            if len(self._left_behind) > 10:
                names += ", ..."
            remarks.append(f"gets a copy of the project without {names} (too large to send)")
        return remarks

    def other_packages(self, info: NodeInfo) -> dict[str, str | None]:
        """Where the node's versions are not the driver's. None for one that it lacks."""
        theirs = info.packages
        if theirs is None:
            return {}
        names = sorted({*theirs, *self._own})
        return {name: theirs.get(name) for name in names if theirs.get(name) != self._own.get(name)}

    def _differences(self, info: NodeInfo, names: tuple[str, ...]) -> list[str]:
        theirs = info.packages
        if theirs is None:
            return []
        differences = []
        for name in names:
            own = self._own.get(name)
            if own is None or theirs.get(name) == own:
                continue
            if name in theirs:
                differences.append(f"it has {name} {theirs[name]} and not {own}")
            else:
                differences.append(f"it lacks {name}")
        return differences

    @functools.cached_property
    def _own(self) -> dict[str, str]:
        return packages()

    @functools.cached_property
    def _mentioned(self) -> tuple[str, ...]:
        """The distributions that the project's code imports, or its configs name."""
        copies = (Path(copy) for _, copy in self._program.snapshot.roots)
        files = (file for copy in copies for file in copy.rglob("*") if file.is_file())
        modules = imported_modules(source_of(files))
        modules.update(name.partition(".")[0] for name in self._preload)
        providers = importlib.metadata.packages_distributions()
        names = {name for module in modules for name in providers.get(module, ())}
        return tuple(sorted(re.sub(r"[-_.]+", "-", name).lower() for name in names))

    @functools.cached_property
    def _left_behind(self) -> list[str]:
        """The project's files that are too large to be sent with its code."""
        inside = self._program.script or self._program.cwd
        roots = (root for root in self._program.snapshot.roots if Snapshot((root,)).copy_of(inside))
        return [name for original, _ in roots for name in other_files(original)[1]]
