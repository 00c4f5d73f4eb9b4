"""The project's commit, and its uncommitted changes as a patch that holds no secrets."""

import hashlib
import os
import re
import signal
import subprocess
import threading
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from hetero.record.code.secrets import has_secret_name, holds_secret, secret_values
from hetero.record.code.snapshot import MARKER
from hetero.record.files import MULTIRUN

# The launch waits for all this, and a repository may be huge or hold data.
MAX_SECONDS = 5.0
MAX_FILES = 500
MAX_FILE_BYTES = 1 << 20
MAX_UNTRACKED_BYTES = 256 << 10
MAX_PATCH_BYTES = 8 << 20
_MAX_OUTPUT_BYTES = 32 << 20

_SOURCE = ("py", "pyi", "pyx", "sh", "c", "cc", "cpp", "h", "hpp", "cu", "cuh")
_CONFIG = ("yaml", "yml", "toml", "cfg", "ini", "json")
_UNTRACKED = (*(f"*.{suffix}" for suffix in _SOURCE + _CONFIG), "*requirements*.txt")
_NEVER_SEARCHED = (".*/", "site-packages/", "node_modules/", "wandb/", "mlruns/")
# A folder that holds one of these is an environment, or the output of a job or a sweep.
_NOT_PROJECT = ("pyvenv.cfg", "conda-meta", ".hydra", MULTIRUN, MARKER)

_ESCAPES = dict(zip(b'\a\b\t\n\v\f\r"\\', 'abtnvfr"\\', strict=True))


def record_git_state(project: Path, folder: Path, name: str) -> dict[str, Any] | None:
    """Writes uncommitted changes to `folder / name`, and gives the manifest's `git`.

    That has `commit`, `branch`, `dirty` and `patch`, and is None outside a repository or without
    git. `patch` is `name` if one was written. `dirty` is None if git was too slow to tell. A dirty
    state also has `changes`, a fingerprint for each changed file, and `left_out`, those of them
    that the patch lacks.
    """
    project = Path(project).resolve()
    git = _Git(project if project.is_dir() else project.parent)
    top = git.line("rev-parse", "--show-toplevel")
    if not top:
        return None
    project = git.folder
    git.folder = Path(top)
    commit = git.line("rev-parse", "--verify", "--quiet", "HEAD")
    branch = git.line("symbolic-ref", "--short", "--quiet", "HEAD")
    state: dict[str, Any] = {"commit": commit, "branch": branch, "dirty": False, "patch": None}
    listed, whole = git.names(
        "status", "-z", "-uno", "--no-renames", "--ignore-submodules=untracked"
    )
    tracked = [entry[3:] for entry in listed]
    diffs = _tracked_diffs(git, commit, tracked[:MAX_FILES])
    untracked, all_found = _untracked(git, project, Path(folder).resolve())
    for path in untracked[: max(0, MAX_FILES - len(diffs))]:
        added = _new_file_diff(git.folder, path)
        if added:
            # After `git rm --cached`, a file is both deleted and new.
            diffs[path] = (diffs.get(path) or b"") + added
        else:
            diffs[path] = None
    if not diffs:
        return {**state, "dirty": False if whole and all_found else None}
    patch, left_out = _assemble(diffs)
    if not whole or not all_found or len(tracked) + len(untracked) > MAX_FILES:
        left_out.append("...")
    if patch:
        Path(folder, name).write_bytes(patch)
    return {
        **state,
        "dirty": True,
        "patch": name if patch else None,
        "changes": {path: _fingerprint(git.folder, path) for path in sorted(diffs)},
        "left_out": left_out,
    }


class _Git:
    """Runs commands that only read, all within one allowance of time."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._deadline = time.monotonic() + MAX_SECONDS
        # Inside a git hook, these would point at the hook's repository.
        elsewhere = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
        self._environment = {k: v for k, v in os.environ.items() if k not in elsewhere}
        self._environment.update(GIT_OPTIONAL_LOCKS="0", GIT_NO_LAZY_FETCH="1")

    def run(self, *arguments: str) -> tuple[bytes, bool]:
        """The output, and whether that is all of it."""
        try:
            process = subprocess.Popen(
                ["git", "-c", "core.quotePath=true", *arguments],
                cwd=self.folder,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        except OSError:
            return b"", False

        def kill() -> None:
            """Kills git with its filters and hooks, which would keep the pipe open."""
            with suppress(OSError):
                if process.returncode is None:
                    os.killpg(process.pid, signal.SIGKILL)

        timer = threading.Timer(max(0.0, self._deadline - time.monotonic()), kill)
        with process:
            try:
                timer.start()
                assert process.stdout
                output = process.stdout.read(_MAX_OUTPUT_BYTES)
                return output, len(output) < _MAX_OUTPUT_BYTES and process.wait() == 0
            finally:
                timer.cancel()
                kill()

    def line(self, *arguments: str) -> str | None:
        output, whole = self.run(*arguments)
        return os.fsdecode(output).removesuffix("\n") if whole else None

    def names(self, *arguments: str) -> tuple[list[str], bool]:
        output, whole = self.run(*arguments)
        return os.fsdecode(output).split("\0")[:-1], whole


def _tracked_diffs(git: _Git, commit: str | None, paths: list[str]) -> dict[str, bytes | None]:
    """The diff of each changed file, or None for one that can't go into the patch."""
    wanted = [
        path
        for path in paths
        if not has_secret_name(path)
        and _size(git.folder / path) <= MAX_FILE_BYTES
        and (os.path.islink(git.folder / path) or not os.path.isdir(git.folder / path))
    ]
    diffs: dict[str, bytes | None] = dict.fromkeys(paths)
    if not wanted:
        return diffs
    base = commit or git.line("hash-object", "-t", "tree", os.devnull) or ""
    # Unlike `git diff`, this ignores the user's taste in diffs, and never writes the index.
    output, whole = git.run(
        "--literal-pathspecs", "diff-index", "-p", "--binary", base, "--", *wanted
    )
    parts = re.split(rb"(?m)^(?=diff --git )", output)
    if not whole:
        parts.pop()  # it may be cut off
    by_header: dict[bytes, bytes] = {}
    for part in parts:
        header = part.partition(b"\n")[0]
        by_header[header] = by_header.get(header, b"") + part
    for path in wanted:
        diffs[path] = by_header.get(_header(path).encode())
        if diffs[path] is None and whole:
            del diffs[path]  # staged, and then changed back
    return diffs


