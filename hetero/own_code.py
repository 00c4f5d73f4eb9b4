"""Tells hetero's own source from a project's. In a clone they share a folder.

Only the hetero that is running may be imported: an earlier one's modules don't fit with it.
"""

import os
import sysconfig

# The folder on `sys.path` that the running hetero comes from.
ROOT = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_PLUGIN = os.path.join("hydra_plugins", "hetero_plugin")
# What a template is started as. Other code knows its processes by this in their command line, also
# those of other releases on the machine. So the module must keep its name.
TEMPLATE_MODULE = "hetero.worker.processes.template"
# Likewise, the process that owns a Ray of hetero's.
HOST_MODULE = "hetero.cluster.local.host"
# A file that the package has in every release.
_MARK = os.path.join("worker", "reporting.py")


def is_own_module(name: str) -> bool:
    return f"{name}.".startswith(("hetero.", "hydra_plugins.hetero_plugin."))


def is_installed(file: str) -> bool:
    """Whether the file is a library's.

    It goes by the spelling alone, so that all of `sys.modules` can be asked at little cost.
    """
    return file.startswith(_LIBRARY) or "/site-packages/" in file or "/dist-packages/" in file


def is_own_package(folder: str) -> bool:
    """Whether it is hetero or its plugin, of any release. A project may be named hetero too."""
    if os.path.basename(folder) == "hetero":
        return os.path.isfile(os.path.join(folder, _MARK))
    return folder.endswith(os.sep + _PLUGIN)


def is_own_extra(folder: str) -> bool:
    """Whether it is a clone's tests or the like, which an editable install puts on the path."""
    parent, name = os.path.split(folder)
    extra = name in ("tests", "benchmarks", "simulation")
    return extra and is_own_package(os.path.join(parent, "hetero"))


def holds_another_hetero(folder: str) -> bool:
    return is_own_package(os.path.join(folder, "hetero")) and os.path.realpath(folder) != ROOT


def holds_the_plugin(folder: str) -> bool:
    return os.path.isdir(os.path.join(folder, _PLUGIN))
