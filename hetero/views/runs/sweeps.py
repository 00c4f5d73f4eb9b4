"""The runs of one or more sweeps, side by side, for a table, a figure or a frame."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from hetero.errors import UsageError, suggestion
from hetero.record.history import History, HistoryReader, Keep
from hetero.record.journal import LOCK
from hetero.record.masking import learn_config
from hetero.record.scores import OWN_METRICS, is_number
from hetero.record.state import SweepState
from hetero.record.statuses import Status
from hetero.record.trial import TrialState
from hetero.secrets import MASK, Secrets
from hetero.text import some_of
from hetero.views.wording.names import INACTIVE
from hetero.views.wording.notation import identity, levels

# With several folders, a key whose values are those folders.
SWEEP = "sweep"
Labels = tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Run:
    """A trial, with the sweep that it belongs to."""

    sweep: History
    trial: TrialState

    @property
    def search_is_finished(self) -> bool:
        return self.sweep.rankings[self.trial.search].finished


def is_finished(history: History) -> bool:
    return all(ranking.finished for ranking in history.rankings)


def read_histories(folders: Sequence[Path], keep: Keep) -> list[History]:
    places = [folder.resolve() for folder in folders]
    for index, place in enumerate(places):
        if place in places[:index]:
            raise UsageError(f"{folders[index]} is given twice, so its runs would count twice.")
    return [_read(folder, keep) for folder in folders]


def _read(folder: Path, keep: Keep) -> History:
    reader = HistoryReader(folder, keep)
    history = reader.launched_history()
    # A killed driver leaves the lock's file. Without one, this may be a copy of a running sweep.
    if (folder / LOCK).exists():
        reader.catch_up()
    return history


class Sweeps:
    """The runs of the given sweeps, and the keys and metrics that options can name."""

    def __init__(self, histories: Sequence[History]) -> None:
        self.histories = histories
        for history in histories:
            if not history.state.trials:
                raise UsageError(f"The sweep in {history.folder} has no trials yet.")
        self.runs = [
            Run(history, trial)
            for history in histories
            for trial in sorted(history.state.trials.values(), key=lambda t: (t.search, t.number))
        ]
        self._several = len(histories) > 1
        swept = [key for history in histories for key in history.keys]
        self.keys = list(dict.fromkeys(swept))
        self._folder_is_key = self._several and SWEEP not in swept
        if self._folder_is_key:
            self.keys.append(SWEEP)
        self._fixed = {history: FixedKeys(history.folder, history.secrets) for history in histories}
        # The objectives, if all sweeps have the same.
        self.objectives: tuple[str, ...] = ()
        self.directions: tuple[str, ...] = ()
        aims = {(one.scores.objectives, one.state.objective.directions) for one in histories}
        if len(aims) == 1:
            self.objectives, self.directions = aims.pop()

    @cached_property
    def favour_good_points(self) -> bool:
        """Whether results have decided which points were run to their end, in any of the sweeps.

        A mean over those points then tells of the method of search, and not of the model.
        """
        return any(_favours_good_points(history.state) for history in self.histories)

    def key(self, option: str, name: str) -> str:
        """The key that an option names. Between sweeps, it may be one that each kept fixed."""
        key = name.lstrip("+~")
        if key in self.keys or (self._several and any(self.value(run, key) for run in self.runs)):
            return key
        for history in self.histories:
            together = _keys_of_dimension(history, key)
            if together:
                raise UsageError(
                    f"{option} names '{key}', which stands for keys that change together. "
                    f"Give those, or one of them: {' '.join(together)}."
                )
        raise UsageError(
            f"{option} names '{key}', which was not swept. {self.describe_keys()}"
            + suggestion(key, self.keys)
        )

    def describe_keys(self) -> str:
        return f"The swept keys are: {', '.join(self.keys) or 'none'}."

    def metrics(self) -> list[str]:
        names = [name for history in self.histories for name in history.scores.names]
        return list(dict.fromkeys([*names, *OWN_METRICS]))

    def step_metrics(self) -> list[str]:
        """Those that steps have reported as numbers."""
        reports = (run.trial.metrics for run in self.runs)
        return list({name: None for some in reports for name in some if is_number(some[name])})

    def metric(self, option: str, name: str | None) -> str:
        """The metric that an option names; by default the objective."""
        known = self.metrics()
        if name is None and len(self.objectives) == 1:
            return self.objectives[0]
        if name is None:
            if self._several:
                has = "sweeps have no single objective"
            elif self.objectives:
                has = "sweep has several objectives"
            else:
                has = "sweep has no objective"
            raise UsageError(f"The {has}, so give {option}, one of: {some_of(known, 30)}.")
        if name not in known:
            raise UsageError(
                f"{option} is '{name}', but no trial reported that as a number. "
                f"The metrics are: {some_of(known, 30)}.{suggestion(name, known)}"
            )
        return name

    def value(self, run: Run, key: str) -> list[Any]:
        """The run's value for the key, in a list that is empty if it has none."""
        spelled = run.sweep.keys.get(key)
        if spelled:
            return [run.trial.params[spelled]] if spelled in run.trial.params else []
        if key == SWEEP and self._folder_is_key:
            return [str(run.sweep.folder)]
        return self._fixed[run.sweep].value(run.trial, key)

    def varying(self, runs: Sequence[Run]) -> list[str]:
        """The keys that differ between the runs."""
        sweeps = {run.sweep: run.trial for run in runs}
        keys = [key for key in self.keys if any(key in sweep.keys for sweep in sweeps)]
        if len(sweeps) > 1:
            lines = (line for trial in sweeps.values() for line in trial.overrides)
            keys = list(
                dict.fromkeys(keys + [line.partition("=")[0].lstrip("+~") for line in lines])
            )
        differing = [key for key in keys if len({identity(self.value(r, key)) for r in runs}) > 1]
        if len(sweeps) > 1 and SWEEP not in differing:
            differing.append(SWEEP)
        return differing

    def arrange(self, keys: Iterable[str]) -> tuple[dict[Run, Labels], list[Labels]]:
        """Each run's labels under these keys, and all the labels in order."""
        found: dict[Run, list[tuple[int, str]]] = {run: [] for run in self.runs}
        for key in keys:
            values = {run: self.value(run, key) for run in self.runs}
            as_given = all(_keeps_order(history, key) for history in self.histories)
            labels = levels((value for some in values.values() for value in some), as_given)
            ranked = {value: (rank, label) for rank, (value, label) in enumerate(labels.items())}
            inactive = (len(ranked), f"({INACTIVE})" if INACTIVE in labels.values() else INACTIVE)
            for run, some in values.items():
                found[run].append(ranked[identity(some[0])] if some else inactive)
        of_run = {run: tuple(label for _, label in place) for run, place in found.items()}
        in_order = sorted(found, key=found.__getitem__)
        return of_run, list(dict.fromkeys(of_run[run] for run in in_order))


