"""With this folder on PYTHONPATH and HETERO_TEST_LAB set, launches run on the `LocalBackend`.

A sweep that names an address gets the tests' lab, and any other the nodes that hetero would start.
Nothing is imported until the driver is, so other processes start as they always do.
"""

import importlib.util
import os
import sys
from functools import partial


class _PatchOnImport:
    def find_spec(self, name, path=None, target=None):
        if name != "hetero.cluster.session":
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        execute = spec.loader.exec_module

        def exec_module(session):
            execute(session)
            session.ray_backend = partial(_open_backend, session.ray_backend)

        spec.loader.exec_module = exec_module
        return spec


def _open_backend(on_ray, spec):
    if "HETERO_TEST_LAB" not in os.environ:
        return on_ray(spec)

    import json
    from multiprocessing.connection import Client

    from hetero.cluster.local.embedded import planned_nodes
    from hetero.cluster.session import check_cluster
    from hetero.config.cluster import read_cluster
    from hetero.node.local import local_backend
    from hetero.node.templates import Template

    def warm_template():
        if "HETERO_TEST_TEMPLATES" not in os.environ:
            return None
        modules = dict.fromkeys([*os.environ.get("HETERO_TEST_WARM", "").split(), *spec.preload])
        with Client(os.environ["HETERO_TEST_TEMPLATES"]) as pool:
            pool.send((tuple(modules), os.environ["PYTHONPATH"]))
            return Template.connect(pool.recv())

    check_cluster(spec.cluster, spec.requests)
    if spec.cluster.address:
        lab = read_cluster({"emulate": json.loads(os.environ["HETERO_TEST_LAB"])})
        return local_backend(spec, planned_nodes(lab), connect=warm_template)
    return local_backend(spec, planned_nodes(spec.cluster, spec.requests), connect=warm_template)


sys.meta_path.insert(0, _PatchOnImport())
