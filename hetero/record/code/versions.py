"""Tells versions of a project's code apart by their content, also between sweeps."""

import contextlib
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from hetero.own_code import is_own_package

# For each file: its name inside its root, and the digest of its content.
Fingerprints = frozenset[tuple[str, str]]


def fingerprints(folder: Path, entry: Mapping[str, str]) -> Fingerprints:
    """Of one of the entries under `code` in the folder's manifest."""
    found = set()
    for root in (folder / copy for copy in entry.values()):
        for file in root.rglob("*"):
            name = file.relative_to(root)
            if "__pycache__" not in name.parts and not is_own_package(str(root / name.parts[0])):
                with contextlib.suppress(OSError):  # a folder, or a secret that isn't ours
                    found.add((str(name), hashlib.sha256(file.read_bytes()).hexdigest()))
    return frozenset(found)


def differing_files(versions: Sequence[Fingerprints]) -> list[str]:
    differing = frozenset.union(*versions) - frozenset.intersection(*versions)
    return sorted({name for name, _ in differing})
