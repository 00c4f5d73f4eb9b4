"""The emulated lab that most sweeps of the tests run in: on the `LocalBackend`, or on real Ray."""

import json
import os
import shutil
import socket
import sys
import threading
from multiprocessing.connection import Client, Listener
from pathlib import Path
from types import SimpleNamespace

from hetero.cluster.local.embedded import EmbeddedRay, planned_nodes, short_temp_folder
from hetero.config.cluster import read_cluster
from hetero.node.templates import Template
from tests.harness import plain_environment
from tests.rigs.fork_server import ForkServer

MACHINES = [
    {"cpu": 8, "gpus": ["A", "A"]},
    {"cpu": 4, "gpus": ["B", "B"]},
    {"cpu": 8, "gpus": ["C"], "labels": {"room": "hall"}},
    {"cpu": 16, "labels": {"room": "attic"}},
]
LOCAL_SITE = Path(__file__).with_name("local_site")


def lab_nodes():
    return planned_nodes(read_cluster({"emulate": MACHINES}))


class RayLab:
    """Started when a test first needs it, and stopped for those that start a Ray of their own."""

    def __init__(self, log):
        self._log, self._ray = log, None

    def start(self):
        if self._ray is None:
            self._ray = EmbeddedRay(lab_nodes(), self._log)
            self.address = self._ray.address()
            # With the local lab's path, so that both share a fork server.
            self.environment = {**self._ray.environment, "PYTHONPATH": _before_the_path(LOCAL_SITE)}
        return self

    def stop(self):
        if self._ray:
            self._ray.close()
            self._ray = None


class LocalLab:
    """local_site/ puts its sweeps on the `LocalBackend`.

    They share one warm template for each `preload`, as the nodes of one Ray do. So a trial, and
    each of its restarts, costs a fork, however much it has preloaded.
    """

    # Nothing listens there.
    address = "127.0.0.1:1"

    def __init__(self):
        self._folder = short_temp_folder()
        self._listener = Listener(os.path.join(self._folder, "templates"))
        self._templates = {}
        self.environment = {
            "PYTHONPATH": _before_the_path(LOCAL_SITE),
            "HETERO_TEST_LAB": json.dumps(MACHINES),
            "HETERO_TEST_TEMPLATES": self._listener.address,
        }
        self._thread = threading.Thread(target=self._hand_out_templates, daemon=True)
        self._thread.start()

    def close(self):
        with Client(self._listener.address) as pool:
            pool.send(None)
        self._thread.join()
        self._listener.close()
        for _, template in self._templates.values():
            template.close()
        shutil.rmtree(self._folder)

    def _hand_out_templates(self):
        while True:
            try:
                with self._listener.accept() as driver:
                    if (wanted := driver.recv()) is None:
                        return
                    if wanted not in self._templates:
                        self._templates[wanted] = self._start_template(*wanted)
                    driver.send(self._templates[wanted][0])
            except (EOFError, ConnectionError):
                pass  # a test has killed its driver

    def _start_template(self, preload, python_path):
        path = os.path.join(self._folder, str(len(self._templates)))
        program = SimpleNamespace(sys_path=python_path.split(os.pathsep))
        with socket.create_server(path, family=socket.AF_UNIX) as listener:
            return path, Template.start(program, preload, plain_environment(), listener)


class Forks:
    """A fork server for each PYTHONPATH, and another if a project wants the frameworks warm."""

    def __init__(self):
        self._servers = {}

    def start(self, command, cwd, environment, outputs):
        """None for a command that is no script of this Python's, such as `python -m module`."""
        first, *others = map(str, command)
        if first == sys.executable and others[0].endswith(".py"):
            argv = others
        elif first == str(Path(sys.executable).with_name("hetero")):
            argv = [first, *others]
        else:
            return None
        key = path, warm = (
            environment.get("PYTHONPATH", ""),
            environment.get("HETERO_TEST_WARM", ""),
        )
        if key not in self._servers:
            self._servers[key] = ForkServer(
                {**plain_environment(), "PYTHONPATH": path}, warm.split()
            )
        return self._servers[key].start(argv, cwd, environment, outputs)

    def close(self):
        for server in self._servers.values():
            server.close()


def _before_the_path(folder):
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
