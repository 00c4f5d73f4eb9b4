"""Runs a seed's sweep to its end through all of its faults, and checks it all the way."""

import logging
import random
import signal
from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

from hetero.engine.backend import CardSeen
from hetero.engine.options import LoopOptions
from hetero.errors import UsageError
from hetero.launch.steering import Steerer
from hetero.record.events import (
    Cancelling,
    Created,
    Ended,
    Event,
    Finished,
    LeftOut,
    Moving,
    Reopened,
    Reported,
    Started,
    Steered,
    Warned,
)
from hetero.record.journal import read_events
from hetero.record.requests import StopRequest
from hetero.record.state import SweepState, read_state
from hetero.record.statuses import FinishReason, Outcome, Status
from hetero.search.building import build_search
from hetero.search.interface import Finish
from simulation import checks
from simulation.launch import AtOnce, SimulatedJobs, SimulatedLaunch, scratch
from simulation.scenario import GIB, Scenario, machine, sweeps_of
from simulation.steering import SteeringUser
from simulation.study import plan
from simulation.tenants import SharedMachines
from simulation.together import run_together
from simulation.winners import check_winners
from simulation.world import EPOCH, Violation, World

_MOST_SECONDS = 200_000
_MOST_POLLS = 50_000
_MOST_LAUNCHES = 200


class _Killed(BaseException):
    """`kill -9`: nothing more is written."""


def run_seed(seed: int, folder: Path | None = None) -> Counter[str]:
    """Runs the seed's sweep, and gives a count of what happened. Any failure names the seed."""
    logging.disable(logging.INFO)  # PBT tells of every clone
    try:
        with scratch() as temporary:
            return _run_sweeps(sweeps_of(seed), seed, folder or Path(temporary))
    except Exception as error:
        raise Violation(
            f"seed {seed}: {type(error).__name__}: {error}\n"
            f"To look into it: python -m simulation {seed}"
        ) from error
    finally:
        logging.disable(logging.NOTSET)


def _run_sweeps(scenarios: list[Scenario], seed: int, folder: Path) -> Counter[str]:
    """The folders of the other sweeps lie inside the first one's."""
    if len(scenarios) == 1:
        return SeededSweep(scenarios[0], seed, folder).run()
    shared = SharedMachines()
    sweeps = []
    for index, scenario in enumerate(scenarios):
        own = folder / f"neighbour{index}" if index else folder
        own.mkdir(exist_ok=True)
        sweeps.append(SeededSweep(scenario, seed + index, own, shared))
    run_together([(s.world, of.arrival, s.run) for s, of in zip(sweeps, scenarios, strict=True)])
    if any(shared.tenants.values()):
        raise Violation("all sweeps have ended, but a machine still has tenants")
    return sum((sweep.tally for sweep in sweeps), Counter())


