"""Keeps the files that hold a secret from other users: Hydra's, the tasks' and their logs."""

import itertools
import os
import stat
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from hetero.errors import UsageError
from hetero.launch.folder import sweep_folder
from hetero.record.events import AttemptStopped, Ended, Event, Launched, Started
from hetero.record.files import DERIVED
from hetero.record.masking import (
    FINGERPRINTS,
    file_has_secret,
    learn_config,
    learn_overrides,
    read_secrets,
    write_secrets,
)
from hetero.record.recorder import Recorder
from hetero.secrets import Secrets, activate, active_secrets
from hetero.text import some_of

# Of a folder's files besides logs, so many and so large ones are searched.
_MOST_FILES = 2000
_MOST_BYTES = 1 << 20
_RECORDS = (".jsonl", ".json", ".patch")


def find_secrets(config: DictConfig) -> None:
    """From now on this process masks the secrets of the sweep that has this config."""
    secrets = activate(Secrets())
    with suppress(UsageError):  # the launch says what is wrong
        secrets = activate(read_secrets(sweep_folder(config)))
    plain = OmegaConf.to_container(config)
    assert isinstance(plain, dict)
    given = plain["hydra"]["overrides"]
    learn_overrides(secrets, [*given["task"], *given["hydra"]])
    learn_config(secrets, plain)


@contextmanager
def keeping_private(recorder: Recorder) -> Iterator[None]:
    """Follows a launch's events meanwhile. Its end names the files that only the owner can read."""
    guard = _Guard(recorder, active_secrets())
    recorder.observers.append(guard.on_event)
    try:
        yield
    finally:
        recorder.observers.remove(guard.on_event)
        guard.close()


class _Guard:
    """Searches on a thread of its own, so that a long log holds up no trial."""

    def __init__(self, recorder: Recorder, secrets: Secrets) -> None:
        self._recorder = recorder
        self._secrets = secrets
        self._thread = ThreadPoolExecutor(1)
        self._had_fingerprints = (recorder.folder / FINGERPRINTS).exists()
        self._saved = (0, False)
        self._running: set[int] = set()
        # The files that hold one, as the warning names them.
        self._found: set[str] = set()

    def on_event(self, event: Event) -> None:
        if not self._secrets:
            return
        if isinstance(event, Launched):
            self._save()
            if self._secrets.in_use and not self._had_fingerprints:
                for number in self._recorder.state.trials:  # of a release that kept them open
                    self._search_job(number)
        elif isinstance(event, Started):
            self._save()
            self._running.add(event.trial)
            if self._secrets.in_use:
                self._close_off(self._recorder.state.trials[event.trial].folder)
        elif isinstance(event, AttemptStopped | Ended) and event.trial in self._running:
            self._running.remove(event.trial)
            self._search_job(event.trial)

    def close(self) -> None:
        for number in self._running:
            self._search_job(number)
        if self._saved[0]:
            self._thread.submit(self._search_own_files)
        self._thread.shutdown()
        if not self._recorder.wrote:
            return
        if self._found:
            self._recorder.warn_once(
                "These hold a secret, so only you can read them: "
                f"{some_of(sorted(self._found), 20)}. Take them out before you hand the sweep's "
                "folder on. The results and the report have it masked."
            )
        elif self._saved[0] and not (self._secrets.in_use or self._had_fingerprints):
            with suppress(OSError):  # the shell's secrets have played no part
                (self._recorder.folder / FINGERPRINTS).unlink()

    def _save(self) -> None:
        """Before a task can print a secret, for a reader whose shell lacks it."""
        now = (len(self._secrets), self._secrets.in_use)
        if now == self._saved:
            return
        self._saved = now
        if self._recorder.wrote:
            with suppress(OSError):  # a full disk stops the journal too
                write_secrets(self._recorder.folder, self._secrets)
        if self._secrets.in_use:
            self._search_own_files()

    def _close_off(self, name: str) -> None:
        """A task may write its config into any file, a checkpoint too."""
        home = self._recorder.folder
        folder = Path(os.path.normpath(home / name))
        with suppress(OSError):  # the rank says why its folder can't be made
            if home in folder.parents or not folder.exists():
                folder.mkdir(parents=True, exist_ok=True)
                _make_private(folder)

    def _search_job(self, number: int) -> None:
        name = self._recorder.state.trials[number].folder
        if self._secrets.in_use:
            self._close_off(name)
        folder = self._recorder.folder / name
        self._thread.submit(self._search, _files_under(folder), folder, "*/")

    def _search_own_files(self) -> None:
        home = self._recorder.folder
        with suppress(OSError):
            self._search([path for path in home.iterdir() if path.name not in DERIVED], home)
            names = ["slurm", "nodes"]
            if self._secrets.in_use:
                names += ["code*", ".code*", "tune"]
            for folder in itertools.chain(*map(home.glob, names)):
                self._search(_files_under(folder), home)

    def _search(self, files: Iterable[Path], root: Path, prefix: str = "") -> None:
        for file in files:
            with suppress(OSError):
                if file.name != FINGERPRINTS and self._holds_one(file):
                    _make_private(file)
                    self._found.add(f"{prefix}{file.relative_to(root)}")

    def _holds_one(self, file: Path) -> bool:
        found = file.lstat()
        is_text = file.suffix == ".log" or (self._secrets.in_use and file.suffix in _RECORDS)
        if not stat.S_ISREG(found.st_mode) or (found.st_size > _MOST_BYTES and not is_text):
            return False
        return file_has_secret(file, self._secrets)


def _files_under(folder: Path) -> Iterator[Path]:
    """The nearest first, and without checkpoints."""
    room = _MOST_FILES
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if name != "checkpoints")
        names.sort(key=lambda name: not name.endswith(".log"))
        yield from (Path(parent, name) for name in names[:room])
        room -= len(names)
        if room <= 0:
            return


def _make_private(path: Path) -> None:
    path.chmod(stat.S_IMODE(path.stat().st_mode) & ~0o077)
