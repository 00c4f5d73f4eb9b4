"""A small sweep on the simulated backend, for tests of what the loop decides."""

import signal
from dataclasses import replace

from hetero.config.cluster import Group, Request
from hetero.config.settings import read_settings
from hetero.config.space.grammar import read_space
from hetero.config.space.param_space import ParamSpace
from hetero.engine.options import LoopOptions
from hetero.search.tune_search import TuneSearch
from simulation.launch import SimulatedJobs, SimulatedLaunch
from simulation.scenario import machine
from simulation.world import Task, World


class Descent(Task):
    """Each step takes a second, and a lower x is better."""

    def __init__(self, steps=20, saves=True):
        self._steps, self._saves = steps, saves

    def length(self, trial):
        return self._steps

    def metrics(self, trial, point, step):
        return {"loss": point["x"] + 1 / step}

    def saves(self, trial, step):
        return self._saves


class Sweep:
    def __init__(self, folder, task, points, cards=(2,), x="interval(0.1,1)", faults=None, **keys):
        """`points` is a number, or one for each search."""
        settings = read_settings({"metric": "loss", "sampler": "random", **keys})
        self._repeats = settings.repeats
        space = ParamSpace(read_space({"x": x}, []))
        searches = [
            TuneSearch(replace(settings, seed=settings.seed + index), space, count)
            for index, count in enumerate(points if isinstance(points, list) else [points])
        ]
        folder.mkdir(exist_ok=True)
        self.world = World([machine(f"m{i}", "A", n) for i, n in enumerate(cards)], task, faults)
        options = LoopOptions((Request(),), settings)
        jobs = SimulatedJobs(folder, lambda trial: Request())
        self.launch = SimulatedLaunch(self.world, [Group("A", gpu=1)], searches, jobs, options)
        self.backend, self.events = self.launch.backend, []
        self.launch.recorder.observers.append(self.events.append)

    def run(self):
        searches = [{"for": {"n": n}} for n in range(len(self.launch.loop.trials.searches))]
        self.launch.open(repeats=self._repeats, searches=searches * (len(searches) > 1)).run()
        self.launch.recorder.close()
        self.trials = list(self.launch.recorder.state.trials.values())
        self.statuses = [trial.status for trial in self.trials]
        return self

    def found(self, kind):
        return [event for event in self.events if event.kind == kind]

    def with_checkpoints(self):
        store = self.launch.loop.trials.checkpoints
        return [trial.number for trial in self.trials if store.of(trial).steps()]

    def interrupt(self):
        self.launch.shutdown.signals.append(signal.SIGINT)
        self.backend.wake()
