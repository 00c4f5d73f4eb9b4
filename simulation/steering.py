"""A user who steers a simulated sweep, and checks that it does as it was told."""

import random
import re
from collections import Counter
from dataclasses import dataclass, field

from hetero.engine.trial import Phase
from hetero.record.events import AttemptStopped, Created, Event, Started, Steered
from hetero.record.requests import SteerRequest
from hetero.record.state import SweepState
from hetero.record.statuses import Status, StopReason
from simulation.launch import SimulatedLaunch
from simulation.world import Violation

# Each condition with what it means, for x and the model.
_CONDITIONS = {
    "x < 0.52": lambda x, model: x < 0.52,
    "0.32 < x < 0.42": lambda x, model: 0.32 < x < 0.42,
    "model == 'a'": lambda x, model: model == "a",
    "model == 'b' or x > 0.72": lambda x, model: model == "b" or x > 0.72,
}
_BAD = ("n_trials=0", "where=x > 2", "where=y < 1", "enqueue=[{x:7}]", "repeats=3")
_KEY = "hydra.sweeper."


@dataclass
class SteeringUser:
    """Makes random requests. What must follow from them is worked out here, and not by hetero."""

    chance: random.Random
    tally: Counter[str]
    _conditions: list[str] = field(default_factory=list)
    _enqueued: list[float] = field(default_factory=list)
    # The last `n_trials`, unless a condition or a later launch has come to bear on it.
    _points: int | None = None
    _n_jobs: int | None = None
    # The trials that had a place when the sweep was last steered, or are between two places.
    _placed: set[int] = field(default_factory=set)

    def request(self, state: SweepState) -> SteerRequest:
        chance = self.chance
        lines = [
            f"n_trials={chance.randint(1, 12)}",
            f"n_jobs={chance.choice((1, 1, 2, 4, 'null'))}",
            f"time_budget={chance.choice((100, 400, 'null'))}",
            f"where={chance.choice([*_CONDITIONS, '[]'])}",
            f"enqueue=[{{x:{chance.choice((0.05, 0.4, 0.9))}}}]",
        ]
        overrides = chance.sample(lines, chance.choice((1, 1, 2, 3)))
        if chance.random() < 0.15:
            overrides.append(chance.choice(_BAD))
        pruned = [str(t.number) for t in state.trials.values() if t.status == Status.PRUNED]
        finish = chance.sample(pruned, min(len(pruned), chance.choice((0, 1, 2))))
        return SteerRequest([_KEY + line for line in overrides], finish, by="somebody")

    def on_refusal(self, why: str) -> None:
        self.tally["refused to steer"] += 1
        if why.startswith("The change can't be made"):
            raise Violation(why)

    def on_event(self, event: Event, launch: SimulatedLaunch) -> None:
        if isinstance(event, Steered):
            self._on_steered(event)
            live = launch.loop.trials.live.values()
            if any(trial.state.attempts for trial in live if trial.number in event.withdrawn):
                raise Violation(f"trials {event.withdrawn} are withdrawn, but one has run")
            self.tally["withdrawn by steering"] += len(event.withdrawn)
            self._placed = {trial.number for trial in live if trial.phase is Phase.RESERVING}
            self._placed.update(launch.ledger.reserved_rooms)
        elif isinstance(event, Created) and event.repeat_of in (None, event.trial):
            if not self._allows(event.params["x"], event.params["model"]):
                raise Violation(f"trial {event.trial} is drawn against {self._conditions}")
        elif isinstance(event, AttemptStopped) and event.why == StopReason.MOVED:
            self._placed.add(event.trial)
        elif isinstance(event, Started):
            self._check_start(event.trial, launch.recorder.state)

    def forget_n_trials(self) -> None:
        """A launch has been given another."""
        self._points = None

    def check_end(self, state: SweepState) -> None:
        for index, search in enumerate(state.searches):
            own = (t for t in state.trials.values() if t.search == index)
            drawn = [(t.drawn or t).params for t in own if t.repeat_of in (None, t.number)]
            if self._points and not self._conditions and len(drawn) < self._points:
                raise Violation(f"search {index} has {len(drawn)} points, not {self._points}")
            models = [search["for"]["model"]] if search["for"] else ["a", "b"]
            for x in self._enqueued:
                is_due = any(self._allows(x, model) for model in models)
                if is_due and not any(params["x"] == x for params in drawn):
                    raise Violation(f"x={x} was enqueued, but search {index} hasn't run it")

    def _on_steered(self, event: Steered) -> None:
        for line in event.overrides:
            if line.removeprefix(_KEY) in _BAD:
                raise Violation(f"{line} is taken, but can't be")
            name, _, text = line.removeprefix(_KEY).partition("=")
            self.tally[f"steered {name}"] += 1
            if name == "n_trials":
                self._points = int(text)
            elif name == "n_jobs":
                self._n_jobs = None if text == "null" else int(text)
            elif name == "where":
                self._conditions = [] if text == "[]" else [*self._conditions, text]
            elif name == "enqueue":
                self._enqueued += map(float, re.findall(r"[\d.]+", text))

    def _allows(self, x: float, model: str) -> bool:
        return all(_CONDITIONS[text](x, model) for text in self._conditions)

    def _check_start(self, number: int, state: SweepState) -> None:
        """One that had its place before `n_jobs` fell may still start."""
        running = sum(trial.running_since is not None for trial in state.trials.values())
        if self._n_jobs and running > self._n_jobs and number not in self._placed:
            raise Violation(f"trial {number} starts as one of {running}, over n_jobs")
        self._placed.discard(number)
