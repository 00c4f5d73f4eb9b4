"""The files that are made from the journal. hetero replaces only what it has written itself."""

import hashlib
import itertools
from pathlib import Path

from hetero.record.files import write_whole

DERIVED = ("results.csv", "optimization_results.yaml", "report.html")
# For each of them, the digests of its last two versions: a crash may come between the two writes.
_DIGESTS = ".written"


def claim_derived(folder: Path) -> None:
    """At the first launch: from now on, a file with one of these names is someone else's."""
    (folder / _DIGESTS).mkdir(exist_ok=True)
    for name in DERIVED:
        (folder / _DIGESTS / name).touch()


def write_derived(folder: Path, name: str, text: str) -> str | None:
    """Gives a notice if a file that a task or a person has written had to be moved aside."""
    path = folder / name
    digests = folder / _DIGESTS / name
    notice = None
    found = _digest(path.read_bytes()) if path.is_file() else "none"
    # Format 1's first release kept no digests.
    if path.exists() and digests.exists() and found not in digests.read_text().split():
        names = (path.with_stem(f"{path.stem}.yours-{number}") for number in itertools.count(1))
        kept = path.rename(next(free for free in names if not free.exists()))
        notice = f"{path} wasn't as hetero had written it, so it is kept as {kept.name}."
    digests.parent.mkdir(exist_ok=True)
    content = text.encode(errors="backslashreplace")
    write_whole(digests, f"{found}\n{_digest(content)}\n")
    write_whole(path, text)
    return notice


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
