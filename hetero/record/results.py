"""results.csv and optimization_results.yaml, both derived from the journal."""

import csv
import io
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from hetero.record.files import write_derived
from hetero.record.hardware import stretch_notice
from hetero.record.ranking import Ranking, by_search, cut_short, is_cut_by_max_t
from hetero.record.scores import Scores, inherited_notice
from hetero.record.state import SweepState
from hetero.record.trial import Objective, TrialState, Values
from hetero.secrets import active_secrets

COLUMNS = ("trial", "status", "value", "steps", "group", "workers", "seconds", "seed", "error")


def write_results(folder: Path, state: SweepState) -> list[str]:
    """Writes both files. Gives the notices of files that were moved aside."""
    text = io.StringIO()
    writer = csv.writer(text)
    secrets = active_secrets()
    for row in table(state):
        writer.writerow(map(csv_cell, secrets.mask_all(row)))
    best = yaml.safe_dump(secrets.mask_all(_best(state)), sort_keys=False, allow_unicode=True)
    files = {"results.csv": text.getvalue(), "optimization_results.yaml": best}
    notices = (write_derived(folder, name, content) for name, content in files.items())
    return [notice for notice in notices if notice]


def table(
    state: SweepState, metrics_of: Callable[[TrialState], dict[str, Any]] | None = None
) -> list[list[Any]]:
    """A header, then a row for each trial, by default with the metrics of its scored step."""
    metrics_of = metrics_of or Scores(state).metrics
    trials = sorted(state.trials.values(), key=lambda trial: trial.number)
    keys = state.launch.keys
    found = [metrics_of(trial) for trial in trials]
    metrics = list(dict.fromkeys(name for own in found for name in own))
    has_budgets = any(trial.budget for trial in trials)
    last = _last_columns(state)
    header = [*COLUMNS, "budget"] if has_budgets else list(COLUMNS)
    for kind, names in (("param", [key.lstrip("+~") for key in keys]), ("metric", metrics)):
        for name in names:
            while name in header or name in last:
                name = f"{kind}.{name}"
            header.append(name)
    rows: list[list[Any]] = [[*header, *last]]
    for trial, own in zip(trials, found, strict=True):
        row = [
            trial.number,
            str(state.status_of(trial)),
            _value(trial, state.objective),
            trial.steps,
            trial.group,
            trial.workers,
            round(trial.seconds, 3),
            trial.seed,
            trial.error,
        ]
        if has_budgets:
            row.append(trial.budget)
        row += [_param(trial, key) for key in keys]
        row += [own.get(name) for name in metrics]
        row += [cell_of(trial) for cell_of in last.values()]
        rows.append(row)
    return rows


def _last_columns(state: SweepState) -> dict[str, Callable[[TrialState], Any]]:
    """The columns that only some sweeps have, each with how to get a trial's cell."""
    trials = state.trials.values()
    columns: dict[str, Callable[[TrialState], Any]] = {}
    if any(is_cut_by_max_t(trial, state) for trial in trials):  # which no status tells
        columns["cut_short"] = lambda trial: cut_short(trial, state)
    if state.launch.repeats > 1:
        columns["repeat_of"] = lambda trial: trial.repeat_of
    if any(trial.declared for trial in trials):
        columns["gpus"] = lambda trial: "declared" if trial.declared else None
    if any(trial.emulated_speed < 1 for trial in trials):
        columns["emulated_speed"] = lambda trial: trial.emulated_speed
    if any(trial.code for trial in trials):
        columns["code"] = lambda trial: trial.code
    return columns


def _value(trial: TrialState, objective: Objective) -> float | list[float] | None:
    values = trial.values or trial.score(objective)
    if not values or trial.has_origins_value(objective):
        return None
    return list(values) if len(objective.directions) > 1 else values[0]


def _param(trial: TrialState, key: str) -> Any:
    """An empty cell is a key that wasn't active, so null is spelled out."""
    return "null" if trial.params.get(key, "") is None else trial.params.get(key)


def csv_cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str):
        return value
    text = value.replace("\0", "")
    # A spreadsheet would run such text as a formula.
    return "'" + text if text.lstrip(" \n").startswith(("=", "+", "-", "@", "\t", "\r")) else text


def _best(state: SweepState) -> dict[str, Any]:
    best: dict[str, Any] = {"name": "hetero"}
    found = [{**_best_of(state, one), "finished": one.finished} for one in by_search(state)]
    if state.launch.searches:
        pairs = zip(state.searches, found, strict=True)
        best["searches"] = [{"for": search["for"], **own} for search, own in pairs]
        best["finished"] = all(own["finished"] for own in found)
    else:
        best.update(found[0])
    if state.launch.study_name:
        best["study_name"] = state.launch.study_name
    notes = stretch_notice(state.all_emulated_speeds) + inherited_notice(state.trials.values())
    if any(trial.declared for trial in state.trials.values()):
        notes.insert(0, "The GPUs were declared, not real: the arithmetic ran on the CPU.")
    if notes:
        best["note"] = " ".join(notes)
    return best


def _best_of(state: SweepState, ranking: Ranking) -> dict[str, Any]:
    if len(state.objective.directions) > 1:
        return {"solutions": [_solution(ranking, *winner) for winner in ranking.winners]}
    best: dict[str, Any] = dict.fromkeys(("best_params", "best_value", "best_trial"))
    for winner, values in ranking.winners:
        best.update(best_params=winner.params, best_value=values[0], best_trial=winner.number)
        point = ranking.repeated.get(winner.number)
        if point:
            best.update(best_std=point.std[0] if point.std else None, best_count=len(point.values))
        if winner.schedule:
            best["best_schedule"] = json.loads(json.dumps(winner.schedule))  # no YAML anchors
        if cut := ranking.cut_short(winner):
            best["best_cut_short"] = cut
    if ranking.leader:
        trial, values = ranking.leader
        best["leader"] = {
            "params": trial.params,
            "value": values[0],
            "trial": trial.number,
            "cut_short": cut_short(trial, state),
        }
    return best


def _solution(ranking: Ranking, trial: TrialState, values: Values) -> dict[str, Any]:
    solution = {"values": list(values), "params": trial.params, "trial": trial.number}
    if cut := ranking.cut_short(trial):
        solution["cut_short"] = cut
    return solution
