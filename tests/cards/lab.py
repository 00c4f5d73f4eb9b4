"""A sweep on simulated machines whose cards can be broken, drained or in others' use."""

from dataclasses import replace
from functools import partial

from hetero.config.cluster import Request
from hetero.config.settings import read_settings
from hetero.config.space.grammar import read_space
from hetero.config.space.searches import plan_searches
from hetero.engine.options import LoopOptions
from hetero.placement.capacity.groups import default_groups
from hetero.search.building import build_search
from simulation.launch import AtOnce, SimulatedJobs, SimulatedLaunch
from simulation.scenario import machine
from simulation.world import EPOCH, Faults, Task, World

GIB = 2**30


class Work(Task):
    """`fails` is asked with the trial, its step, and its first worker's node and card."""

    gives_total = True

    def __init__(self, fails=lambda *_: None, steps=10, step_seconds=10, reports=True):
        self._fails, self._steps, self._seconds, self.reports = fails, steps, step_seconds, reports

    def length(self, trial):
        return self._steps

    def seconds(self, trial, step, placement):
        return 0.1 if self.error(trial, step, placement) else self._seconds

    def metrics(self, trial, point, step):
        return {"loss": 1 / step}

    def returns(self, trial, point, steps):
        return (float(trial),)

    def error(self, trial, step, placement):
        slot = placement.slots[0]
        return self._fails(trial, step, slot.node, "".join(slot.cards)) or None


class Lab:
    """Each machine has cards of 4 GiB. The backend picks cards as Ray does."""

    def __init__(
        self, folder, task, cards=(4,), groups=None, request=None, x=None, exclusive=False, **keys
    ):
        request = request or Request()
        settings = read_settings({"n_trials": 30, "sampler": "random", **keys})
        space = read_space({"x": x or "interval(0,1)"}, [])
        searches = [
            build_search(settings, plan, AtOnce()) for plan in plan_searches(space, settings)
        ]
        nodes = [machine(f"m{index}", "A", count) for index, count in enumerate(cards)]
        nodes = [replace(node, exclusive=exclusive) for node in nodes]
        self.world = World(nodes, task, Faults(other_card=1))
        options = LoopOptions((request,), settings, rethink_seconds=2)
        jobs = SimulatedJobs(folder, lambda trial: request)
        self.launch = SimulatedLaunch(
            self.world, groups or default_groups(nodes), searches, jobs, options
        )
        self.launch.ledger.derived = not groups
        self.backend, self.events = self.launch.backend, []
        self.launch.recorder.observers.append(self.events.append)

    def at(self, seconds, node="m0", **seen):
        self.world.after(seconds, partial(self.backend.see, node, **seen))
        return self

    def run(self):
        self.launch.open().run()
        self.launch.recorder.close()
        self.state, self.seconds = self.launch.recorder.state, self.world.time - EPOCH
        self.trials = list(self.state.trials.values())
        return self

    def found(self, kind, **fields):
        return [e for e in self.events if e.kind == kind and fields.items() <= vars(e).items()]

    def having(self, status):
        return [trial.number for trial in self.trials if trial.status == status]

    def starts_on(self, card, node="m0"):
        """In seconds."""
        place = {"node": node, "cards": (card,)}
        return [e.time - EPOCH for e in self.found("started") if place in e.workers]

    @property
    def left_out(self):
        return [event.place for event in self.found("left_out")]

    @property
    def repeated_steps(self):
        return len(self.found("reported")) - sum(trial.steps for trial in self.trials)
