"""Synthetic sweep folders, with the events that the driver writes and a clock of their own."""

import heapq
import json
import math
import random

from hetero.record.journal import JOURNAL, _encode
from hetero.record.manifest import write_manifest

EPOCH = 1_800_000_000.0


def node(name, cards=(), model=None, declared=False):
    return {"name": name, "cpu": 16, "cards": list(cards), "model": model, "declared": declared}


def group(name, slots, share):
    return {"name": name, "slots": slots, "share": share, "remark": None}


def on(node, *cards):
    """A worker, as `started` lists it."""
    return {"node": node, "cards": list(cards)}


LAB = {
    "nodes": [node("ada/RTX-4090", "01", "RTX-4090"), node("bob/GTX-1080", "01", "GTX-1080")],
    "groups": [
        group("fast", 2, "1 GPU, 4 cores"),
        group("slow", 4, "0.5 GPU, 2 cores"),
        group("cpu", 2, "2 cores"),
    ],
}
LAPTOP = {"nodes": [node("laptop")], "groups": [group("cpu", 4, "1 core")]}


class Journal:
    """Each event is on disk at once. `now` is in seconds, and a test may set it."""

    def __init__(self, folder, **manifest):
        self.folder, self.now, self.trials, self.steps = folder, 0.0, 0, {}
        folder.mkdir(parents=True, exist_ok=True)
        command = {"script": "train.py", "module": None, "argv": ["train.py", "-m"], "cwd": "/lab"}
        write_manifest(folder, {"command": command, "identity": {}, "code": [], **manifest})

    def note(self, event, **fields):
        line = json.dumps(_encode({"event": event, "time": EPOCH + self.now, **fields}))
        with (self.folder / JOURNAL).open("a") as file:
            file.write(line + "\n")

    def launch(self, keys=(), metrics=("loss",), cluster=LAPTOP, **fields):
        defaults = {
            "n_trials": 10,
            "sampler": "grid",
            "scheduler": "fifo",
            "directions": ["minimize"],
            "score": "last",
            "rerun": ["python", "train.py"],
        }
        self.note("launched", keys=keys, metrics=metrics, **{**defaults, **fields})
        self.note("cluster", **{"declared": False, "emulated": False, **cluster})
        return self

    def create(self, params=None, seed=0, **fields):
        number, params = self.trials, params or {}
        self.trials += 1
        overrides = [f"{key}={value}" for key, value in params.items()]
        described = {"point": params, "params": params, "overrides": overrides}
        self.note("created", trial=number, folder=str(number), seed=seed, **described, **fields)
        return number

    def start(self, trial, group="cpu", workers=None, step=0, cpu=1, gpu=0, declared=False):
        self.steps[trial] = step
        place = {"group": group, "workers": workers or [on("laptop")], "cpu": cpu, "gpu": gpu}
        self.note("started", trial=trial, step=step, declared=declared, **place)

    def report(self, trial, metrics, seconds=1.0):
        self.now += seconds
        self.steps[trial] += 1
        self.note("reported", trial=trial, step=self.steps[trial], metrics=metrics, can_save=True)

    def stop(self, trial, why, error=None):
        self.note("stopped", trial=trial, why=why, error=error)

    def end(self, trial, *values, status="completed", error=None, **fields):
        self.note("ended", trial=trial, status=status, values=values, error=error, **fields)

    def run(self, params, *values, status="completed", error=None, metrics=None, **created):
        """A whole trial of one step."""
        trial = self.create(params, **created)
        self.start(trial)
        self.report(trial, metrics if metrics is not None else {"loss": (*values, None)[0]})
        self.end(trial, *values, status=status, error=error)
        return trial

    def finish(self, outcome="done"):
        self.note("finished", outcome=outcome)
        return self.folder


# Each slot of LAB: its group, its worker, its cores and share, and its seconds a step.
_SLOTS = [
    *(("fast", on("ada/RTX-4090", card), 4, 1, 2.0) for card in "01"),
    *(("slow", on("bob/GTX-1080", card), 2, 0.5, 7.0) for card in "0011"),
    *[("cpu", on("bob/GTX-1080"), 2, 0, 15.0)] * 2,
]


