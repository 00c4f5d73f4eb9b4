"""Drives a backend by hand, in the loop's place."""

import math
import pickle
import sys
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

from hydra import compose, initialize_config_dir

from hetero import Context
from hetero.config.cluster import Cluster, Group, Request
from hetero.config.space.composing import number_job
from hetero.engine.backend import Exited, Granted, Job, Messages
from hetero.launch.jobs import scaling_config
from hetero.node.backend import BackendSpec
from hetero.node.info import sees_sweep
from hetero.node.local import local_backend
from hetero.record.checkpoints import Checkpoints
from hetero.record.code.snapshot import Snapshot
from hetero.worker.messages import Recorded, ReportRules, StepReport
from hetero.worker.pickling import dump
from hetero.worker.script.script_state import MainCall, Program, WantedCall
from tests.rigs.labs import lab_nodes

GROUP = Group("A", gpu=1, accelerator_type="A")
FREE = ReportRules(listening=True, metrics=("loss",), checkpoint_every=math.inf)
JUDGED = replace(FREE, rungs=None)


class Driver:
    """It follows one trial at a time."""

    def __init__(self, backend, ledger, job_for, folder):
        self.backend, self._ledger, self._job_for, self._folder = backend, ledger, job_for, folder
        self._events, self.trial = [], None

    def reserve(self, trial=0, workers=1):
        self.trial = trial
        request = Request(workers)
        self.checkpoints = Checkpoints(self._folder, trial)
        self._job = self._job_for(trial, self._folder, request)
        self.backend.reserve(trial, self._job, self._ledger.plan(GROUP, request))
        return self.next()

    def start(self, rules, trial=0, step=0, workers=1, run_id=""):
        assert isinstance(self.reserve(trial, workers), Granted)
        checkpoint = self.checkpoints.path(step) if step else None
        context = Context(
            trial, folder=self._folder, checkpoint=checkpoint, step=step, run_id=run_id
        )
        self.backend.start(trial, self._job, context, rules)

    def tell(self, *commands):
        for command in commands:
            self.backend.tell(self.trial, command)

    def listen(self, seconds):
        end = self.backend.now() + seconds
        while not self._events and self.backend.now() < end:
            for event in self.backend.poll(end - self.backend.now()):
                self._events += event.messages if isinstance(event, Messages) else [event]
        return self._events

    def next(self):
        assert self.listen(120), "the backend has nothing to say"
        return self._events.pop(0)

    def to_the_end(self, acknowledge=False):
        """The reported steps and other messages, and the result."""
        heard = []
        while not isinstance(event := self.next(), Exited):
            heard.append(event.step if isinstance(event, StepReport) else event)
            if acknowledge and isinstance(event, StepReport):
                self.tell(Recorded(event.step))
        self.backend.release(self.trial)
        return heard, event.result


def real_jobs(project):
    """What a backend is opened with, and what makes its jobs."""
    script, none = str(project.path / "app.py"), pickle.dumps(None)
    wanted = WantedCall(MainCall("__main__.task", "config", ()))
    program = Program(
        str(project.path), (script,), tuple(sys.path), Snapshot(), wanted, none, script
    )

    def job_for(trial, folder, request):
        with initialize_config_dir(str(project.path / "conf"), version_base="1.3"):
            config = compose("config", [f"hydra.sweep.dir='{folder}'"], return_hydra_config=True)
        number_job(config, trial, folder)
        return Job(request, scaling_config(request, [GROUP]), program, dump(config))

    cluster = Cluster(project.address, groups=(GROUP,))
    return BackendSpec(cluster, project.path, [Request()], program), job_for


@contextmanager
def locally(project, shares_the_disk=True):
    """Gives what a `Driver` takes."""
    spec, job_for = real_jobs(project)
    sees = sees_sweep if shares_the_disk else lambda spec: False
    with (
        patch("hetero.node.info.sees_sweep", sees),
        patch("hetero.node.agent.sees_sweep", sees),
        local_backend(spec, lab_nodes()) as backend,
    ):
        yield backend, backend.pool.ledger, job_for
