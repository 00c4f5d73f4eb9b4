"""What a sweep ran on: code, packages and hardware, and how two manifests differ in them."""

import importlib.metadata
import os
import platform
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from hetero.cards.nvml import detect_cards
from hetero.text import some_of

Fields = Mapping[str, Any]
_FILES_NAMED = 10


def packages(path: list[str] | None = None) -> dict[str, str]:
    """Python and every installed distribution, by the normalised names that PyPI uses."""
    found: dict[str, str] = {}
    for distribution in importlib.metadata.distributions(path=path or sys.path):
        # `distribution.metadata` would parse each package's whole README as an email.
        with suppress(OSError, ValueError):
            text = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or ""
            name = re.search(r"(?m)^Name: *(\S+)", text)
            version = re.search(r"(?m)^Version: *(\S+)", text)
            if name and version:
                # The first on the path is the one that gets imported.
                found.setdefault(re.sub(r"[-_.]+", "-", name[1]).lower(), version[1])
    return {"python": platform.python_version(), **dict(sorted(found.items()))}


def hardware() -> dict[str, Any]:
    """This machine. `memory` is in bytes, and `cards` has the model of each visible card."""
    return {
        "cpu_model": _cpu_model(),
        "cores": os.cpu_count(),
        "memory": psutil.virtual_memory().total,
        "cards": [card.model for card in detect_cards()],
        "system": " ".join(
            filter(None, [platform.system(), platform.release(), platform.machine()])
        ),
    }


def differences(then: Fields, now: Fields) -> list[str]:
    """A line for each thing that differs between two manifests, or that can't be compared."""
    return [
        *_compare("code", "git", _code_differences, then, now),
        *_compare("packages", "packages", _package_differences, then, now),
        *_compare("hardware", "hardware", _hardware_differences, then, now),
    ]


def code_differs(then: Fields, now: Fields) -> bool:
    """Whether `differences` has anything to say about the code."""
    return bool(_compare("code", "git", _code_differences, then, now))


def _compare(
    topic: str, key: str, describe: Callable[[Any, Any], list[str]], then: Fields, now: Fields
) -> list[str]:
    old = then.get(key)
    new = now.get(key)
    if old and new:
        return [f"{topic}: {line}" for line in describe(old, new)]
    if not old and not new:
        return []
    lacking = "no git commit is known" if key == "git" else "none recorded"
    when = "now" if old else "for then"
    return [f"{topic}: can't be compared, {lacking} {when}"]


def _cpu_model() -> str:
    with suppress(OSError, subprocess.SubprocessError):
        if sys.platform == "darwin":
            command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
            return subprocess.check_output(command, text=True, timeout=5).strip()
        text = Path("/proc/cpuinfo").read_text(errors="replace")
        if found := re.search(r"(?m)^(?:model name|Model|cpu)\s*: *(\S.*)", text):
            return " ".join(found[1].split())
        if found := re.search(r"(?m)^CPU part\s*: *(\S+)", text):  # ARM servers give no name
            return f"{platform.machine()} part {found[1]}"
    return platform.machine()


def _code_differences(then: Fields, now: Fields) -> list[str]:
    lines = []
    if then.get("commit") != now.get("commit"):
        lines.append(f"was {_commit(then)}, is {_commit(now)}")
    old = then.get("changes") or {}
    new = now.get("changes") or {}
    for paths, what in (
        (old.keys() - new.keys(), "uncommitted changes then, and not now"),
        (new.keys() - old.keys(), "uncommitted changes now, and not then"),
        ({p for p in old.keys() & new.keys() if old[p] != new[p]}, "other uncommitted changes now"),
    ):
        if paths:
            lines.append(f"{what}: {some_of(sorted(paths), _FILES_NAMED)}")
    for when, state in (("then", then), ("now", now)):
        unlisted = state.get("dirty") is not False and not state.get("changes")
        if unlisted or "..." in state.get("left_out", ()):
            lines.append(f"not all uncommitted changes are known for {when}")
    return lines


def _commit(state: Fields) -> str:
    commit = f"commit {state['commit'][:10]}" if state.get("commit") else "no commit"
    return f"{commit} on {state['branch']}" if state.get("branch") else commit


def _package_differences(then: Fields, now: Fields) -> list[str]:
    return [
        f"{name} was {then.get(name) or 'not installed'}, is {now.get(name) or 'not installed'}"
        for name in sorted({*then, *now})
        if then.get(name) != now.get(name)
    ]


def _hardware_differences(then: Sequence[Fields], now: Sequence[Fields]) -> list[str]:
    """Compares the nodes in pairs. The same hardware under another name is no difference."""
    old = list(then)
    new = list(now)
    for same in (
        lambda a, b: a.get("node") == b.get("node") and _facts(a) == _facts(b),
        lambda a, b: _facts(a) == _facts(b),
    ):
        _take_pairs(old, new, same)
    pairs = _take_pairs(old, new, lambda a, b: a.get("node") == b.get("node"))
    if len(old) == len(new) == 1:
        pairs.append((old.pop(), new.pop()))
    lines = []
    for before, after in pairs:
        name = _name(before)
        if _name(after) != name:
            name = f"{name} then, {_name(after)} now"
        facts = zip(_facts(before), _facts(after), strict=True)
        lines += [f"{name}: had {a}, has {b}" for a, b in facts if a != b]
    for nodes, when in ((old, "then"), (new, "now")):
        lines += [f"only {when}: {_name(node)} with {', '.join(_facts(node))}" for node in nodes]
    return lines


def _take_pairs(
    old: list[Fields], new: list[Fields], match: Callable[[Fields, Fields], bool]
) -> list[tuple[Fields, Fields]]:
    """Pairs up the nodes that match, and removes them from both lists."""
    pairs = []
    for before in list(old):
        after = next((node for node in new if match(before, node)), None)
        if after is not None:
            old.remove(before)
            new.remove(after)
            pairs.append((before, after))
    return pairs


def _name(node: Fields) -> str:
    return str(node.get("node") or "a node")


def describe_machine(machine: Fields) -> str:
    """For what `hardware` has given."""
    return ", ".join(_facts(machine))


def _facts(node: Fields) -> list[str]:
    cores = node.get("cores") or "?"
    cards = sorted(Counter(node.get("cards") or ()).items())
    return [
        node.get("cpu_model") or "an unknown CPU",
        "1 core" if cores == 1 else f"{cores} cores",
        # What the kernel keeps for itself varies a little from one boot to the next.
        f"{node['memory'] / 2**30:.0f} GiB of memory" if node.get("memory") else "unknown memory",
        " and ".join(f"{number} x {model}" for model, number in cards) or "no GPU",
        node.get("system") or "an unknown system",
    ]
