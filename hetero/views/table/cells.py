"""Which runs go into each cell of a table, and what a reader must be told about them."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from hetero.errors import Refusal, suggestion
from hetero.record.results import status_of
from hetero.record.state import TrialState
from hetero.views.history import History
from hetero.views.notation import finite, identity, is_number, levels

# The label of a conditional key where it wasn't active.
INACTIVE = "n/a"
Labels = tuple[str, ...]
Reading = Callable[[TrialState], object]


@dataclass(frozen=True)
class Cell:
    values: list[float]
    # How many runs gave no value, by the reason.
    missing: Counter[str]
    # The keys that differ between its trials.
    varying: list[str]
    # In a search whose best points are repeated: a run of the search itself.
    unrepeated: bool

    @property
    def mean(self) -> float | None:
        return statistics.mean(self.values) if self.values else None

    @property
    def std(self) -> float | None:
        return statistics.stdev(self.values) if len(self.values) > 1 else None

    @property
    def expected(self) -> int:
        return len(self.values) + self.missing.total()


@dataclass(frozen=True)
class Table:
    metric: str
    row_keys: list[str]
    column_keys: list[str]
    rows: list[Labels]
    columns: list[Labels]
    cells: dict[tuple[Labels, Labels], Cell]
    # The objective, if each cell shows its best point rather than the mean of all.
    chosen_by: str | None
    # What holds for all cells, as sentences.
    caveats: list[str]


def tabulate(
    history: History, rows: Sequence[str], columns: Sequence[str], metric: str | None
) -> Table:
    row_keys, column_keys = _check_keys(history, rows, columns)
    name, read, caveats = _find_metric(history, metric)
    state = history.state
    trials = list(state.trials.values())
    if not trials:
        raise Refusal(f"The sweep in {history.folder} has no trials yet.")
    row_of, row_labels = _arrange(history, row_keys)
    column_of, column_labels = _arrange(history, column_keys)
    members = defaultdict(list)
    for trial in trials:
        members[row_of[trial.number], column_of[trial.number]].append(trial)
    searched = bool(state.launch.repeat_top and history.objective_names)
    cells = {place: _cell(history, found, read, searched) for place, found in members.items()}
    chosen_by = history.objective_names[0] if searched else None
    caveats += _caveats(history)
    return Table(name, row_keys, column_keys, row_labels, column_labels, cells, chosen_by, caveats)


def _check_keys(
    history: History, rows: Sequence[str], columns: Sequence[str]
) -> tuple[list[str], list[str]]:
    swept = f"The swept keys are: {', '.join(history.keys) or 'none'}."
    plain = [key.lstrip("+~") for key in (*rows, *columns)]
    if not plain:
        raise Refusal(f"A table needs a key in --rows or --columns. {swept}")
    for index, key in enumerate(plain):
        if key not in history.keys:
            option = "--rows" if index < len(rows) else "--columns"
            hint = suggestion(key, history.keys)
            raise Refusal(f"{option} names '{key}', which was not swept. {swept}{hint}")
        if key in plain[:index]:
            raise Refusal(f"'{key}' is named twice. Give it once, in --rows or in --columns.")
    return plain[: len(rows)], plain[len(rows) :]


def _find_metric(history: History, metric: str | None) -> tuple[str, Reading, list[str]]:
    """Its name, how to read it off a completed trial, and what to say about that."""
    objectives, state = history.objective_names, history.state
    reported = [
        name
        for trial in state.trials.values()
        for name, value in trial.metrics.items()
        if is_number(value)
    ]
    known = list(dict.fromkeys([*objectives, *reported, "seconds", "steps"]))
    choices = ", ".join(known[:30]) + f" and {len(known) - 30} more" * (len(known) > 30)
    if metric is None and len(objectives) != 1:
        has = "several objectives" if objectives else "no objective"
        raise Refusal(f"The sweep has {has}, so give --metric, one of: {choices}.")
    name = objectives[0] if metric is None else metric
    if name not in known:
        raise Refusal(
            f"--metric is '{name}', but no trial reported that as a number. "
            f"The metrics are: {choices}.{suggestion(name, known)}"
        )
    at_best = state.objective.score == "best" and state.objective.metrics
    caveats = [f"Each run counts at the step of its best {objectives[0]}."] if at_best else []
    if name in objectives:
        return name, lambda trial: trial.values and trial.values[objectives.index(name)], caveats
    if name not in reported:
        return name, lambda trial: getattr(trial, name), []
    then = {
        trial: step.metrics[name]
        for trial, best in history.best_steps.items()
        for step in history.steps[trial]
        if step.number == best and name in step.metrics
    }
    if not then:
        return name, lambda trial: trial.metrics.get(name), []
    return name, lambda trial: then.get(trial.number), caveats


def _arrange(history: History, names: list[str]) -> tuple[dict[int, Labels], list[Labels]]:
    """Each trial's labels under these keys, and all the labels in order."""
    trials = history.state.trials.values()
    as_given = history.state.launch.sampler == "grid"
    found: dict[int, list[tuple[int, str]]] = {trial.number: [] for trial in trials}
    for key in (history.keys[name] for name in names):
        labels = levels((t.params[key] for t in trials if key in t.params), as_given)
        ranked = {value: (rank, label) for rank, (value, label) in enumerate(labels.items())}
        inactive = (len(ranked), f"({INACTIVE})" if INACTIVE in labels.values() else INACTIVE)
        for trial in trials:
            active = key in trial.params
            found[trial.number].append(ranked[identity(trial.params[key])] if active else inactive)
    of_trial = {number: tuple(label for _, label in place) for number, place in found.items()}
    return of_trial, list(dict.fromkeys(of_trial[n] for n in sorted(found, key=found.__getitem__)))