def search(folder, n_trials, max_t=18, repeat_top=None):
    """A pruned random search on LAB, in which trials fail, diverge, and move to a free fast card."""
    git = {"commit": "3f2a9c1" + "0" * 33, "branch": "main", "dirty": True, "patch": "git.patch"}
    hardware = [
        {"node": name, "cpu_model": "Ryzen 9", "cores": 16, "memory": 64 << 30, "cards": [card] * 2}
        for name, card in (("ada", "RTX-4090"), ("bob", "GTX-1080"))
    ]
    journal = Journal(folder, git=git, hardware=hardware, packages={"torch": "2.13.0"})
    journal.launch(
        ["model", "optimizer.lr", "dropout"],
        ["val_loss"],
        LAB,
        n_trials=n_trials,
        sampler="random",
        scheduler="asha",
        max_t=max_t,
        repeats=3 if repeat_top else 1,
        repeat_top=repeat_top,
    )
    rng = random.Random(2)
    points = [
        {
            "model": rng.choice(["mlp", "cnn", "resnet"]),
            "optimizer.lr": 10 ** rng.uniform(-4, -1),
            "dropout": rng.uniform(0, 0.5),
        }
        for _ in range(n_trials)
    ]
    values = _simulate(journal, [(point, {}) for point in points], max_t, rng)
    best = sorted(values, key=values.get)[: repeat_top or 0]
    repeats = [(points[n], {"repeat_of": n, "seed": seed}) for n in best for seed in (1, 2, 3)]
    _simulate(journal, repeats, max_t, rng)
    speeds = [
        {"group": name, "workers": 1, "cpu": cpu, "seconds_per_step": pace, "samples": 40}
        for name, _, cpu, _, pace in _SLOTS[1::3]
    ]
    journal.note("measured", speeds=[*speeds, {"restart_seconds": 0.4}])
    return journal.finish()