def _untracked(git: _Git, project: Path, sweep: Path) -> tuple[list[str], bool]:
    """The source and config files, the project's own first, and whether the search ended."""
    top = git.folder
    # A repository of dotfiles takes in the whole home folder.
    at_home = top == Path(os.path.expanduser("~")).resolve()
    skipped = [f"--exclude={pattern}" for pattern in _NEVER_SEARCHED]
    paths, whole = git.names(
        *("-C", str(project if at_home else top), "ls-files", "-z", "--full-name", "--others"),
        *("--exclude-standard", *skipped, "--", *_UNTRACKED),
    )

    @cache
    def foreign(name: str) -> bool:
        path = top / name
        if project.is_relative_to(path):
            return False
        if path == sweep or foreign(os.path.dirname(name)):
            return True
        return any(os.path.exists(path / marker) for marker in _NOT_PROJECT)

    own = f"{project.relative_to(top)}/" if project.is_relative_to(top) else ""
    found = []
    for path in sorted(paths, key=lambda path: not path.startswith(own)):
        if not foreign(os.path.dirname(path)) and not has_secret_name(path):
            found.append(path)
            if len(found) > MAX_FILES:
                break
    return found, whole


def _new_file_diff(top: Path, path: str) -> bytes | None:
    """The diff that adds a file. git would need the file in its index, or a process for each."""
    file = top / path
    text = _read(file, MAX_UNTRACKED_BYTES)
    if text is None or b"\0" in text:
        return None
    mode = "100755" if os.access(file, os.X_OK) else "100644"
    head = f"{_header(path)}\nnew file mode {mode}\n"
    if not text:
        return head.encode()
    lines = text.removesuffix(b"\n").split(b"\n")
    head += f"--- /dev/null\n+++ {_quoted(f'b/{path}')}\t\n@@ -0,0 +1,{len(lines)} @@\n"
    tail = b"" if text.endswith(b"\n") else b"\\ No newline at end of file\n"
    return head.encode() + b"".join(b"+" + line + b"\n" for line in lines) + tail


def _assemble(diffs: dict[str, bytes | None]) -> tuple[bytes, list[str]]:
    """The patch, and the files that it lacks."""
    values = secret_values()
    patch = bytearray()
    left_out = []
    for path, diff in diffs.items():
        if (
            diff
            and len(diff) <= min(2 * MAX_FILE_BYTES, MAX_PATCH_BYTES - len(patch))
            and not holds_secret(diff, values)
        ):
            patch += diff
        else:
            left_out.append(path)
    return bytes(patch), sorted(left_out)


def _fingerprint(top: Path, path: str) -> str:
    if not os.path.lexists(top / path):
        return "deleted"
    if has_secret_name(path):
        return "changed"  # the hash of a short password gives it away
    text = _read(top / path, MAX_FILE_BYTES)
    return f"{_size(top / path)} bytes" if text is None else hashlib.sha256(text).hexdigest()[:16]


def _read(file: Path, limit: int) -> bytes | None:
    """The bytes of a file within the limit. Never through a link, which may leave the project."""
    with suppress(OSError):
        if not file.is_symlink() and file.is_file() and _size(file) <= limit:
            return file.read_bytes()
    return None


def _size(file: Path) -> int:
    try:
        return file.lstat().st_size
    except OSError:
        return 0


def _header(path: str) -> str:
    return f"diff --git {_quoted(f'a/{path}')} {_quoted(f'b/{path}')}"


def _quoted(path: str) -> str:
    """As git writes a path."""
    escaped = "".join(map(_escaped, os.fsencode(path)))
    return path if escaped == path else f'"{escaped}"'


def _escaped(byte: int) -> str:
    if byte in _ESCAPES:
        return f"\\{_ESCAPES[byte]}"
    return chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}"
