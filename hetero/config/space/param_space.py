"""The search space as a Tune `param_space`."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ray import tune
from ray.train.v2.api.config import ScalingConfig
from ray.tune.search.sample import Categorical, Domain, Integer, LogUniform

from hetero.config.space.dimensions import Dimension, Interval, Point, Space

SCALING = "scaling_config"


class Steps(Integer):
    """A range. Tune draws any whole number between its ends, which is then rounded to a step."""

    def __init__(self, values: range) -> None:
        low, high = sorted((values[0], values[-1]))
        super().__init__(low, high + abs(values.step))
        self.categories = values


class Ordered(Categorical):
    """Listed values whose neighbours are alike."""


class ParamSpace:
    """The one description that every sampler and scheduler draws from."""

    def __init__(
        self, grammar: Space, scaling_for: Callable[[Point], Any] = lambda _: None
    ) -> None:
        # It has the conditions, which Tune can't express, and spells a point as overrides.
        self.grammar = grammar
        self.domains = {dimension.label: domain(dimension) for dimension in grammar.dimensions}
        # A function, because Tune deep-copies the space, and with it a bound method's object.
        self._scaling = tune.sample_from(lambda config: scaling_for(self.point(config)))

    def for_tune(self) -> dict[str, Any]:
        return {**self.domains, SCALING: self._scaling}

    def scaling_of(self, point: Point) -> ScalingConfig:
        """What the `scaling_config` entry gives for the point."""
        scaling: ScalingConfig = self._scaling.sample(config=self.config(point))
        return scaling

    def draw(self, choose: Callable[[str, Any], Any]) -> Point:
        """A point, asking `choose` with the name and the domain of each active entry."""
        return self.grammar.build(lambda entry: choose(entry.label, self.domains[entry.label]))

    def point(self, config: Mapping[str, Any]) -> Point:
        """A config of Tune's as a point."""
        return self.grammar.build(lambda entry: config[entry.label])

    def config(self, point: Point, complete: bool = False) -> dict[str, Any]:
        """A point as a config of Tune's. `complete` gives inactive entries their first value."""
        return {
            entry.label: point[entry.name] if entry.active(point) else entry.examples(2)[0]
            for entry in self.grammar.dimensions
            if complete or entry.active(point)
        }

    def grid(self) -> Iterator[Point]:
        domains: dict[str, Any] = self.domains
        return self.grammar.grid(lambda entry: domains[entry.label].categories)


def domain(dimension: Dimension) -> Domain:
    values = dimension.values
    if isinstance(values, range):
        return Steps(values).uniform()
    if not isinstance(values, Interval):
        kind = Ordered if dimension.ordered else Categorical
        return kind(list(values)).uniform()
    if values.integer:
        whole = tune.lograndint if values.log else tune.randint
        return whole(int(values.low), int(values.high) + 1)
    real = tune.loguniform if values.log else tune.uniform
    return real(values.low, values.high)


def is_log(found: Domain) -> bool:
    return isinstance(found.get_sampler(), LogUniform)
