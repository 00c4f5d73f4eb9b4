"""Runs a seed's sweep to its end through all of its faults, and checks it all the way."""

import functools
import logging
import signal
from collections import Counter
from dataclasses import replace
from pathlib import Path

from hetero.engine.options import LoopOptions
from hetero.record.events import Ended, Event, Finished, Reported, Started, Warned
from hetero.record.journal import read_events
from hetero.search.tune_search import TuneSearch
from hetero.settings.sweeper import read_settings
from hetero.space.grammar import read_space
from hetero.space.param_space import ParamSpace
from simulation import checks
from simulation.launch import SimulatedJobs, SimulatedLaunch, scratch
from simulation.scenario import Scenario, machine, scenario_of
from simulation.world import EPOCH, Violation, World

_MOST_SECONDS, _MOST_POLLS, _MOST_LAUNCHES = 200_000, 50_000, 200


class _Killed(BaseException):
    """`kill -9`: nothing more is written."""


def run_seed(seed: int, folder: Path | None = None) -> Counter[str]:
    """Gives a count of what happened. Any failure names the seed."""
    logging.disable(logging.INFO)  # PBT tells of every clone
    try:
        with scratch() as temporary:
            return SeededSweep(scenario_of(seed), seed, folder or Path(temporary)).run()
    except Exception as error:
        raise Violation(
            f"seed {seed}: {type(error).__name__}: {error}\n"
            f"To look into it: python -m simulation {seed}"
        ) from error
    finally:
        logging.disable(logging.NOTSET)


@functools.cache
def _space(overrides: tuple[str, ...]) -> ParamSpace:
    return ParamSpace(read_space({}, overrides))


class SeededSweep:
    def __init__(self, scenario: Scenario, seed: int, folder: Path) -> None:
        self._scenario, self._folder = scenario, folder
        self._settings = read_settings(scenario.keys)
        self.world = World(scenario.nodes, scenario.task, scenario.faults, seed)
        self._chance, self._tally = self.world.chance, Counter[str]()
        # Each blow comes after some line of the journal.
        lines = sum(scenario.n_points) * (scenario.task.steps + 4)
        self.blows = sorted((self._chance.randint(1, lines), kind) for kind in scenario.blows)
        self._lines = self._polls = 0
        self._ended: set[int] = set()

    def run(self) -> Counter[str]:
        for _ in range(_MOST_LAUNCHES):
            self._launch = launch = self._new_launch()
            launch.recorder.observers.append(self._observe)
            launch.backend.before_poll = self._between_ticks
            try:
                self._run_launch(launch)
            except _Killed:
                self._tally["resumed after a kill"] += 1
                continue
            finally:
                launch.backend.clear()
                launch.recorder.close()
            if launch.loop.trials.all_ended:
                checks.check_history(list(read_events(self._folder)), self._settings)
                return self._tally
            self._tally[f"resumed after {launch.shutdown.reason}"] += 1
            if launch.shutdown.reason == "nodes_lost":
                self.world.nodes.update((node.id, node) for node in self._scenario.nodes)
            self._settings = replace(self._settings, time_budget=None)
        raise Violation(f"the sweep hasn't ended in {_MOST_LAUNCHES} launches")

    def _run_launch(self, launch: SimulatedLaunch) -> None:
        clear, left = launch.backend.clear, list[int]()
        launch.backend.clear = lambda: left.extend(launch.backend.holdings)  # type: ignore[method-assign]
        try:
            launch.open(repeats=self._settings.repeats, keys=["x", "model"]).run()
        finally:
            launch.backend.clear = clear  # type: ignore[method-assign]
        if left or launch.ledger.placements:
            raise Violation(f"the loop has ended, but trials {left} still hold their places")
        if launch.ledger.earmarks and not launch.shutdown.reason:
            raise Violation("the loop has ended, but room is still kept for a move")
        checks.check_replay(launch, self._new_launch())
        launch.recorder.note(Finished(outcome=launch.shutdown.reason or "done"))

    def _new_launch(self) -> SimulatedLaunch:
        scenario, settings = self._scenario, self._settings
        searches = [
            TuneSearch(
                replace(settings, seed=settings.seed + index), _space(scenario.space), points
            )
            for index, points in enumerate(scenario.n_points)
        ]
        requests = scenario.requests
        jobs = SimulatedJobs(self._folder, lambda trial: requests[trial.number % len(requests)])
        options = replace(LoopOptions.of_sweep(settings, tuple(requests)), rethink_seconds=1)
        budget = settings.time_budget
        return SimulatedLaunch(
            self.world, scenario.groups, searches, jobs, options, time_budget=budget
        )

    def _between_ticks(self) -> None:
        self._polls += 1
        if self.world.time > EPOCH + _MOST_SECONDS or self._polls > _MOST_POLLS:
            phases = {n: trial.phase.name for n, trial in self._launch.loop.trials.live.items()}
            raise Violation(f"the sweep never ends: {phases}")
        if self.world.strikes(0.001):
            checks.check_replay(self._launch, self._new_launch())

    def _observe(self, event: Event) -> None:
        world = self.world
        self._tally[str(getattr(event, "why", None) or getattr(event, "status", event.kind))] += 1
        if isinstance(event, Started | Reported) and event.trial in self._ended:
            raise Violation(f"trial {event.trial} runs again after its end")
        if isinstance(event, Warned):
            raise Violation(event.text)
        if isinstance(event, Ended):
            self._ended.add(event.trial)
            checks.check_timeout(event, world, self._settings)
        self._lines += 1
        while self.blows and self.blows[0][0] <= self._lines:
            self._strike(self.blows.pop(0)[1])

    def _strike(self, kind: str) -> None:
        backend, nodes = self._launch.backend, sorted(self.world.nodes)
        self._tally[kind] += 1
        if kind == "kill":
            raise _Killed
        if kind == "interrupt":
            self._launch.shutdown.signals += [signal.SIGINT] * self._chance.choice((1, 1, 2))
            backend.wake()
        elif kind == "suspend":
            backend.suspend_driver(500)
        elif kind == "join":
            model = str(self._chance.choice(self._scenario.nodes).model)
            backend.join(machine(f"late{self._lines}-{len(self.blows)}", model, 2))
        elif kind == "freeze" and nodes:
            backend.freeze(self._chance.choice(nodes), self._chance.choice((5, 90, 600)))
        elif kind == "vanish" and nodes:
            backend.vanish(self._chance.choice(nodes))
