"""Works out in the driver how a fresh process can get to the call that launched the sweep.

Usually it runs the script again. With no script, as in a notebook, the task is pickled, with what
it needs of its `__main__`.
"""

import contextlib
import filecmp
import os
import pickle
import re
import site
import sys
import sysconfig
import traceback
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from types import FrameType
from typing import Any, ClassVar

from hydra.core.singleton import Singleton
from hydra.types import HydraContext
from omegaconf import DictConfig

from hetero.errors import UsageError
from hetero.internals.hydra import source_folder
from hetero.own_code import is_installed, is_own_module
from hetero.record.code.snapshot import Snapshot
from hetero.worker.pickling import BoundedBuffer, dump, dump_by_value
from hetero.worker.script import generators, imports
from hetero.worker.script.origins import Place
from hetero.worker.script.script_state import MainCall, Program, WantedCall
from hetero.worker.script.top import Top, as_first_launched, take_top
from hetero.worker.script.variables import VariablePath

# Their `__main__` is not the user's script, and must never be run again.
_HOSTS = ("_pytest", "unittest", "IPython", "ipykernel")

# A definition that nothing is seen to name goes along too, unless it drags so much data with it.
_MOST_UNNAMED_BYTES = 1 << 20
_NAMED = re.compile(rb"__main__\.(\w+)")


@dataclass(frozen=True)
class Command:
    """The script that called `@hydra.main`, and the arguments that it was started with."""

    script: str
    module: str | None
    argv: tuple[str, ...]
    # Before any `os.chdir` of the script's, which every trial will make again.
    cwd: str


def find_command() -> Command | None:
    """The running script's command. None if no script has started the sweep, as in a notebook."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
    modules = list(map(_module_of, frames))
    if "hydra.main" not in modules:
        return None
    callers = list(zip(frames, modules, strict=True))[modules.index("hydra.main") :]
    for frame, module in callers:
        if module.partition(".")[0] in _HOSTS:
            return None
        if module == "__main__" and frame.f_code.co_name == "<module>":
            return _command_of(frame.f_globals)
    return None


def _command_of(main: dict[str, Any]) -> Command | None:
    """`main` has the globals of `__main__`."""
    script = main.get("__file__", "")
    if script.startswith("<") or not script:
        return None
    spec = main.get("__spec__")
    module = spec.name if spec and spec.name != "__main__" else None
    argv = _typed_argv(module)
    cwd = main.get(imports.STARTED_IN) or _first_cwd(script, argv[0], module)
    # Of a zipapp, the archive stands for the script.
    script = getattr(main.get("__loader__"), "archive", script)
    script = imports.snapshot_in_use().original(os.path.join(cwd, script))
    return Command(os.path.abspath(script), module, argv, cwd)


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _calling_modules() -> set[str]:
    return {_module_of(frame) for frame, _ in traceback.walk_stack(sys._getframe())}


def _first_cwd(script: str, typed: str, module: str | None) -> str:
    """The working directory in which the script was started.

    Python has joined the typed path to it. Else the shell's word is all that there is.
    """
    if not module and not os.path.isabs(typed) and script.endswith(os.sep + typed):
        return os.path.normpath(script.removesuffix(typed))
    shells = os.environ.get("PWD", "")
    with contextlib.suppress(OSError):
        if os.path.isdir(shells) and b"chdir(" in Path(script).read_bytes():
            return os.path.realpath(shells)
    return os.getcwd()


def _typed_argv(module: str | None) -> tuple[str, ...]:
    """The arguments as typed. The script may have edited `sys.argv`, and will in every trial."""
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
    return _not_installed(code), _not_installed(configs)


def _not_installed(folders: list[Any]) -> list[str]:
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


def project_files() -> list[str]:
    """The source files of the imported modules that aren't installed."""
    modules = (module for name, module in list(sys.modules.items()) if not is_own_module(name))
    files = (getattr(module, "__dict__", {}).get("__file__") for module in modules)
    return [f for f in files if isinstance(f, str) and f.endswith(".py") and not is_installed(f)]


