"""manifest.json: the format version, and what was launched with which code."""

import json
from pathlib import Path
from typing import Any

from hetero.errors import UsageError
from hetero.record.events import Launched
from hetero.record.files import write_whole

MANIFEST = "manifest.json"
FORMAT = 2
_REQUIRED = ("format", "command", "identity", "code")


def format_for(manifest: dict[str, Any], launched: Launched) -> int:
    """A folder has format 2 from when it holds what a reader of format 1 would get wrong."""
    amended = launched.identity or launched.rerunning
    is_new = launched.searches or launched.budget_key or amended or "continues" in manifest
    return max(manifest.get("format", 1), 2 if is_new else 1)


def allow_cancelled(folder: Path) -> None:
    """Before the first cancel. A reader of format 1 doesn't know the status, and fails on it."""
    if (folder / MANIFEST).exists() and (manifest := read_manifest(folder))["format"] < 2:
        write_manifest(folder, {**manifest, "format": 2})


def write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    write_whole(folder / MANIFEST, json.dumps({"format": 1, **manifest}, indent=2) + "\n")


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    try:
        manifest: dict[str, Any] = json.loads(path.read_text(encoding="utf-8-sig"))
        if manifest["format"] > FORMAT:
            raise UsageError(
                f"{folder} has format {manifest['format']}, but this hetero reads formats up to "
                f"{FORMAT}. Upgrade hetero to open it."
            )
        missing = [key for key in _REQUIRED if key not in manifest]
        if missing:
            raise KeyError(missing[0])
    except (FileNotFoundError, NotADirectoryError):
        raise UsageError(f"{folder} is not a sweep's folder: it has no {MANIFEST}.") from None
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(
            f"{path} is damaged ({type(error).__name__}: {error}). Nothing was changed."
        ) from None
    return manifest