def _favours_good_points(state: SweepState) -> bool:
    launch = state.launch
    if launch.sampler not in (None, "grid", "random"):
        return True
    # Until its sweep ends, a scheduler may only have paused the trials that it will prune.
    may_pause = launch.scheduler not in (None, "fifo")
    return any(
        trial.status == Status.PRUNED or trial.clones or (may_pause and not trial.status)
        for trial in state.trials.values()
    )


def _keys_of_dimension(history: History, name: str) -> list[str]:
    """The swept keys of the `together` dimension that has that name."""
    together = history.dimension(name).keys_together
    return [key for key in history.keys if key in together]


def _keeps_order(history: History, key: str) -> bool:
    """Whether the key's values first appear in the order in which they were written."""
    drawn = key in history.keys and key not in history.search_keys
    return history.state.launch.sampler == "grid" or not drawn


class FixedKeys:
    """Finds the value of a key that a sweep kept fixed, in the configs of its job folders."""

    def __init__(self, folder: Path, secrets: Secrets) -> None:
        self._folder = folder
        self._secrets = secrets
        # For each kind of trial: the options of its config groups, and its config.
        self._configs: dict[str, tuple[dict[str, Any], Any]] = {}

    def value(self, trial: TrialState, key: str) -> list[Any]:
        """The trial's value for the key, in a list that is empty if it had no such key."""
        given = [line.partition("=") for line in trial.overrides]
        for name, _, text in reversed(given):
            if name.lstrip("+") == key:
                from hetero.record.overrides import value_of

                return [text if MASK.search(text) else value_of(text)]
        choices, found = self._saved(trial)
        if key in choices:
            return [choices[key]]
        for part in key.split("."):
            if not isinstance(found, dict) or part not in found:
                return []
            found = found[part]
        return [found]

    def _saved(self, trial: TrialState) -> tuple[dict[str, Any], Any]:
        """Its saved config. Only a swept name can choose other files, so one stands for many."""
        kind = repr([trial.code, *(v for v in trial.params.values() if isinstance(v, str))])
        if kind not in self._configs:
            saved = self._folder / trial.folder / ".hydra"
            try:
                hydra, config = (
                    yaml.safe_load((saved / name).read_bytes())
                    for name in ("hydra.yaml", "config.yaml")
                )
            except (OSError, yaml.YAMLError):
                return {}, None
            learn_config(self._secrets, config)
            choices = hydra["hydra"]["runtime"]["choices"]
            self._configs[kind] = choices, self._secrets.mask_all(config)
        return self._configs[kind]