class Entry:
    """The `@hydra.main` call that is launching a sweep in this process."""

    # Those that came before it.
    _all: ClassVar[list["Entry"]] = []

    def __init__(self, task: Any, config: DictConfig, context: HydraContext) -> None:
        self.command = find_command()
        self.task = task
        self._context = context
        self._config = config
        # `@hydra.main` drops what a sweeper returns.
        self.wants_jobs = "hydra.main" not in _calling_modules()
        self._call = MainCall.now(task, config.hydra.job.config_name)
        self._digests: Mapping[VariablePath, str] = {}
        # Before a search draws from the global generators, or seeds them.
        self._seeds = generators.drivers_seeds()
        self.earlier = list(self._all)
        if self.command:
            self._all.append(self)

    @property
    def callbacks(self) -> list[object]:
        return list(getattr(self._context.callbacks, "callbacks", ()))

    @property
    def sweeps_before(self) -> int:
        """The earlier sweeps that the script has launched with the arguments that were typed."""
        typed = self.command.argv[1:] if self.command else ()
        return sum(entry._call.arguments == typed for entry in self.earlier)

    def program(self, snapshot: Snapshot) -> Program:
        """What a rank needs to get to this call. Later calls will be told from it by its state."""
        command = self.command
        state = self._state(snapshot)
        digests = {path: value.digest for path, value in state.values.items() if value.is_read}
        self._digests = digests or self._digests
        alike = [entry for entry in self.earlier if entry._call.kind == self._call.kind]
        twin = any((e._call, e._digests) == (self._call, self._digests) for e in alike)
        program = Program(
            cwd=os.getcwd(),
            argv=tuple(sys.argv),
            sys_path=tuple(os.path.abspath(entry) for entry in sys.path),
            snapshot=snapshot,
            wanted=WantedCall(self._call, len(alike), twin),
            whitelist=pickle.dumps(getattr(self._context, "execution_whitelist", None)),
            task_cwd=os.getcwd(),
            state=as_first_launched(state, snapshot),
            callbacks=_pickled_callbacks(self._context.callbacks, by_value=command is None),
        )
        if command is None:
            return replace(program, task=_pack_task(self.task, self._config))
        return replace(
            program,
            cwd=command.cwd,
            argv=command.argv,
            script=command.script,
            module=command.module,
        )

    def _state(self, snapshot: Snapshot) -> Top:
        """The script's variables.

        None are taken if this process runs other code than the trials: edits would reach them.
        """
        running = imports.snapshot_in_use()
        files = (file for file in project_files() if os.path.isfile(snapshot.frozen(file)))
        pairs = ((running.frozen(file), snapshot.frozen(file)) for file in files)
        same = all(
            os.path.isfile(one) and filecmp.cmp(one, two, shallow=False) for one, two in pairs
        )
        if not self.command or not same:
            return Top(self._seeds, Place.here(self.command.script if self.command else ""))
        return take_top(self.task, self.command.script, snapshot, self._seeds)


def _pickled_callbacks(callbacks: Any, by_value: bool) -> bytes | None:
    try:
        return dump_by_value(callbacks) if by_value else dump(callbacks)
    except Exception:
        return None  # each rank builds its own from the config


def _pack_task(task: Callable[..., object], config: DictConfig) -> bytes:
    """Pickles the task, Hydra's state, and the definitions in `__main__` that it may need.

    A config's `_target_: __main__.Model` is looked up by name, so `Model` has to be sent.
    """
    try:
        hydra_state = Singleton.get_state()
        named = set(_NAMED.findall(dump_by_value((hydra_state, config))))
        definitions = {
            name: value
            for name, value in list(vars(sys.modules["__main__"]).items())
            if name.encode() in named or _is_small_definition(value)
        }
        # In one pickle, so that they share their globals as they did here.
        return dump_by_value((task, hydra_state, definitions))
    except Exception as error:
        raise UsageError(
            f"The task function can't be sent to other processes ({error}). Make that object in "
            "the task, or start the sweep from a script that calls its @hydra.main function; then "
            "nothing is pickled."
        ) from None


def unpack_task(packed: bytes) -> Any:
    """Gives the task, in a process that is otherwise ready for it."""
    main = imports.new_main()
    task, hydra_state, definitions = pickle.loads(packed)
    vars(main).update(definitions)
    Singleton.set_state(hydra_state)
    return task


def _is_small_definition(value: object) -> bool:
    if type(value) is not types.FunctionType and not issubclass(type(value), type):
        return False
    with contextlib.suppress(Exception):
        if value.__module__ == "__main__":
            dump_by_value(value, BoundedBuffer(_MOST_UNNAMED_BYTES))
            return True
    return False
