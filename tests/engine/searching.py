"""A sweep over any space and under any scheduler in simulated time, which can be killed."""

import math
from dataclasses import replace

from threadpoolctl import threadpool_limits

from hetero.config.cluster import Group, Request
from hetero.config.settings import read_settings
from hetero.config.space.grammar import read_space
from hetero.config.space.searches import plan_searches
from hetero.engine.options import LoopOptions
from hetero.search.building import build_search
from hetero.search.interface import Finish
from simulation.launch import AtOnce, SimulatedJobs, SimulatedLaunch
from simulation.scenario import machine
from simulation.world import EPOCH, Task, World


class Bowl(Task):
    """The best x is 0.7. A lower one starts better, so curves cross."""

    def __init__(self, steps=24, saves_every=1, reports=True):
        self._steps, self._saves_every, self.reports = steps, saves_every, reports

    def length(self, trial):
        return self._steps

    def loss(self, point, step):
        return abs(float(point["x"]) - 0.7) + (1 + 1.5 * float(point["x"])) / step

    def metrics(self, trial, point, step):
        return {"loss": self.loss(point, step)}

    def returns(self, trial, point, steps):
        return None if self.reports else (self.loss(point, steps),)

    def saves(self, trial, step):
        return bool(self._saves_every) and step % self._saves_every == 0

    def seconds(self, trial, step, placement):
        return {"A": 10, "B": 50}[placement.group.name]


class Killed(BaseException):
    pass


class Searching:
    def __init__(self, folder, task=None, params=None, cards=(2,), where=None, **keys):
        """The cards of a second machine are five times slower."""
        self.folder, self.events = folder, []
        keys = {"metric": "loss", "sampler": "random", "n_trials": 30, **keys}
        self.settings = read_settings(keys)
        self.space = replace(read_space(params or {"x": "interval(0,1)"}, []), where=where)
        nodes = [machine(model, model, count) for model, count in zip("AB", cards, strict=False)]
        self.groups = [Group(node.model, gpu=1, accelerator_type=node.model) for node in nodes]
        self.world = World(nodes, task or Bowl())
        folder.mkdir(exist_ok=True)

    def run(self, kill_at=math.inf, watch=None, finish=()):
        """One launch, which is killed after line `kill_at` of the sweep's journal."""
        settings, plans = self.settings, plan_searches(self.space, self.settings)
        self.launch = launch = SimulatedLaunch(
            self.world,
            self.groups,
            [build_search(settings, plan, AtOnce()) for plan in plans],
            SimulatedJobs(self.folder, lambda trial: Request()),
            LoopOptions((Request(),), settings, rethink_seconds=2),
            time_budget=settings.time_budget,
        )

        def observe(event):
            self.events.append(event)
            if watch:
                watch(self)
            if len(self.events) == kill_at:
                raise Killed

        launch.recorder.observers.append(observe)
        searches = [{"for": plan.given} for plan in plans if settings.for_each]
        planned = {
            "n_trials": sum(plan.n_trials(settings) for plan in plans),
            "repeats": settings.repeats,
            "repeat_top": settings.repeat_top,
        }
        try:
            with threadpool_limits(1):
                loop = launch.open(searches=searches, **planned)
                loop.trials.decisions += [Finish(number, "asked", "") for number in finish]
                loop.run()
        except Killed:
            pass
        finally:
            launch.recorder.close()
        self.state, self.seconds = launch.recorder.state, self.world.time - EPOCH
        self.trials = list(self.state.trials.values())
        return self

    def found(self, kind, **fields):
        return [e for e in self.events if e.kind == kind and fields.items() <= vars(e).items()]

    def having(self, status):
        return [trial for trial in self.trials if trial.status == status]

    @property
    def best(self):
        return min(self.having("completed"), key=lambda trial: trial.values)


def freeze_thaw(folder, task=None, options=None, **keys):
    scheduler = {"name": "freeze_thaw", "max_t": 24, **(options or {})}
    return Searching(folder, task, **{"scheduler": scheduler, **keys})
