"""A sweep's folder: claiming it, and telling a first launch from a resume."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from omegaconf import DictConfig

from hetero.config.space.composing import read
from hetero.errors import UsageError
from hetero.record.derived import DERIVED
from hetero.record.journal import JOURNAL, LOCK
from hetero.record.manifest import MANIFEST, read_manifest
from hetero.record.requests import announced

PATCH = "uncommitted.patch"


def sweep_folder(config: DictConfig) -> Path:
    return Path(os.path.abspath(str(read(config, "hydra.sweep.dir"))))


@contextmanager
def claimed(folder: Path) -> Iterator[dict[str, Any] | None]:
    """Keeps other drivers out. Gives the manifest if a sweep was launched here before.

    A folder that is made here is removed again if nothing was recorded, as after a refusal.
    """
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / LOCK, timeout=0.2)  # `hetero status` tries it for an instant
        lock.acquire()
    except Timeout:
        raise UsageError(
            f"Another sweep is running in {folder}. Wait for it or stop it, or choose another "
            "hydra.sweep.dir."
        ) from None
    except OSError as error:
        raise UsageError(
            f"The sweep's folder {folder} can't be written: {error.strerror}."
        ) from None
    try:
        started = (folder / MANIFEST).exists() or (folder / JOURNAL).exists()
        manifest = read_manifest(folder) if started else None
        with announced(folder):
            yield manifest
    finally:
        lock.release()
        if made and not (folder / JOURNAL).exists():
            shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):
                for parent in made[1:]:
                    parent.rmdir()


def check_unused(folder: Path) -> None:
    """Before a first launch, whose files must not take the place of the user's."""
    names = DERIVED if (folder / "code/.hetero-code").exists() else (*DERIVED, PATCH)
    taken = [name for name in names if os.path.lexists(folder / name)]
    if taken:
        raise UsageError(
            f"{folder} holds no sweep, but has {' and '.join(taken)}, which a sweep would write "
            "over. Nothing was changed. Move that away, or choose another hydra.sweep.dir."
        )
