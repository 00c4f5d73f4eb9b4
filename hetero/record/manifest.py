"""manifest.json: the format version, and what was launched with which code."""

import json
from pathlib import Path
from typing import Any

from hetero.errors import UsageError
from hetero.record.files import write_whole
from hetero.secrets import active_secrets

MANIFEST = "manifest.json"
FORMAT = 3
_REQUIRED = ("format", "command", "identity", "code")


def write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    """Writes it with the current format, whichever it was read with."""
    rest = {key: value for key, value in manifest.items() if key != "format"}
    text = json.dumps({"format": FORMAT, **rest}, indent=2) + "\n"
    write_whole(folder / MANIFEST, text, private=active_secrets().are_in(text))


def read_manifest(folder: Path) -> dict[str, Any]:
    """Reads one of any format up to the current. Refuses a folder that holds no sound one."""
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
    except PermissionError:
        raise UsageError(
            f"{path} can't be read by you. A sweep that was given a secret is its owner's alone, "
            "but for its report.html and its results."
        ) from None
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(
            f"{path} is damaged ({type(error).__name__}: {error}). Nothing was changed."
        ) from None
    return manifest
