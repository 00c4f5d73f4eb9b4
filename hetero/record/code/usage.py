"""Which of a project's files and packages its runs have used.

A rank lists the config files and the modules that it loads, in its job folder. Where that list may
be incomplete, all of the project's files count.
"""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from hetero.record.code.snapshot import CODE, CONFIGS, digests_of, files_of
from hetero.record.trial import TrialState

# Source with one of these may run code that no import of a rank shows.
_RUNS_OTHER_CODE = re.compile(
    r"\b(subprocess|runpy|joblib|spec_from_file_location|ray\.(train|remote))\b"
    r"|\bos\.(system|popen|exec\w+|spawn\w+)\b|(?<![.\w])exec\("
)
_IMPORT = re.compile(r"""(?m)^\s*(?:import|from|-?\s*_target_:)\s+["']?(\w+)""")
# A project may compute with these through any other library.
_BENEATH = ("numpy", "torch")
# The well-known packages that aren't named as their module is.
_PACKAGES = {
    "PIL": "pillow",
    "cv2": "opencv-python",
    "hydra": "hydra-core",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}


def usage_file(job_folder: Path, trial: int) -> Path:
    """It has a line for each file, with its name inside its root."""
    return job_folder / f".trial{trial}-used.txt"


def note_used(usage: Path, names: Iterable[str]) -> None:
    """Appends, since all of a trial's processes and attempts write to it."""
    with contextlib.suppress(OSError), usage.open("ab") as file:
        file.write(b"".join(os.fsencode(name) + b"\n" for name in names))


class UsedCode:
    """The part of one copy of the project that some of its sweep's runs have used."""

    def __init__(self, folder: Path, entry: Mapping[str, str], runs: Iterable[TrialState]) -> None:
        """`entry` is the copy's in the manifest's `code`."""
        self._files = files_of(folder, entry)
        lists = [_read_list(usage_file(folder / run.folder, run.number)) for run in runs]
        self._listed = set[str]().union(*lists)
        # No run of a release before format 3 has a list.
        self.is_listed = all(lists)

    @property
    def names(self) -> set[str]:
        source = self._source()
        if not self.is_listed or _RUNS_OTHER_CODE.search(source):
            return self._listed | {name for name, _ in self._files}
        return self._listed | self.read_configs()

    def read_configs(self) -> set[str]:
        """The YAML files that Hydra hasn't composed, and that the task may open by their names."""
        source = self._source()
        others = {name for name, _ in self._files if name.endswith(CONFIGS)} - self._listed
        return {name for name in others if os.path.basename(name) in source}

    def digests(self) -> dict[str, str]:
        """Of the used files, by their names. Empty if the copy is missing."""
        names = self.names
        return digests_of((name, file) for name, file in self._files if name in names)

    def packages(self, installed: Mapping[str, str]) -> dict[str, str]:
        """The versions of those among `installed` that the used files import or instantiate."""
        modules = {"hetero", *imported_modules(self._source())}
        names = {_PACKAGES.get(module, module.replace("_", "-").lower()) for module in modules}
        return {name: version for name, version in installed.items() if name in names}

    def _source(self) -> str:
        wanted = (file for name, file in self._files if name in self._listed or not self.is_listed)
        return source_of(wanted)


def source_of(files: Iterable[Path]) -> str:
    """The text of the code and the configs among them."""
    readable = (
        file for file in files if file.suffix in CODE + CONFIGS and os.access(file, os.R_OK)
    )
    return "\n".join(file.read_text(errors="replace") for file in readable)


def imported_modules(source: str) -> set[str]:
    """The top-level modules that the source imports or has as a `_target_`, and those beneath."""
    ready_made = ["sklearn"] if "hetero.training" in source else []
    return {*_BENEATH, *ready_made, *_IMPORT.findall(source)}


def _read_list(usage: Path) -> set[str]:
    try:
        return set(map(os.fsdecode, usage.read_bytes().splitlines()))
    except OSError:
        return set()


def differing_files(versions: Sequence[Mapping[str, str]]) -> list[str]:
    """The files that several of these `digests` have, with other contents."""
    contents = defaultdict[str, set[str]](set)
    for digests in versions:
        for name, digest in digests.items():
            contents[name].add(digest)
    return sorted(name for name in contents if len(contents[name]) > 1)