class SeededSweep:
    """Launches a scenario's sweep until it is done, and strikes it with the scenario's blows."""

    def __init__(
        self, scenario: Scenario, seed: int, folder: Path, shared: SharedMachines | None = None
    ) -> None:
        self._scenario = scenario
        self._shared = shared
        self._folder = folder
        self._plan = plan(scenario.study, SweepState())
        self._changes = list(scenario.changes)
        self.world = World(scenario.nodes, scenario.task, scenario.faults, seed)
        self._chance = self.world.chance
        self.tally = Counter[str]()
        self._user = SteeringUser(random.Random(f"steering of {seed}"), self.tally)
        # What the next `hetero resume` is given.
        self._typed: list[str] = []
        # Each blow comes after some line of the journal.
        points = sum(search.n_points for search in self._plan.searches)
        lines = points * (scenario.task.steps + 4) * (2 if scenario.changes else 1)
        self.blows = sorted((self._chance.randint(1, lines), kind) for kind in scenario.blows)
        self._lines = self._polls = 0
        # With those that are being cancelled.
        self._ended: set[int] = set()
        # The searches that the results have called finished, until the sweep is changed.
        self._finished: set[int] = set()

    def run(self) -> Counter[str]:
        for _ in range(_MOST_LAUNCHES):
            done = self._launch_once()
            settings = self._plan.study.settings
            self._finished = check_winners(self._folder, self._scenario.task, settings, done)
            if done:
                checks.check_history(list(read_events(self._folder)), settings.max_t)
                checks.check_cancels(list(read_events(self._folder)))
                checks.check_finishing(list(read_events(self._folder)))
                checks.check_budgets(read_state(self._folder), self._plan)
                self._user.check_end(read_state(self._folder))
            if done and not self._changes:
                return self.tally
            self._plan_again(changed=done or (bool(self._changes) and self.world.strikes(0.5)))
        raise Violation(f"the sweep hasn't ended in {_MOST_LAUNCHES} launches")

    def _launch_once(self) -> bool:
        """Runs one launch, and says whether all trials have ended."""
        self._launch = launch = self._new_launch()
        launch.recorder.observers.append(self._observe)
        launch.backend.before_poll = self._between_ticks
        try:
            self._run_launch(launch)
        except _Killed:
            self.tally["resumed after a kill"] += 1
            return False
        finally:
            launch.backend.clear()
            launch.recorder.close()
        if launch.loop.trials.all_ended:
            return True
        self.tally[f"resumed after {launch.shutdown.reason}"] += 1
        if launch.shutdown.reason == Outcome.NODES_LOST:
            self.world.nodes.update((node.id, node) for node in self._scenario.nodes)
        self._plan = replace(self._plan, study=self._plan.study.with_keys(time_budget=None))
        self._typed = ["hydra.sweeper.time_budget=null"]
        return False

    def _plan_again(self, changed: bool) -> None:
        study = self._plan.study
        state = read_state(self._folder)
        change = self._changes.pop(0) if changed else ""
        if change:
            self._finished = set()
        if change == "extend trials":
            self._user.forget_n_trials()
        try:
            self._plan = plan(study, state, change, self._typed)
            self.tally[change.partition(" ")[0] or "unchanged"] += 1
        except UsageError:
            self._plan = plan(study, state, typed=self._typed)
            self.tally[f"refused to {change}"] += 1
        self._typed = []
        for number in self._plan.rerun.void:
            self._ended.discard(number)
            self.world.forget(number)

    def _run_launch(self, launch: SimulatedLaunch) -> None:
        clear = launch.backend.clear
        left = list[int]()
        launch.backend.clear = lambda: left.extend(launch.backend.holdings)  # type: ignore[method-assign]
        try:
            launch.open(self._plan.rerun, **self._plan.launched()).run()
        finally:
            launch.backend.clear = clear  # type: ignore[method-assign]
        if left or launch.ledger.placements:
            raise Violation(f"the loop has ended, but trials {left} still hold their places")
        if launch.ledger.reserved_rooms and not launch.shutdown.reason:
            raise Violation("the loop has ended, but room is still kept for a move")
        checks.check_replay(launch, self._new_launch())
        launch.recorder.append(Finished(outcome=(launch.shutdown.reason or Outcome.DONE).value))

    def _new_launch(self) -> SimulatedLaunch:
        scenario = self._scenario
        settings = self._plan.steered.settings
        build = partial(build_search, refits=AtOnce())
        searches = [build(settings, search) for search in self._plan.searches]
        requests = scenario.requests
        jobs = SimulatedJobs(self._folder, lambda trial: requests[trial.number % len(requests)])
        options = LoopOptions(
            tuple(requests), settings, next_change=lambda: steerer.next_change(), rethink_seconds=1
        )
        launch = SimulatedLaunch(
            self.world,
            scenario.groups,
            searches,
            jobs,
            options,
            time_budget=settings.time_budget,
            shared=self._shared,
            user=scenario.user,
        )
        steerer = Steerer(self._plan.unsteered, launch.recorder, launch.shutdown, build)
        return launch

    def _between_ticks(self) -> None:
        self._polls += 1
        if self.world.time > EPOCH + _MOST_SECONDS or self._polls > _MOST_POLLS:
            phases = {n: trial.phase.name for n, trial in self._launch.loop.trials.live.items()}
            raise Violation(f"the sweep never ends: {phases}")
        if self.world.strikes(0.001):
            checks.check_replay(self._launch, self._new_launch())

    def _observe(self, event: Event) -> None:
        world = self.world
        self.tally[str(getattr(event, "why", None) or getattr(event, "status", event.kind))] += 1
        if isinstance(event, Started | Reported) and event.trial in self._ended:
            raise Violation(f"trial {event.trial} runs again after its end")
        self._user.on_event(event, self._launch)
        if isinstance(event, Steered):
            self._on_steered()
        if isinstance(event, Moving) and "makes room" in str(event.reason):
            self.tally["made room for another sweep"] += 1
        if isinstance(event, Created):
            self._on_created(event)
        if isinstance(event, Reopened):
            self._ended.discard(event.trial)
        if isinstance(event, Warned):
            checks.check_warning(event, world)
        if isinstance(event, LeftOut):
            checks.check_blame(event, self._scenario.task.broken)
        if isinstance(event, Ended):
            self._ended.add(event.trial)
            checks.check_timeout(event, world, self._plan.study.settings)
        if isinstance(event, Cancelling):
            self._ended.add(event.trial)
            phase = self._launch.loop.trials.live[event.trial].phase
            self.tally[f"cancelled while {phase.name}"] += 1
            if world.strikes(0.1):
                self._strike("kill")
        self._lines += 1
        while self.blows and self.blows[0][0] <= self._lines:
            self._strike(self.blows.pop(0)[1])

    def _on_steered(self) -> None:
        """From here on, the checks compare with the plan that a resume would make."""
        self._plan = plan(self._plan.study, self._launch.recorder.state)
        self._finished = set()
        if self.world.strikes(0.2):
            self._strike("kill")

    def _on_created(self, event: Created) -> None:
        if event.search in self._finished:
            raise Violation(f"search {event.search} was called finished, but draws a trial")
        self._scenario.task.reseeded[event.trial] = event.seed - self._plan.study.settings.seed

    def _strike(self, kind: str) -> None:
        backend = self._launch.backend
        nodes = sorted(self.world.nodes)
        self.tally[kind] += 1
        if kind == "kill":
            raise _Killed
        if kind == "interrupt":
            self._launch.shutdown.signals += [signal.SIGINT] * self._chance.choice((1, 1, 2))
            backend.wake()
        elif kind == "cancel":
            self._cancel()
        elif kind == "finish":
            self._finish()
        elif kind == "steer":
            request = self._user.request(self._launch.recorder.state)
            self._launch.shutdown.steering.append((request, self._user.on_refusal))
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
        elif kind in ("drain", "colleague") and nodes:
            self._withhold(self._chance.choice(nodes), kind)

    def _cancel(self) -> None:
        """Each phase that a trial is in is as likely as any other. Some requests come too late."""
        live = self._launch.loop.trials.live
        chance = self._chance
        numbers = range(self._launch.recorder.state.next_number + 1)
        if live and not self.world.strikes(0.1):
            phase = chance.choice(sorted({trial.phase.name for trial in live.values()}))
            number = chance.choice([n for n, trial in live.items() if trial.phase.name == phase])
        else:
            number = chance.choice(numbers)
        self._launch.shutdown.cancels.append(StopRequest(number, "somebody"))
        self._launch.backend.wake()

    def _finish(self) -> None:
        """As `_cancel`, and a pruned trial is as likely as one of any phase."""
        trials = self._launch.loop.trials
        by_phase = defaultdict(list)
        for number, trial in trials.recorded.items():
            if number in trials.live:
                by_phase[trials.live[number].phase.name].append(number)
            elif trial.status == Status.PRUNED:
                by_phase["ENDED"].append(number)
        if by_phase:
            phase = self._chance.choice(sorted(by_phase))
            self.tally[f"finished while {phase}"] += 1
            number = self._chance.choice(by_phase[phase])
            self._finished.discard(trials.recorded[number].search)
            trials.decisions.append(Finish(number, FinishReason.ASKED, ""))

    def _withhold(self, node: str, kind: str) -> None:
        backend = self._launch.backend
        world = self.world
        if kind == "colleague":
            backend.see(node, card0=CardSeen(outside=self._chance.choice((1, 3, 7)) * GIB))
        elif world.strikes(0.5):
            backend.see(node, drained=True)
        else:
            backend.see(node, card0=CardSeen(drained=True))
        world.after(self._chance.choice((5, 200)), partial(backend.see, node))
