"""Lets hetero refuse a config that doesn't compose, with its usual message and exit status.

Hydra composes before it calls any sweeper, and has no hook for a failure there. So in a process
that was started with -m, its `multirun` is wrapped. For any other sweeper, errors pass unchanged.
"""

import functools
import sys
from typing import Any

from hydra._internal.hydra import Hydra


def _refusing(multirun: Any) -> Any:
    @functools.wraps(multirun)
    def wrapped(hydra: Hydra, *arguments: Any, **keywords: Any) -> Any:
        try:
            return multirun(hydra, *arguments, **keywords)
        except Exception as error:
            if not arguments and not _reached_a_sweeper(error):
                from hetero.driver.hydra_calls import refuse_if_chosen

                refuse_if_chosen(hydra, keywords["config_name"], keywords["overrides"], error)
            raise

    wrapped.refuses = True  # type: ignore[attr-defined]
    return wrapped


def _reached_a_sweeper(error: BaseException) -> bool:
    trace = error.__traceback__
    while trace and trace.tb_frame.f_code.co_name != "sweep":
        trace = trace.tb_next
    return trace is not None


# Hydra 1.3 runs a plugin's modules again each time that it scans for plugins.
if {"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(sys.argv) and not hasattr(
    Hydra.multirun, "refuses"
):
    Hydra.multirun = _refusing(Hydra.multirun)  # type: ignore[method-assign]
