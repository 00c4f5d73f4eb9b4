"""What a seed picks: the cluster, the search, the resources, the task and the faults."""

import math
import random
from dataclasses import dataclass, field, replace
from typing import Any

from hetero.config.cluster import Group, Request
from hetero.config.slurm import Slurm
from hetero.placement.capacity.free import Location
from hetero.placement.capacity.ledger import Placement
from hetero.placement.capacity.nodes import Node
from simulation.study import SimulatedStudy
from simulation.world import Faults, Task

GIB = 2**30
_TUNE = "ray.tune.schedulers."
_PRUNERS = ("asha", "median", "hyperband", "freeze_thaw")
_SAMPLERS = ["random"] * 4 + ["grid"] * 2 + [{"name": "tpe", "n_startup_trials": 4}]


@dataclass
class SeededTask(Task):
    """A task whose speed, curve and errors all follow from the seed."""

    seed: int
    steps: int
    slowness: dict[str, float]
    saves_every: int
    scores_every: int
    # The chances that a trial always raises, diverges, is short, or needs most of a card.
    oddness: float
    gives_total: bool = False
    save_seconds: float = 0.1
    reports: bool = True
    # Every trial fails there: on the card, or on all of the node.
    broken: Location | None = None
    # The chance that a point diverges on every seed but the sweep's own.
    instability: float = 0
    # The decimals of the loss. With few, trials tie.
    decimals: int = 12
    # By trial: how far its seed is from the sweep's. The sweep fills this in as they are drawn.
    reseeded: dict[int, int] = field(default_factory=dict)

    def _is(self, kind: str, trial: int) -> bool:
        return bool(self.oddness) and self._chance(kind, trial) < self.oddness

    def _chance(self, *about: object) -> float:
        return random.Random(f"{self.seed} {about}").random()

    def length(self, trial: int) -> int:
        return max(1, self.steps // 2) if self._is("short", trial) else self.steps

    def seconds(self, trial: int, step: int, placement: Placement) -> float:
        size = len(placement.slots) * placement.group.cpu
        return self.slowness[placement.group.name] * (1 + self._chance(trial, step) / 5) / size**0.7

    def metrics(self, trial: int, point: dict[str, Any], step: int) -> dict[str, Any]:
        if step % self.scores_every:
            return {}
        if step > 2 and self._is("diverges", trial):
            return {"loss": math.nan}
        loss = abs(float(point["x"]) - 0.3) + self._chance(point["x"], step) / step
        if seed := self.reseeded.get(trial):
            if self._chance("unstable", point["x"]) < self.instability:
                return {"loss": math.nan}
            loss += self._chance("luck", point["x"], seed) / 5
        return {"loss": round(loss, self.decimals)}

    def returns(self, trial: int, point: dict[str, Any], steps: int) -> tuple[float, ...] | None:
        found = self.metrics(trial, point, steps * self.scores_every)
        return None if self.reports else (found["loss"],)

    def saves(self, trial: int, step: int) -> bool:
        return bool(self.saves_every) and step % self.saves_every == 0

    def memory(self, trial: int, point: dict[str, Any]) -> int:
        return int(GIB * (0.5 + 2 * float(point["x"])))

    def error(self, trial: int, step: int, placement: Placement) -> str | None:
        if self.broken in placement.places:
            return "RuntimeError: broken"
        if 0 < placement.group.gpu < 0.6 and self._is("large", trial):
            return "OutOfMemoryError: CUDA out of memory"
        return "ValueError: a bad point" if step == 2 and self._is("bad", trial) else None


@dataclass
class Scenario:
    """All that a seeded sweep runs on and meets."""

    nodes: list[Node]
    groups: list[Group]
    # A trial's request goes by its number.
    requests: list[Request]
    study: SimulatedStudy
    task: SeededTask
    faults: Faults
    # How many times each of these strikes: kill, interrupt, suspend, join, freeze, vanish,
    # drain, colleague, cancel, finish, steer.
    blows: list[str]
    # What later launches ask for, in this order.
    changes: list[str]
    # On shared machines: its user, and the seconds until it begins.
    user: int = 0
    arrival: float = 0


def scenario_of(seed: int) -> Scenario:
    """Draws a seed's scenario. Any change to the order of the draws gives every seed another."""
    rng = random.Random(seed)
    steps = rng.choice((4, 9, 9, 12))
    scheduler = _scheduler(rng, steps)
    name = scheduler.get("name") or scheduler["_target_"]
    clones = name == "pbt" or "Population" in name
    needs_save = "yper" in name
    keys: dict[str, Any] = {
        "metric": "loss",
        "direction": rng.choice(("minimize", "minimize", "maximize")),
        "score": rng.choice(("last", "best")),
        "seed": seed % 1000,
        "sampler": "random" if clones else rng.choice(_SAMPLERS),
        "scheduler": scheduler,
        "n_jobs": rng.choice((None, None, None, 1, 3)),
        "move": rng.random() < 0.8,
        "retries": rng.choice((0, 1, 3)),
        "trial_timeout": rng.choice((None, None, 60, 400)),
        "time_budget": rng.choice((None,) * 6 + (150,)),
        "checkpoint_every": rng.choice((0, 10, 300)),
        "keep_checkpoints": rng.choice((0, 0, 2)),
    }
    if not clones:
        keys |= rng.choice([{}] * 4 + [{"repeats": 2}, {"repeats": 2, "repeat_top": 2}])
    nodes, groups = _cluster(rng)
    every = 1 if clones or needs_save else rng.choice((0, 1, 1, 1, 3))
    task = SeededTask(
        seed,
        steps + rng.choice((0, 0, 0, 2)),
        {group.name: rng.choice((1, 1.2, 3, 8)) for group in groups},
        saves_every=every,
        scores_every=rng.choice((1, 1, 1, 2)),
        oddness=rng.choice((0, 0, 0.1)),
        gives_total=rng.random() < 0.5,
    )
    if scheduler.get("name") in _PRUNERS and seed % 7 < 2:
        scheduler["budget_key"] = "epochs"
        task.scores_every = 1
        if seed % 7:
            keys["metric"] = None
            keys["score"] = "last"
            task.reports = False
    chances = {name: rng.choice((0, 0, 0.02)) for name in ("crash", "slow_save", "failing_save")}
    if keys["trial_timeout"]:
        chances |= {name: rng.choice((0, 0.02)) for name in ("hung_step", "hung_save")}
    chances["damage"] = 0.1 if seed % 5 == 0 else 0
    chances["ignored_checkpoint"] = {3: 0.3, 8: 1}.get(seed % 11, 0)
    chances["forbidden_restart"] = {2: 0.05, 7: 1}.get(seed % 13, 0)
    chances["bad_restore"] = 0.3 if seed % 13 == 5 else 0
    faults = Faults(**chances, denial=rng.choice((0, 0.1)), other_card=0.3, latency=0.2)
    kinds = ("kill", "kill", "interrupt", "suspend", "join", "freeze", "vanish")
    x = "range(0.05,1,0.05)" if keys["sampler"] == "grid" else "interval(0.01,1)"
    requests = rng.sample(_REQUESTS, rng.choice((1, 1, 2)))
    sizes = [rng.randint(2, 14)] if rng.random() < 0.85 else [rng.randint(2, 6) for _ in range(2)]
    if len(sizes) > 1 or seed % 4 == 1:
        keys |= {"for_each": ["model"], "n_trials": min(6, max(sizes))}
    else:
        keys["n_trials"] = sizes[0]
    blows = [rng.choice(kinds) for _ in range(rng.choice((0, 1, 2, 4)))]
    changes = rng.sample(_CHANGES, rng.choice((1, 2, 3))) if seed % 3 == 1 else []
    if seed % 6 == 2:
        broken = Location(nodes[-1].id, rng.choice((None, *nodes[-1].cards[:2])))
        if len(nodes) > 1:
            task.broken = broken
    if seed % 8 == 3:
        requests[0] = replace(requests[0], gpu_memory=None, auto_memory=True)
    if seed % 5 == 2:
        blows += rng.choices(("drain", "colleague"), k=2)
    if seed % 9 == 4:
        groups = [_as_jobs(group, rng) if group.gpu else group for group in groups]
        task.broken = None
        faults = replace(faults, preemption=rng.choice((0, 0.3)))
        if seed % 2:
            faults = replace(faults, slow_boot=0.1, unanswered=0.2, submit_limit=3)
    if seed % 4 > 1:
        blows += ["cancel"] * rng.choice((1, 1, 2, 4))
    if seed % 13 < 2 and every and not (clones or needs_save):
        # Such a task is often halted in a report that can't save, and goes on to one that can.
        task.saves_every = 2
        blows += ["interrupt", "interrupt"]
    if seed % 10 == 7 and not clones:
        keys |= {"repeats": 2, "repeat_top": 1}
    if seed % 2:
        task.instability = 1 if seed % 50 == 7 else 0.5
    if seed % 12 == 6:
        task.decimals = 1
    if seed % 7 in (1, 3, 5):
        blows += ["finish"] * (1 + seed % 3)
    if seed % 19 < 5:
        blows += ["steer"] * (1 + seed % 4)
    return Scenario(nodes, groups, requests, SimulatedStudy(keys, x), task, faults, blows, changes)


def sweeps_of(seed: int) -> list[Scenario]:
    """The seed's scenario, and for some seeds those of other sweeps on the same machines."""
    own = scenario_of(seed)
    if seed % 17 != 6:
        return [own]
    rng = random.Random(f"neighbours of {seed}")
    nodes = [replace(node, shared=True) for node in own.nodes]
    return [replace(own, nodes=nodes), *(_neighbour(rng, nodes) for _ in range(rng.randint(1, 2)))]


def _neighbour(rng: random.Random, nodes: list[Node]) -> Scenario:
    """Another seed's sweep, with groups for these nodes. It is killed or frozen at least once."""
    other = scenario_of(rng.randrange(1 << 30))
    groups = [
        Group(str(n.model), rng.choice((1, 1, 3)), rng.choice((1, 1, 0.5, 1 / 3)), n.model)
        for n in nodes
    ]
    groups += [Group("cpu", cpu=rng.choice((1, 3)))] * (rng.random() < 0.3)
    # Some trials outlast the others' patience, and have to make room.
    slowness = {group.name: rng.choice((1.0, 3.0, 30.0)) for group in groups}
    return replace(
        other,
        nodes=nodes,
        groups=groups,
        study=other.study.with_keys(cluster={"busy_cards": rng.choice(("last", "last", "avoid"))}),
        task=replace(other.task, slowness=slowness, broken=None),
        blows=[*other.blows, rng.choice(("kill", "kill", "suspend"))],
        changes=[],
        user=rng.choice((0, 1, 2)),
        arrival=rng.choice((0, 5, 40)),
    )


_CHANGES = ["extend models", "extend repeats", "extend trials"]
_CHANGES += ["rerun model=a", "rerun model=a,b", "rerun trial=0"]
_REQUESTS = [
    Request(),
    Request(max_workers=4),
    Request(max_cpu=3),
    Request(workers=2),
    Request(workers=2, max_workers=4),
    Request(gpu_memory=2 * GIB),
]


def _scheduler(rng: random.Random, steps: int) -> dict[str, Any]:
    pbt = {
        "perturbation_interval": rng.choice((1, 2, 3)),
        "quantile_fraction": rng.choice((0.25, 0.5)),
    }
    mutations = {"hyperparam_mutations": {"x": [0.1, 0.3, 0.6]}}
    choices: list[dict[str, Any]] = [
        {"name": "fifo"},
        {"name": "asha", "max_t": steps},
        {"name": "asha", "max_t": steps, "grace_period": 2, "reduction_factor": 2},
        {"name": "median", "max_t": steps, "min_samples_required": 2},
        {"name": "hyperband", "max_t": steps},
        {"name": "hyperband", "max_t": steps, "reduction_factor": 2},
        {"name": "pbt", "max_t": steps, **pbt},
        {"name": "pbt", "max_t": steps, **pbt},
        {"name": "freeze_thaw", "max_t": steps},
        {"name": "freeze_thaw", "max_t": steps, "grace_period": 2, "max_paused": 3},
        {"_target_": _TUNE + "HyperBandForBOHB", "max_t": steps},
        {"_target_": _TUNE + "PopulationBasedTraining", **pbt, **mutations, "synch": True},
    ]
    return rng.choice(choices)


def _cluster(rng: random.Random) -> tuple[list[Node], list[Group]]:
    """The first node can hold every request."""
    models = rng.sample("ABC", rng.randint(1, 3))
    nodes = [
        machine(f"m{i}", model, rng.randint(1 if i else 2, 3)) for i, model in enumerate(models)
    ]
    groups = [Group(m, gpu=rng.choice((1, 1, 0.5, 1 / 3)), accelerator_type=m) for m in models]
    cpu = Group("cpu", slots=rng.choice((2, 3)))
    if rng.random() < 0.3:
        groups.append(cpu)
    rng.shuffle(groups)
    return nodes, groups


def _as_jobs(group: Group, rng: random.Random) -> Group:
    slurm = Slurm(
        cpus=8, time=rng.choice((60, 120, 600)), jobs=rng.randint(2, 3), cards=rng.randint(1, 2)
    )
    return replace(
        group, slurm=slurm, card_memory=machine("", str(group.accelerator_type), 0).card_memory
    )


def machine(name: str, model: str, cards: int) -> Node:
    size = {"A": 4, "B": 8, "C": 12}[model] * GIB
    return Node(name, name, name, 8, tuple(map(str, range(cards))), model, True, card_memory=size)
