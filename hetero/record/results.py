"""results.csv and optimization_results.yaml, both derived from the journal."""

import csv
import io
import json
from pathlib import Path
from typing import Any

import yaml

from hetero.record.files import write_whole
from hetero.record.state import SweepState, TrialState

COLUMNS = ("trial", "status", "value", "steps", "group", "workers", "seconds", "seed", "error")


def write_results(folder: Path, state: SweepState) -> None:
    text = io.StringIO()
    writer = csv.writer(text)
    for row in table(state):
        writer.writerow(map(_cell, row))
    write_whole(folder / "results.csv", text.getvalue())
    best = yaml.safe_dump(_best(state), sort_keys=False, allow_unicode=True)
    write_whole(folder / "optimization_results.yaml", best)


def table(state: SweepState) -> list[list[Any]]:
    """A header, then a row for each trial."""
    trials = sorted(state.trials.values(), key=lambda trial: trial.number)
    keys = state.launch.keys
    metrics = list(dict.fromkeys(name for trial in trials for name in trial.metrics))
    several = len(state.objective.directions) > 1
    declared = any(trial.declared for trial in trials)
    repeated = state.launch.repeats > 1
    header, last = list(COLUMNS), ["repeat_of"] * repeated + ["gpus"] * declared
    for kind, names in (("param", [key.lstrip("+~") for key in keys]), ("metric", metrics)):
        for name in names:
            while name in header or name in last:
                name = f"{kind}.{name}"
            header.append(name)
    rows: list[list[Any]] = [header + last]
    for trial in trials:
        values = trial.values or trial.score(state.objective)
        rows.append(
            [
                trial.number,
                status_of(trial, state),
                values and (list(values) if several else values[0]),
                trial.steps,
                trial.group,
                trial.workers,
                round(trial.seconds, 3),
                trial.seed,
                trial.error,
                *(_param(trial, key) for key in keys),
                *(trial.metrics.get(name) for name in metrics),
                *([trial.repeat_of] * repeated),
                *(["declared" if trial.declared else None] * declared),
            ]
        )
    return rows


def status_of(trial: TrialState, state: SweepState) -> str:
    if trial.status or state.outcome:
        return trial.status or "interrupted"
    return "waiting" if trial.running_since is None else "running"


def _param(trial: TrialState, key: str) -> Any:
    """An empty cell is a key that wasn't active, so null is spelled out."""
    return "null" if trial.params.get(key, "") is None else trial.params.get(key)


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str):
        return value
    text = value.replace("\0", "")
    # A spreadsheet would run such text as a formula.
    return "'" + text if text.lstrip(" \n").startswith(("=", "+", "-", "@", "\t", "\r")) else text


def _best(state: SweepState) -> dict[str, Any]:
    winners = state.winners()
    best: dict[str, Any] = {"name": "hetero"}
    if len(state.objective.directions) > 1:
        best["solutions"] = [
            {"values": list(values), "params": trial.params, "trial": trial.number}
            for trial, values in winners
        ]
    elif winners:
        winner, values = winners[0]
        best.update(best_params=winner.params, best_value=values[0], best_trial=winner.number)
        if point := state.repeated().get(winner.number):
            best.update(best_std=point.std and point.std[0], best_count=len(point.values))
        if winner.schedule:
            best["best_schedule"] = json.loads(json.dumps(winner.schedule))  # no YAML anchors
    else:
        best.update(best_params=None, best_value=None, best_trial=None)
    if state.launch.study_name:
        best["study_name"] = state.launch.study_name
    if any(trial.declared for trial in state.trials.values()):
        best["note"] = "The GPUs were declared, not real: the arithmetic ran on the CPU."
    return best
