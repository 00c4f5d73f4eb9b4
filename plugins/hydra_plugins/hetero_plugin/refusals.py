"""Lets hetero refuse a config that doesn't compose, with its usual message and exit status.

Hydra composes before it calls any sweeper, and has no hook for a failure there. So in a process
that was started with -m, those steps are wrapped. For any other sweeper, errors pass unchanged.
"""

import functools
import inspect
import sys
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.hydra import Hydra


def _refusing(method: Any) -> Any:
    @functools.wraps(method)
    def wrapped(owner: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            return method(owner, *arguments, **keywords)
        except Exception as error:
            # Only as Hydra's command line calls it, where an error is about to end the process.
            caller = sys._getframe(1).f_globals["__name__"]
            if caller == "hydra._internal.utils" and not _reached_a_sweeper(error):
                from hetero.launch.checks.broken_configs import refuse_if_chosen

                given = inspect.signature(method).bind(owner, *arguments, **keywords).arguments
                loader = getattr(owner, "config_loader", owner)
                refuse_if_chosen(loader, given["config_name"], given["overrides"], error)
            raise

    wrapped.refuses = True  # type: ignore[attr-defined]
    return wrapped


def _reached_a_sweeper(error: BaseException) -> bool:
    trace = error.__traceback__
    while trace and trace.tb_frame.f_code.co_name != "sweep":
        trace = trace.tb_next
    return trace is not None


_ENTRIES = ((Hydra, "multirun"), (Hydra, "get_mode"), (ConfigLoaderImpl, "parse_overrides"))

if {"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(sys.argv):
    for _owner, _name in _ENTRIES:
        _method = getattr(_owner, _name, None)
        # Hydra 1.3 runs a plugin's modules again each time that it scans for plugins.
        if _method and not hasattr(_method, "refuses"):
            setattr(_owner, _name, _refusing(_method))