def _simulate(journal, waiting, max_t, rng):
    free, due, values, rungs = list(range(len(_SLOTS))), [], {}, {2: [], 6: []}

    def start(trial, point, prunable, step):
        slot = free.pop(free.index(min(free)))
        name, worker, cpu, gpu, pace = _SLOTS[slot]
        journal.start(trial, name, [worker], step, cpu, gpu)
        heapq.heappush(
            due, (journal.now + pace * rng.uniform(1, 1.5), trial, slot, point, prunable)
        )

    while waiting or due:
        while waiting and free:
            point, fields = waiting.pop(0)
            start(journal.create(point, **fields), point, not fields, 0)
        journal.now, trial, slot, point, prunable = heapq.heappop(due)
        step, rate = journal.steps[trial] + 1, point["optimizer.lr"]
        floor = 0.05 * (1 + len(point["model"]) % 2 + (point["model"] == "mlp"))
        floor += 0.08 * (math.log10(rate) + 2.4) ** 2 + (point["dropout"] - 0.2) ** 2 / 2
        loss = (floor + 2 * math.exp(-step * (rate * 20) ** 0.3 / 1.2)) * rng.uniform(0.95, 1.05)
        loss = math.nan if rate > 0.07 and step == 2 else loss
        journal.report(trial, {"val_loss": loss, "val_accuracy": math.exp(-loss / 2)}, seconds=0)
        rung = rungs.get(step, []) if prunable else []
        rung += [loss] * math.isfinite(loss)
        if math.isnan(loss):
            journal.end(trial, loss, status="diverged")
        elif prunable and trial % 41 == 4:
            journal.end(trial, status="failed", error="RuntimeError: CUDA error: launch failure")
        elif len(rung) > 2 and loss > sorted(rung)[len(rung) // 2]:
            journal.end(trial, loss, status="pruned")
        elif step == max_t:
            values[trial] = loss
            journal.end(trial, loss)
        elif slot > 1 and min(free, default=2) < 2:
            journal.note("moving", trial=trial, group="fast", workers=1, cpu=4, reason="it is free")
            journal.stop(trial, "moved")
            start(trial, point, prunable, step)
        else:
            heapq.heappush(due, (journal.now + _SLOTS[slot][4], trial, slot, point, prunable))
            continue
        free.append(slot)
    return values


def eventful(folder):
    """Emulated, with two objectives, DDP, growth, a lost node, and a resume on the next day."""
    machines = [node("one/A", "01", "A", True), node("two/A", "01", "A", True)]
    groups = [group("A", 4, "1 GPU, 2 cores"), group("cpu", 3, "1 core")]
    cluster = {"nodes": machines, "groups": groups, "declared": True, "emulated": True}
    plan = (["size"], ["loss", "speed"], cluster)
    journal = Journal(folder).launch(*plan, n_trials=4, directions=["minimize", "maximize"])
    ddp, small, wide, slow = (journal.create({"size": size}) for size in (64, 8, 16, 32))
    cards = [on(machine["name"], card) for machine in machines for card in "01"]

    def steps(number, *trials):
        for trial in trials * number:
            step = journal.steps[trial] + 1
            loss, speed = {ddp: (1, 1), small: (3, 9), wide: (2, 5), slow: (4, 2)}[trial]
            journal.report(trial, {"loss": loss / step, "speed": speed})

    journal.start(ddp, "A", cards[:2], cpu=2, gpu=1, declared=True)
    journal.start(small, "A", cards[2:3], cpu=2, gpu=1, declared=True)
    journal.start(wide, workers=[on("one/A")])
    steps(2, ddp, small, wide)
    journal.stop(small, "out_of_memory", "CUDA out of memory")
    journal.note("moving", trial=ddp, group="A", workers=4, cpu=2, reason="two cards are idle")
    journal.stop(ddp, "moved")
    journal.start(ddp, "A", cards, step=2, cpu=2, gpu=1, declared=True)
    journal.stop(wide, "moved")
    journal.start(wide, workers=[on("one/A")], step=2, cpu=2)
    steps(2, ddp, wide)
    journal.end(ddp, 0.25, 1)
    journal.end(wide, 0.5, 5)
    journal.finish("interrupted")
    journal.now += 86_400
    journal.launch(*plan, n_trials=4, directions=["minimize", "maximize"])
    journal.start(small, "A", cards[:1], step=2, cpu=2, gpu=1, declared=True)
    journal.start(slow, "A", cards[3:], cpu=2, gpu=1, declared=True)
    steps(2, small, slow)
    journal.end(small, 0.75, 9)
    journal.note("node_lost", node="two/A")
    journal.stop(slow, "lost", "the node two/A was lost")
    journal.start(slow, "A", cards[:1], cpu=2, gpu=1, declared=True)
    steps(4, slow)
    journal.note("node_joined", node="three", hardware={"cpu_model": "EPYC", "cores": 64})
    journal.note("cluster", **cluster)
    journal.now += 2
    journal.end(slow, 1.0, 2)
    return journal.finish()


def long_names(folder, n_trials):
    """With long keys, and paths that differ at their ends alone."""
    keys = ["data.train_split.manifest_path", "model.encoder.attention.dropout_probability"]
    keys += ["trainer.optimizer.parameter_groups.backbone.learning_rate", "optimizer.beta2"]
    metric = "validation/imagenet_subset/top1_accuracy_with_averaged_weights"
    asked = {f"override {keys[2]}": "log interval(1e-05,0.01)"}
    journal = Journal(folder, identity=asked)
    journal.launch(keys, [metric], n_trials=n_trials, sampler="random", directions=["maximize"])
    rng = random.Random(0)
    for _ in range(n_trials):
        part, dropout, power = rng.randrange(4), rng.uniform(0, 0.5), rng.uniform(-5, -2)
        path = f"/datasets/imagenet/preprocessed/2024-release/train/manifest-part-{part}.json"
        values = [path, dropout, 10**power, rng.choice([0.9999, 0.99995, 1.0])]
        trial = journal.create(dict(zip(keys, values, strict=True)))
        journal.start(trial)
        for step in range(1, 6):
            accuracy = (0.9 + power / 10 + part / 50 + rng.gauss(0, 0.01)) * (1 - 0.5**step)
            journal.report(trial, {metric: accuracy, "train/loss": 1 - accuracy})
        journal.end(trial, accuracy)
    return journal.finish()


def troubled(folder):
    """It maximises. Trial 0 has two workers, 1 diverges, 2 wins on a retry, and 3 loses its node.

    Trial 4 fails also when it is retried.
    """
    journal = Journal(folder).launch(["lr"], ["accuracy"], LAB, n_trials=5, directions=["maximize"])
    ada, bob = ([on(machine["name"], card) for card in "01"] for machine in LAB["nodes"])
    wide, wild, retried, lost, broken = (journal.create({"lr": lr}) for lr in (1, 9, 2, 3, 4))

    def steps(trial, *accuracies):
        for accuracy in accuracies:
            journal.report(trial, {"accuracy": accuracy})

    journal.start(wide, "fast", ada, cpu=4, gpu=1)
    journal.start(wild, "slow", bob[:1], cpu=2, gpu=0.5)
    journal.start(lost, "slow", bob[1:], cpu=2, gpu=0.5)
    steps(wide, 0.5, 0.6, 0.7)
    journal.end(wide, 0.7)
    journal.start(retried, "fast", ada[:1], cpu=4, gpu=1)
    steps(wild, 0.6, math.inf)
    journal.end(wild, math.inf, status="diverged")
    steps(retried, 0.4, 0.55)
    journal.stop(retried, "retry", "OSError: no data")
    journal.start(retried, "fast", ada[:1], step=1, cpu=4, gpu=1)
    steps(lost, 0.3)
    journal.note("node_lost", node="bob/GTX-1080")
    journal.stop(lost, "lost", "the node bob/GTX-1080 was lost")
    journal.start(lost, "fast", ada[1:], cpu=4, gpu=1)
    steps(retried, 0.8, 0.9)
    journal.end(retried, 0.9)
    journal.start(broken, "fast", ada[:1], cpu=4, gpu=1)
    steps(lost, 0.35, 0.5, 0.6)
    journal.end(lost, 0.6)
    journal.stop(broken, "retry", "KeyError: 'x'")
    journal.start(broken, "fast", ada[:1], cpu=4, gpu=1)
    steps(broken, 0.99)
    journal.end(broken, status="failed", error="KeyError: 'x'")
    return journal.finish()


def population(folder):
    """Under population-based training, trial 1 goes on from step 2 of trial 0, and wins."""
    journal = Journal(folder).launch(["lr"], n_trials=3, scheduler="pbt", max_t=4)
    for lr in (0.1, 0.9, 0.3):
        journal.start(journal.create({"lr": lr}))
    for losses in ((4.0, 8.0, 6.0), (3.0, 7.0, 5.0)):
        for trial, loss in enumerate(losses):
            journal.report(trial, {"loss": loss})
    new = {"point": {"lr": 0.12}, "params": {"lr": 0.12}, "overrides": ["lr=0.12"]}
    journal.note("cloned", trial=1, donor=0, step=2, **new)
    journal.stop(1, "cloned")
    journal.start(1, step=2)
    for trial, losses in enumerate(((2.5, 2.0), (1.5, 1.0), (4.5, 4.0))):
        for loss in losses:
            journal.report(trial, {"loss": loss})
        journal.end(trial, loss)
    return journal.finish()


def trade_off(folder):
    """Two objectives and two seeds. Sizes 1, 2 and 4 are the front; 2 beats 3, and 5 lacks a seed."""
    objectives = {"metrics": ["loss", "speed"], "directions": ["minimize", "maximize"]}
    journal = Journal(folder).launch(["size"], repeats=2, **objectives)
    for size, loss, speed in ((1, 4, 9), (2, 2, 6), (3, 3, 5), (4, 1, 2), (5, 0.5, 20)):
        first = journal.trials
        for luck in (-0.25, 0.25):
            metrics = {"loss": math.nan if size == 5 and luck > 0 else loss + luck, "speed": speed}
            status = "diverged" if math.isnan(metrics["loss"]) else "completed"
            values = metrics.values()
            journal.run({"size": size}, *values, status=status, metrics=metrics, repeat_of=first)
    return journal.finish()
