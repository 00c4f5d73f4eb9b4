"""In the driver: works out how a fresh process can get to the task function."""

import os
import pickle
import site
import sys
import sysconfig
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.singleton import Singleton
from hydra.types import HydraContext
from omegaconf import DictConfig

from hetero.errors import Refusal
from hetero.internals.hydra import source_folder
from hetero.record.snapshot import Snapshot
from hetero.worker.job import task_name
from hetero.worker.messages import Program, dump, dump_by_value

# Their `__main__` is not the user's script, and must never be run again.
_HOSTS = ("_pytest", "unittest", "IPython", "ipykernel")


@dataclass(frozen=True)
class Command:
    """The script that called `@hydra.main`, and the arguments that it was started with."""

    script: str
    module: str | None
    argv: tuple[str, ...]


def find_command() -> Command | None:
    """None if the sweep was started some other way, as from a test or a notebook."""
    frames = [frame for frame, _ in traceback.walk_stack(None)]
    modules = [str(frame.f_globals.get("__name__")) for frame in frames]
    if "hydra.main" not in modules:
        return None
    callers = list(zip(frames, modules, strict=True))[modules.index("hydra.main") :]
    for frame, module in callers:
        if module.partition(".")[0] in _HOSTS:
            return None
        if module == "__main__" and frame.f_code.co_name == "<module>":
            script, spec = frame.f_globals.get("__file__", ""), frame.f_globals.get("__spec__")
            if script.startswith("<") or not script:
                return None
            name = spec.name if spec and spec.name != "__main__" else None
            return Command(os.path.abspath(script), name, _typed_argv(name))
    return None


def _typed_argv(module: str | None) -> tuple[str, ...]:
    """The script may have edited `sys.argv`, and will do so again in every trial."""
    names = (sys.argv[0], module, module and module.removesuffix(".__main__"))
    for index, argument in enumerate(sys.orig_argv[1:], 1):
        if argument in names:
            return (sys.argv[0], *sys.orig_argv[index + 1 :])
    return tuple(sys.argv)


def project_folders(command: Command | None, config: DictConfig) -> tuple[list[str], list[str]]:
    """Where the project's code and its configs are: all that isn't an installed package."""
    code = [os.path.abspath(entry) for entry in sys.path]
    if command:
        folder = Path(command.script).parent
        repository = next((p for p in (folder, *folder.parents) if (p / ".git").exists()), folder)
        code += [str(folder), str(repository)]
    # An editable install may be reached through an import hook, not through sys.path.
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if "." not in name and isinstance(file, str) and file.endswith("__init__.py"):
            code.append(os.path.dirname(os.path.abspath(file)))
    sources = config.hydra.runtime.config_sources
    configs = [source_folder(source.schema, source.path) for source in sources]
    return _own(code), _own(configs)


def _own(folders: list[Any]) -> list[str]:
    installed = [
        *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib", "scripts")),
        *site.getsitepackages(),
        site.getusersitepackages(),
    ]
    real = (Path(folder).resolve() for folder in dict.fromkeys(folders) if folder)
    places = [Path(place).resolve() for place in installed]
    return [
        str(folder)
        for folder in real
        if folder.is_dir() and not any(folder.is_relative_to(place) for place in places)
    ]


def describe_program(
    command: Command | None, task: Any, context: HydraContext, snapshot: Snapshot
) -> Program:
    pickled = {} if command else _pickled_task(task)
    return Program(
        cwd=os.getcwd(),
        argv=command.argv if command else tuple(sys.argv),
        sys_path=tuple(os.path.abspath(entry) for entry in sys.path),
        snapshot=snapshot,
        task_name=task_name(task),
        whitelist=pickle.dumps(getattr(context, "execution_whitelist", None)),
        script=command.script if command else None,
        module=command.module if command else None,
        callbacks=_pickled_callbacks(context.callbacks, by_value=command is None),
        **pickled,
    )


def _pickled_task(task: Any) -> dict[str, bytes]:
    try:
        return {
            "task": dump_by_value(task),
            "hydra_state": dump_by_value(Singleton.get_state()),
        }
    except Exception as error:
        raise Refusal(
            f"The task function can't be sent to other processes ({error}). Start the sweep "
            "from a script that calls its @hydra.main function; then nothing is pickled."
        ) from None


def _pickled_callbacks(callbacks: Any, by_value: bool) -> bytes | None:
    try:
        return dump_by_value(callbacks) if by_value else dump(callbacks)
    except Exception:
        return None  # each rank builds its own from the config
