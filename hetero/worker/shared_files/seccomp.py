"""Linux's seccomp notifications: a process waits in its calls on files until another has looked.

Nothing else shows an unprivileged process which trial opens which file, in any folder and through
any library. The filter is written out here, since libseccomp isn't on every machine.
See `man 2 seccomp_unotify`.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import struct
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from hetero.worker.shared_files.accesses import Access, Action, action_of_open

# An open with this flag passes the filter. `open` gives the flag no meaning of its own.
UNWATCHED = os.O_ASYNC


@dataclass(frozen=True)
class _Syscall:
    """A system call, and which of its arguments are what."""

    # None for an open, whose flags tell.
    action: Action | None
    path: int
    source: int | None = None
    flags: int | None = None
    # Whether a folder's descriptor comes before each path.
    at: bool = False


@dataclass(frozen=True)
class _Architecture:
    audit_id: int
    seccomp: int
    syscalls: dict[int, _Syscall]


_OPENAT = _Syscall(None, path=1, flags=2, at=True)
_UNLINKAT = _Syscall(Action.REMOVE, path=1, at=True)
_RENAMEAT = _Syscall(Action.RENAME, path=3, source=1, at=True)
_LINKAT = _Syscall(Action.LINK, path=3, source=1, at=True)
_SYMLINKAT = _Syscall(Action.CREATE, path=2, at=True)
_ARCHITECTURES = {
    "x86_64": _Architecture(
        audit_id=0xC000003E,
        seccomp=317,
        syscalls={
            257: _OPENAT,
            263: _UNLINKAT,
            264: _RENAMEAT,
            316: _RENAMEAT,  # renameat2
            265: _LINKAT,
            266: _SYMLINKAT,
            2: _Syscall(None, path=0, flags=1),  # open
            85: _Syscall(Action.WRITE, path=0),  # creat
            87: _Syscall(Action.REMOVE, path=0),  # unlink
            82: _Syscall(Action.RENAME, path=1, source=0),  # rename
            86: _Syscall(Action.LINK, path=1, source=0),  # link
            88: _Syscall(Action.CREATE, path=1),  # symlink
        },
    ),
    "aarch64": _Architecture(
        audit_id=0xC00000B7,
        seccomp=277,
        syscalls={
            56: _OPENAT,
            35: _UNLINKAT,
            38: _RENAMEAT,
            276: _RENAMEAT,  # renameat2
            37: _LINKAT,
            36: _SYMLINKAT,
        },
    ),
}
_ARCHITECTURE = _ARCHITECTURES.get(os.uname().machine) if sys.platform == "linux" else None

# Classic BPF, over a `struct seccomp_data`.
_LOAD, _AND, _JUMP_IF_EQUAL, _JUMP_IF_ANY, _RETURN = 0x20, 0x54, 0x15, 0x45, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16
_ALLOW = (_RETURN, 0, 0, 0x7FFF0000)
_NOTIFY = (_RETURN, 0, 0, 0x7FC00000)
_Instruction = tuple[int, int, int, int]

_PR_SET_NO_NEW_PRIVS = 38
_SET_MODE_FILTER = 1
# TSYNC, SPEC_ALLOW, NEW_LISTENER and TSYNC_ESRCH, which came last, in Linux 5.7.
_FILTER_FLAGS = 1 | 4 | 8 | 16
# Since 5.19: a signal doesn't break off a call that the listener has taken.
_WAIT_KILLABLE_RECV = 32

_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_NOTIFICATION = struct.Struct("=QI4xi12x6Q")
_RESPONSE = struct.Struct("=QqiI")
_CONTINUE = 1
_SYNC_WAKE_UP = 1
_AT_FDCWD = -100
_PATH_MAX = 4096

# It keeps the GIL. A thread that took it into a filtered call would wait for ever for a listener.
_libc = ctypes.PyDLL(None, use_errno=True)


def install_filter() -> int | None:
    """Filters this process and all that it starts. Gives the descriptor for a `Listener`.

    None where the system has no such filters, or forbids them.
    """
    if _ARCHITECTURE is None or not _may_read_descendants():
        return None
    code = compiled_filter()
    buffer = ctypes.create_string_buffer(code)
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(buffer))
    descriptor = _load(program)
    if descriptor is None and ctypes.get_errno() == errno.EACCES:
        _libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)  # Linux asks that of all but root
        descriptor = _load(program)
    return descriptor


def _load(program: bytes) -> int | None:
    assert _ARCHITECTURE
    for flags in (_FILTER_FLAGS | _WAIT_KILLABLE_RECV, _FILTER_FLAGS):
        descriptor: int = _libc.syscall(_ARCHITECTURE.seccomp, _SET_MODE_FILTER, flags, program)
        if descriptor >= 0:
            return descriptor
    return None


def _may_read_descendants() -> bool:
    """A listener reads each path from its caller's memory, which Yama's upper levels forbid."""
    try:
        return int(Path("/proc/sys/kernel/yama/ptrace_scope").read_text()) < 2
    except OSError:
        return True


@cache
def compiled_filter() -> bytes:
    """The filter's BPF. A template calls this once, for all of its forks."""
    if _ARCHITECTURE is None:
        return b""
    code = [
        (_LOAD, 0, 0, _ARCHITECTURE_AT),
        (_JUMP_IF_EQUAL, 1, 0, _ARCHITECTURE.audit_id),
        _ALLOW,
        (_LOAD, 0, 0, _NUMBER_AT),
    ]
    for number, syscall in _ARCHITECTURE.syscalls.items():
        block = [_NOTIFY] if syscall.flags is None else _filter_opens(syscall.flags)
        code += [(_JUMP_IF_EQUAL, 0, len(block), number), *block]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in [*code, _ALLOW])