def _cell(history: History, trials: list[TrialState], read: Reading, searched: bool) -> Cell:
    runs = _best_point(history, trials) if searched else trials
    values: list[float] = []
    missing: Counter[str] = Counter()
    for run in runs:
        # A pruned or failed run has a value too, but from an earlier step than the others.
        if run.status != "completed":
            missing[status_of(run, history.state).replace("_", " ")] += 1
        elif (value := finite(read(run))) is None:
            missing["without a finite value"] += 1
        else:
            values.append(value)
    seeds = Counter(run.repeat_of for run in runs if run.repeat_of is not None)
    repeats = history.state.launch.repeats
    missing += Counter({"not started": sum(max(0, repeats - n) for n in seeds.values())})
    varying = [name for name, key in history.keys.items() if _varies(trials, key)]
    return Cell(values, missing, varying, searched and not seeds)


def _best_point(history: History, trials: list[TrialState]) -> list[TrialState]:
    """The repeats of the best point; else the search's best run; else all, since none has a value.

    The search's own run of a repeated point is left out: it was picked for being good.
    """
    points = defaultdict(list)
    for trial in trials:
        if trial.repeat_of is not None:
            points[trial.repeat_of].append(trial)
    if points:
        return points[next(n for n in (*history.state.repeated(), *points) if n in points)]
    scored = [trial for trial in trials if trial.status == "completed" and trial.values]
    scored.sort(key=lambda trial: history.state.objective.loss(trial.values or ()))
    return scored[:1] or trials


def _varies(trials: Iterable[TrialState], key: str) -> bool:
    return len({identity(t.params[key]) if key in t.params else None for t in trials}) > 1


def _caveats(history: History) -> list[str]:
    state, caveats = history.state, []
    trials = state.trials.values()
    if state.outcome != "done":
        caveats.append("The sweep is unfinished.")
    if any(trial.schedule for trial in trials):
        caveats.append("PBT changed values during training; each trial counts under its last.")
    if any(trial.declared for trial in trials):
        caveats.append("The GPUs were declared, not real: the arithmetic ran on the CPU.")
    return caveats
