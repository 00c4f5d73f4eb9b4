"""What the manifest says about the command, the code and the machines."""

import shlex
from collections import Counter
from typing import Any, NamedTuple

from hetero.record.events import NodeJoined
from hetero.views.history import History
from hetero.views.notation import finite, spell

_MAIN_PACKAGES = ("python", "hetero", "torch", "ray", "hydra-core", "numpy")


class Provenance(NamedTuple):
    command: str
    facts: list[tuple[str, str]]
    # Empty if `facts` already names them all.
    packages: list[str]


def describe(history: History) -> Provenance:
    manifest = history.manifest
    command = manifest.get("command") or {}
    start = ["-m", command["module"]] if command.get("module") else command.get("argv", [])[:1]
    line = shlex.join(["python", *start, *command.get("argv", [])[1:]]) if start else ""
    versions = (manifest.get("packages") or {}).items()
    packages = {name: f"{name} {version}" for name, version in versions if version}
    main = [packages[name] for name in _MAIN_PACKAGES if name in packages]
    shown = list(packages.values()) if len(packages) <= 10 else main
    facts = [("code", _code(manifest.get("git") or {})), ("packages", ", ".join(shown))]
    machines = {machine.get("node", "node"): machine for machine in manifest.get("hardware") or ()}
    joined = (event for _, event in history.changes if isinstance(event, NodeJoined))
    machines.update((event.node, event.hardware) for event in joined if event.hardware)
    facts += [(name, _machine(machine)) for name, machine in machines.items()]
    return Provenance(
        line,
        [fact for fact in facts if fact[1]],
        list(packages.values()) if len(shown) < len(packages) else [],
    )


def _code(git: dict[str, Any]) -> str:
    if not git.get("commit"):
        return ""
    branch = f" on {git['branch']}" if git.get("branch") else ""
    return f"commit {git['commit']}{branch}" + ", with uncommitted changes" * bool(git.get("dirty"))


def _machine(machine: dict[str, Any]) -> str:
    models, memory = Counter(map(spell, machine.get("cards") or ())), finite(machine.get("memory"))
    parts = [
        *(f"{number} \N{MULTIPLICATION SIGN} {model}" for model, number in models.items()),
        machine.get("cpu_model"),
        machine.get("cores") and f"{spell(machine['cores'])} cores",
        memory and f"{memory / 2**30:.0f} GiB of memory",
        machine.get("system"),
    ]
    return ", ".join(spell(part) for part in parts if part)
