"""Speeds and learning curves: read from the public tables, or generated."""

import csv
import math
import os
import random
from dataclasses import dataclass
from pathlib import Path

GPUS = ("V100", "P100", "K80")
STEPS = 81
UPDATES_A_STEP = 2000
# Each at one global batch, which its workers divide among themselves.
BATCHES = {"Transformer": 128, "ResNet-18": 128, "ResNet-50": 64, "LM": 80}
_FILES = ("gavel_throughput.csv", "nmt_configs.csv", "nmt_ja_en_curves.csv")

# Seconds a step, by GPU, workers, and whether those are on several machines.
Speeds = dict[tuple[str, int, bool], float]


@dataclass(frozen=True)
class Curve:
    """A run's hyperparameters, and its loss after each step."""

    params: dict[str, float]
    losses: tuple[float, ...]


@dataclass(frozen=True)
class Tables:
    source: str
    speeds: dict[str, Speeds]
    curves: tuple[Curve, ...]


def data_folder() -> Path | None:
    given = os.environ.get("HETERO_REPLAY_DATA")
    return Path(given).expanduser() if given else None


def load_tables(folder: Path | None) -> Tables:
    if folder is None:
        return _generated()
    if missing := [name for name in _FILES if not (folder / name).is_file()]:
        raise SystemExit(
            f"{folder} lacks {', '.join(missing)}. Give the folder with the replay's tables, "
            "or no --data and no HETERO_REPLAY_DATA for a generated workload."
        )
    return Tables(f"the tables in {folder}", _read_speeds(folder), _read_curves(folder))


def _rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def _read_speeds(folder: Path) -> dict[str, Speeds]:
    summed = {
        (
            row["model"],
            int(row["batch_per_worker"] or 0),
            row["gpu"].upper(),
            int(row["workers"]),
            row["placement"] == "spread",
        ): float(row["steps_per_s"])
        for row in _rows(folder / "gavel_throughput.csv")
    }
    speeds: dict[str, Speeds] = {model: {} for model in BATCHES}
    for (model, batch, gpu, workers, apart), rate in summed.items():
        if batch * workers == BATCHES.get(model) and rate:
            # Some rows scale better than linearly, which would let growth beat the bound.
            alone = summed[model, batch, gpu, 1, False]
            whole = summed[model, batch * workers, gpu, 1, False]
            updates = min(rate / workers, alone, whole * workers)
            speeds[model][gpu, workers, apart] = UPDATES_A_STEP / updates
    return speeds


def _read_curves(folder: Path) -> tuple[Curve, ...]:
    losses: dict[str, list[float]] = {}
    for row in _rows(folder / "nmt_ja_en_curves.csv"):
        losses.setdefault(row["config"], []).append(float(row["val_perplexity"]))
    keys = ("bpe_symbols", "layers", "embed", "feed_forward", "heads", "learning_rate")
    return tuple(
        Curve({key: float(row[key]) for key in keys}, tuple(losses[row["config"]][:STEPS]))
        for row in _rows(folder / "nmt_configs.csv")
        if row["corpus"] == "ja-en" and len(losses.get(row["config"], ())) >= STEPS
    )


def _generated() -> Tables:
    """Made-up numbers of about the same proportions."""
    speeds = {
        model: {
            (gpu, workers, apart): seconds * slowness / (workers**scaling) * (1.6 if apart else 1)
            for gpu, slowness in zip(GPUS, slower, strict=True)
            for workers in (1, 2, 4)
            for apart in {False, workers > 1}
        }
        for model, seconds, slower, scaling in (
            ("Transformer", 400, (1, 2, 5), 0.55),
            ("ResNet-18", 100, (1, 1.3, 6), 0.5),
            ("ResNet-50", 500, (1, 1.7, 7), 0.8),
            ("LM", 50, (1, 1.5, 3), 0.1),
        )
    }
    rng = random.Random(0)
    curves = []
    for _ in range(120):
        rate = 10 ** rng.uniform(-4, -2)
        layers = rng.choice((2, 4, 6))
        floor = 10 + 3 * (math.log10(rate) + 3) ** 2 + 6 / layers + rng.gauss(0, 0.5)
        height = rng.uniform(40, 70)
        losses = (floor + height / step + rng.gauss(0, 0.1) for step in range(1, STEPS + 1))
        curves.append(Curve({"learning_rate": rate, "layers": layers}, tuple(losses)))
    return Tables("a generated workload", speeds, tuple(curves))
