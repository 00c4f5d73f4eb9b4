"""What the manifest says about the command, the code and the machines."""

from collections import Counter
from typing import Any

from hetero.record.events import NodeJoined
from hetero.record.scores import finite
from hetero.views.history import History
from hetero.views.wording.notation import spell
from hetero.views.wording.phrases import describe_launch

_MAIN_PACKAGES = ("python", "hetero", "torch", "ray", "hydra-core", "numpy")


def describe(history: History) -> dict[str, Any]:
    manifest = history.manifest
    versions = (manifest.get("packages") or {}).items()
    packages = {name: f"{name} {version}" for name, version in versions if version}
    main = [packages[name] for name in _MAIN_PACKAGES if name in packages]
    shown = list(packages.values()) if len(packages) <= 10 else main
    facts = [("code", _code(manifest.get("git") or {})), ("packages", ", ".join(shown))]
    machines = {machine.get("node", "node"): machine for machine in manifest.get("hardware") or ()}
    joined = (event for _, event in history.changes if isinstance(event, NodeJoined))
    machines.update((event.node, event.hardware) for event in joined if event.hardware)
    facts += [(name, _machine(machine)) for name, machine in machines.items()]
    return {
        "commands": [(one.time, describe_launch(one)) for one in history.state.all_launches],
        "facts": [fact for fact in facts if fact[1]],
        # Empty if the facts name them all.
        "packages": list(packages.values()) if len(shown) < len(packages) else [],
    }


def _code(git: dict[str, Any]) -> str:
    if not git.get("commit"):
        return ""
    branch = f" on {git['branch']}" if git.get("branch") else ""
    return f"commit {git['commit']}{branch}" + ", with uncommitted changes" * bool(git.get("dirty"))


def _machine(machine: dict[str, Any]) -> str:
    models = Counter(map(spell, machine.get("cards") or ()))
    memory = finite(machine.get("memory"))
    parts = [
        *(f"{number} \N{MULTIPLICATION SIGN} {model}" for model, number in models.items()),
        machine.get("cpu_model"),
        machine.get("cores") and f"{spell(machine['cores'])} cores",
        memory and f"{memory / 2**30:.0f} GiB of memory",
        machine.get("system"),
    ]
    return ", ".join(spell(part) for part in parts if part)
