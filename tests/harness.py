"""Runs real commands in throwaway projects, the way a user does."""

import csv
import json
import os
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
import yaml

from hetero.cluster.local.embedded import PRIVATE

ROOT = Path(__file__).parent.parent
NEXT_HYDRA = Path(sys.prefix, "hydra-next")
OLDEST_RAY = Path(sys.prefix, "ray-oldest")
PEERS = Path(sys.prefix, "peers")
MODELS = Path(sys.prefix, "models")
HETERO = Path(sys.executable).with_name("hetero")
FRAMEWORKS = (
    *("numpy", "torch", "torch._dynamo", "sklearn.datasets", "sklearn.model_selection"),
    *("lightning", "accelerate", "transformers.trainer", "transformers.models.bert.modeling_bert"),
)
# The libraries under test reach no host.
OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_CACHE": str(MODELS / "hub"),
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}

# Every test app starts with this. Trials meet through files, so that no test waits for time.
PREAMBLE = """\
import json, os, sys, time
from pathlib import Path
import hydra
import hetero

HERE = Path(__file__).resolve().parent
VERSION = {"version_base": "1.3"} if hydra.__version__.startswith("1.3.") else {}
main = hydra.main(config_path="conf", config_name="config", **VERSION)

def note(kind, **facts):
    context = hetero.get_context()
    facts = {"trial": context.trial, "rank": context.rank, "pid": os.getpid(), **facts}
    with open(HERE / f"{kind}.jsonl", "a") as file:
        file.write(json.dumps(facts, default=str) + "\\n")

def notes(kind):
    path = HERE / f"{kind}.jsonl"
    return [json.loads(x) for x in path.read_text().splitlines()] if path.exists() else []

def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline, "what this trial waited for never came"
        time.sleep(0.02)

def meet(count, kind="met", **facts):
    note(kind, **facts)
    wait_until(lambda: len(notes(kind)) >= count)
"""


def plain_environment():
    foreign = ("RAY_", "PYTEST_", "PYTHONDONTWRITEBYTECODE")
    own = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    return {**own, **PRIVATE, **OFFLINE}


def require(what_is_missing):
    """Skips the test if something is. In CI it fails, or a green run could have tested nothing."""
    if what_is_missing and os.environ.get("CI") == "true":
        pytest.fail(what_is_missing, pytrace=False)
    if what_is_missing:
        pytest.skip(what_is_missing)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the event that the test waits for never came"
        time.sleep(0.05)
    return found


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def read_lines(path):
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


@dataclass
class Done:
    """A command that has ended, and the sweep's folder as it is now."""

    status: int
    stdout: str
    stderr: str
    folder: Path

    def expect(self, status):
        assert self.status == status, f"exit {self.status}\n{self.stdout}\n{self.stderr}"
        return self

    def refusal(self):
        self.expect(2)
        assert "Traceback" not in self.stderr
        assert self.stderr.count("hetero: ") == 1, self.stderr
        return self.stderr

    @property
    def rows(self):
        with (self.folder / "results.csv").open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    @property
    def best(self):
        return yaml.safe_load((self.folder / "optimization_results.yaml").read_text())

    def column(self, name):
        return [row[name] for row in self.rows]

    def events(self, kind=None, **fields):
        wanted = {"event": kind, **fields} if kind else fields
        events = read_lines(self.folder / "journal.jsonl")
        return [event for event in events if wanted.items() <= event.items()]


class Running:
    def __init__(self, command, project):
        self.folder = project.sweep
        self._logs = [project.path / f"{name}-{time.time_ns()}.txt" for name in ("out", "err")]
        with self._logs[0].open("w") as out, self._logs[1].open("w") as err:
            forks = project.forks
            self.process = forks and forks.start(command, project.path, project.env, self._logs)
            self.process = self.process or subprocess.Popen(
                command, cwd=project.path, env=project.env, stdout=out, stderr=err
            )
        project.started.append(self.process)

    @property
    def stdout(self):
        return self._logs[0].read_text()

    def until(self, condition):
        """Like `wait_until`, but fails at once if the command ends first."""
        wait_until(lambda: self.process.poll() is not None or condition())
        assert condition(), self.wait()

    def wait(self, seconds=500):
        status = self.process.wait(seconds)
        return Done(status, *(log.read_text() for log in self._logs), self.folder)


class Project:
    """A folder with app.py and conf/config.yaml."""

    python = sys.executable

    def __init__(self, path, cluster=None, forks=None):
        """With `forks`, its scripts start from those servers, and not as new interpreters."""
        self.path, self.sweep, self.started = path, path / "sweep", []
        self.forks = forks
        self.address = cluster.address if cluster else None
        self.env = {**plain_environment(), **(cluster.environment if cluster else {})}

    def write(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(textwrap.dedent(text), encoding="utf-8")

    def app(self, body, config=None, slots=1, **sweeper):
        """`body` defines `task`. Without other groups, trials run on `slots` CPU slots."""
        tail = '\nif __name__ == "__main__":\n    main(task)()\n'
        self.write("app.py", PREAMBLE + textwrap.dedent(body) + tail)
        cluster = {**self.cluster(slots), **sweeper.pop("cluster", {})}
        config = dict(config or {"x": 0})
        config["defaults"] = ["_self_", *config.get("defaults", [])]
        config["defaults"].append({"override hydra/sweeper": "hetero"})
        sweeper = {"preload": [], "cluster": cluster, **sweeper}
        config["hydra"] = {**config.get("hydra", {}), "sweeper": sweeper}
        self.write("conf/config.yaml", yaml.safe_dump(config, sort_keys=False))
        return self

    def cluster(self, slots):
        """CPU slots on one node, so that only one agent has to start."""
        group = {"slots": slots, "labels": {"room": "attic"}}
        return {"address": self.address, "groups": {"cpu": group} if self.address else None}

    def on_slots(self, slots, *settings):
        """For an app that isn't from `app`: overrides for its slots and other sweeper keys."""
        groups = f"{{cpu:{{slots:{slots},labels:{{room:attic}}}}}}"
        cluster = f"cluster={{address:'{self.address}',groups:{groups}}}"
        return [f"hydra.sweeper.{setting}" for setting in (cluster, *settings)]

    def on_path(self, folder):
        assert folder.is_dir(), f"{folder} is missing; `make test` installs it"
        self.env["PYTHONPATH"] = f"{folder}:{self.env.get('PYTHONPATH', '')}".rstrip(":")
        return self

    def warm(self):
        """Its commands and its trials start with torch and the frameworks imported."""
        self.env["HETERO_TEST_WARM"] = " ".join(FRAMEWORKS)
        return self

    def cold(self):
        """From now on nothing is warm: each command is a new interpreter, with its own template."""
        self.forks = None
        self.env.pop("HETERO_TEST_TEMPLATES", None)
        return self

    def start(self, *arguments, script=("app.py",)):
        sweep = ["-m", *arguments, f"hydra.sweep.dir='{self.sweep}'"]
        return Running([sys.executable, *script, *sweep], self)

    def run(self, *arguments, **options):
        return self.start(*arguments, **options).wait()

    def command(self, *command, seconds=500):
        return Running(list(map(str, command)), self).wait(seconds)

    def hetero(self, *arguments):
        return self.command(HETERO, *arguments)

    def notes(self, kind):
        return read_lines(self.path / f"{kind}.jsonl")

    def by_trial(self, kind):
        return sorted(self.notes(kind), key=lambda note: (note["trial"], note["rank"]))

    def close(self):
        for process in self.started:
            process.kill()
            process.wait()