def _filter_opens(argument: int) -> list[_Instruction]:
    """Lets the commonest of the opens that are no `Action` pass without waiting."""
    temporary = os.O_EXCL | os.O_NOFOLLOW  # as by `tempfile` and `shm_open`
    return [
        (_LOAD, 0, 0, _ARGUMENTS_AT + 8 * argument),
        (_JUMP_IF_ANY, 2, 0, UNWATCHED | os.O_APPEND | os.O_DIRECTORY | os.O_PATH),
        (_AND, 0, 0, temporary),
        (_JUMP_IF_EQUAL, 0, 1, temporary),
        _ALLOW,
        _NOTIFY,
    ]


class Listener:
    """The other end of a filter. Each call of the filtered processes waits for it."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        with contextlib.suppress(OSError):  # since Linux 6.6, and several times as fast
            fcntl.ioctl(descriptor, _SET_FLAGS, _SYNC_WAKE_UP)

    @contextlib.contextmanager
    def next_call(self) -> Iterator[Access | None]:
        """What the next waiting call is about to do. It goes on unless the block raises."""
        try:
            notification = fcntl.ioctl(self.descriptor, _RECEIVE, bytes(_NOTIFICATION.size))
        except OSError:  # the caller has been interrupted
            yield None
            return
        call, thread, number, *arguments = _NOTIFICATION.unpack(notification)
        try:
            access = _decode(thread, number, arguments)
        except (OSError, OverflowError):  # a bad argument, on which the call will fail too
            access = None
        yield access
        with contextlib.suppress(OSError):
            fcntl.ioctl(self.descriptor, _SEND, _RESPONSE.pack(call, 0, 0, _CONTINUE))


def _decode(thread: int, number: int, arguments: list[int]) -> Access | None:
    assert _ARCHITECTURE
    syscall = _ARCHITECTURE.syscalls[number]
    action = syscall.action if syscall.flags is None else action_of_open(arguments[syscall.flags])
    if action is None:
        return None

    def path_in(index: int) -> str:
        path = _read_string(thread, arguments[index])
        if path.startswith("/"):
            return path
        folder = ctypes.c_int(arguments[index - 1]).value if syscall.at else _AT_FDCWD
        link = "cwd" if folder == _AT_FDCWD else f"fd/{folder}"
        return os.path.join(os.readlink(f"/proc/{thread}/{link}"), path)

    source = None if syscall.source is None else path_in(syscall.source)
    return Access(action, path_in(syscall.path), thread, source)


def _read_string(thread: int, address: int) -> str:
    memory = os.open(f"/proc/{thread}/mem", os.O_RDONLY)
    try:
        return os.fsdecode(os.pread(memory, _PATH_MAX, address).partition(b"\0")[0])
    finally:
        os.close(memory)
