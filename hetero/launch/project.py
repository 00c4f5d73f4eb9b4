"""Where a recorded sweep's project is now, since it may have been copied or moved.

All paths of a manifest speak of one place: that of the project at the sweep's last launch.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from hetero.record.manifest import read_manifest

# A file that shares fewer of its lines with the recorded one is no edit of it.
_LEAST_SHARED = 0.5
_OUTPUT_DIR = re.compile(r"^ +output_dir: (/.*)/0$", re.MULTILINE)


@dataclass(frozen=True)
class Relocation:
    """Takes a path of the project as it was to the same file where the project is now."""

    # Pairs of an old folder and its new place.
    moves: tuple[tuple[Path, Path], ...] = ()

    @staticmethod
    def between(old: str | Path, new: str | Path) -> "Relocation":
        """The one that takes `old` to `new`. A manifest has paths with and without their links."""
        spelled = (Path(old), Path(new))
        real = (Path(old).resolve(), Path(new).resolve())
        if real[0] == real[1]:
            return Relocation()
        return Relocation((_without_common_end(*spelled), _without_common_end(*real)))

    def path(self, path: str) -> str:
        """What has stayed behind, such as a library beside the project, keeps its path."""
        for old, new in self.moves:
            if Path(path).is_relative_to(old):
                moved = new / Path(path).relative_to(old)
                return str(moved) if moved.exists() or not os.path.exists(path) else path
        return path


def _without_common_end(old: Path, new: Path) -> tuple[Path, Path]:
    while old.name and old.name == new.name:
        old = old.parent
        new = new.parent
    return old, new


def relocated(manifest: dict[str, Any], script: str) -> dict[str, Any]:
    """The manifest, with the paths that its project has if `script` is the script."""
    command = manifest["command"]
    if not command:
        return manifest
    move = Relocation.between(command["script"], script)
    if not move.moves:
        return manifest
    cwd = move.path(command["cwd"])
    typed, *arguments = command["argv"]
    if os.path.abspath(os.path.join(cwd, typed)) != script:
        typed = script
    command = {
        **command,
        "script": script,
        "cwd": cwd,
        "argv": [typed, *arguments],
        "sys_path": list(map(move.path, command["sys_path"])),
    }
    code = [{move.path(root): copy for root, copy in entry.items()} for entry in manifest["code"]]
    return {**manifest, "command": command, "code": code}


def read_located(folder: Path, todays_code: bool) -> dict[str, Any]:
    """The sweep's manifest, with the paths of the project that a command typed here means."""
    manifest = read_manifest(folder)
    if not manifest["command"]:
        return manifest
    recorded = os.path.realpath(manifest["command"]["script"])
    for script in filter(os.path.isfile, _candidates(folder, manifest, todays_code)):
        if os.path.realpath(script) == recorded or _is_a_copy(script, folder, manifest):
            return relocated(manifest, str(script))
    return manifest


def _candidates(folder: Path, manifest: dict[str, Any], todays_code: bool) -> Iterator[Path]:
    """Where the script may be, in the order in which the places count."""
    command = manifest["command"]
    script = Path(command["script"])
    folder = Path(os.path.abspath(folder))
    root = Path(_root_of(script, manifest["code"][-1]) or script.parent)
    # Without a repository, src/ and conf/ are roots of their own, below the working directory.
    top = min(root, Path(os.path.commonpath([command["cwd"], script.parent])), key=_depth)
    then = _recorded_folder(folder, manifest)
    if then and then.resolve() != folder.resolve():
        # The project that has come along with the folder, which may have a new name too.
        along = Path(Relocation.between(then.parent, folder.parent).path(str(script)))
        if along != script or folder.resolve().is_relative_to(root):
            yield along
    elif folder.resolve().is_relative_to(root):
        yield script
    is_gone = not os.path.isfile(script)
    places = [Path.cwd(), *Path.cwd().parents] if todays_code or is_gone else []
    if is_gone:
        places += folder.parents
    names = [script.relative_to(up) for up in script.parents if _depth(up) >= _depth(top)]
    yield from (place / name for place in places for name in names)


def _depth(path: Path) -> int:
    return len(path.parts)


def _root_of(script: Path, entry: dict[str, str]) -> str | None:
    return next((root for root in entry if script.resolve().is_relative_to(root)), None)


def _recorded_folder(folder: Path, manifest: dict[str, Any]) -> Path | None:
    """Where the sweep's folder was. If the manifest doesn't say, Hydra's first job may."""
    if "folder" in manifest:
        return Path(manifest["folder"])
    with suppress(OSError, UnicodeError):
        found = _OUTPUT_DIR.search((folder / "0/.hydra/hydra.yaml").read_text())
        if found:
            return Path(found[1])
    return None


def _is_a_copy(script: Path, folder: Path, manifest: dict[str, Any]) -> bool:
    """Whether `script` is in a copy of the project, and not just a file of the same name.

    One of the recorded files must be there with most of its lines.
    """
    move = Relocation.between(manifest["command"]["script"], script)
    for root, copy in manifest["code"][-1].items():
        there = move.path(root)
        if there == root:
            continue
        for file in (folder / copy).rglob("*"):
            then = _lines(file)
            now = _lines(Path(there, file.relative_to(folder / copy)))
            if then and SequenceMatcher(None, then, now).ratio() >= _LEAST_SHARED:
                return True
    return False


def _lines(file: Path) -> list[bytes]:
    try:
        return [line.strip() for line in file.read_bytes().splitlines() if line.strip()]
    except OSError:
        return []
