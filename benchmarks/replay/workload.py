"""One draw of a sweep: its trials, its cluster, and the least time in which its work fits."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from benchmarks.replay.tables import GPUS, STEPS, Curve, Speeds, Tables

RUNGS = (3, 9, 27)
REDUCTION_FACTOR = 3
# The model of each machine's cards, and how many it has.
Machines = Sequence[tuple[str, int]]
SIX_CARDS: Machines = tuple((gpu, 2) for gpu in GPUS)


@dataclass(frozen=True)
class Trial:
    """One curve, run by one model at that model's speeds."""

    params: dict[str, Any]
    model: str
    speeds: Speeds
    losses: tuple[float, ...]
    # What each step's time is multiplied by, wherever it runs.
    noise: tuple[float, ...]

    def seconds(self, step: int, gpu: str, workers: int = 1, apart: bool = False) -> float:
        """Steps count from 1."""
        return self.speeds[gpu, workers, apart] * self.noise[step - 1]


@dataclass(frozen=True)
class Workload:
    """The trials of one sweep, and the cluster that it runs on."""

    trials: tuple[Trial, ...]
    machines: Machines
    # Empty for no pruning.
    rungs: tuple[int, ...]
    seed: int
    steps: int

    @property
    def cards(self) -> Counter[str]:
        return Counter(gpu for gpu, count in self.machines for _ in range(count))

    def bound(self, steps_done: Mapping[int, int]) -> float:
        """The work done over the cards' summed speed; for several models, a linear program."""
        work: dict[str, float] = defaultdict(float)
        speeds = {trial.model: trial.speeds for trial in self.trials}
        for number, steps in steps_done.items():
            work[self.trials[number].model] += sum(self.trials[number].noise[:steps])
        cards = self.cards
        rates = {(m, gpu): n / speeds[m][gpu, 1, False] for m in work for gpu, n in cards.items()}
        if len(work) == 1:
            return sum(work.values()) / sum(rates.values())
        return _least_time(work, rates)


def draw(
    tables: Tables,
    seed: int,
    n_trials: int,
    *,
    pruning: bool = False,
    models: Sequence[str] = ("Transformer",),
    noise: float = 0,
    machines: Machines = SIX_CARDS,
    steps: int = STEPS,
) -> Workload:
    """Curves are drawn without replacement while they last. `noise` is a relative deviation."""
    rng = random.Random(seed)
    curves: list[Curve] = []
    while len(curves) < n_trials:
        curves += rng.sample(tables.curves, min(n_trials - len(curves), len(tables.curves)))
    sigma = math.sqrt(math.log(1 + noise**2))
    trials = []
    for curve in curves:
        model = rng.choice(models)
        factors = [
            rng.lognormvariate(-(sigma**2) / 2, sigma) if noise else 1.0 for _ in range(steps)
        ]
        params: dict[str, Any] = dict(curve.params)
        if len(models) > 1:
            params["model"] = model
        trials.append(
            Trial(params, model, tables.speeds[model], curve.losses[:steps], tuple(factors))
        )
    return Workload(tuple(trials), tuple(machines), RUNGS if pruning else (), seed, steps)


def _least_time(work: Mapping[str, float], rates: Mapping[tuple[str, str], float]) -> float:
    """The variables are the time that each kind of card spends on each model, then the total."""
    from scipy.optimize import linprog

    gpus = sorted({gpu for _, gpu in rates})
    solved = linprog(
        [0] * len(rates) + [1],
        A_ub=[[float(gpu == on) for _, on in rates] + [-1] for gpu in gpus],
        b_ub=[0] * len(gpus),
        A_eq=[[rate * (m == model) for (m, _), rate in rates.items()] + [0] for model in work],
        b_eq=list(work.values()),
    )
    return float(solved.fun)
