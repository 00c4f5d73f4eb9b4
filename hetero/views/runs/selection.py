"""Which runs stand for a cell of a table, or for a line or a mark of a figure.

A run that `hetero continue` has made is no independent one, so it is refused beside its origin.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hetero.errors import UsageError
from hetero.record.history import History
from hetero.record.manifest import read_manifest
from hetero.record.ranking import Ranking, Repeated
from hetero.record.scores import Sample, inherited_notice
from hetero.record.statuses import Status
from hetero.record.trial import TrialState, Values
from hetero.views.runs.sweeps import Run, Sweeps

# A folder's name, which outlasts a move; then a trial's number, seed and overrides.
_TrialId = tuple[str, int, int, tuple[str, ...]]


@dataclass(frozen=True)
class Selection:
    """The runs that stand for one cell, line or mark, and how they were chosen."""

    runs: list[Run]
    # Each set of runs out of which one point was chosen.
    contests: list[list[Run]]
    # The keys whose best values were chosen, and those that the runs still differ in.
    chosen_over: list[str]
    pooled_over: list[str]
    # The points with a better mean than their contest's winner, which lost for lacking runs.
    passed_over: list[tuple[History, Repeated]] = field(default_factory=list)

    @property
    def unrepeated(self) -> bool:
        """In a search whose best points are repeated: it has a run of the search itself."""
        searched = (run for run in self.runs if run.sweep.state.launch.repeat_top)
        return bool(self.contests) and any(run.trial.repeat_of is None for run in searched)

    @property
    def considered(self) -> list[Run]:
        """With the runs that lost, since the choice rests on their numbers too."""
        return [*self.runs, *(run for contest in self.contests for run in contest)]

    def sample(self, metric: str) -> Sample:
        parts = _by_sweep(self.runs).items()
        return sum((sweep.scores.sample(trials, metric) for sweep, trials in parts), Sample())


def select(sweeps: Sweeps, members: Sequence[Run], how: str) -> Selection:
    """Chooses the runs that stand for the members.

    `how` is `best`, `mean`, or `auto`: each search's best under `for_each` or `repeat_top`.
    """
    if how == "best" and not sweeps.objectives:
        several = len(sweeps.histories) > 1
        lack = "sweeps have unlike objectives, or none" if several else "sweep has none"
        raise UsageError(f"--select best chooses on the objective, but the {lack}.")
    check_independent(members)
    searches = defaultdict[object, list[Run]](list)
    pooled = list[Run]()
    for run in members:
        if how == "best":
            searches[None].append(run)
        elif how == "auto" and _has_a_protocol(run.sweep):
            searches[run.sweep, run.trial.search].append(run)
        else:
            pooled.append(run)
    contests = list(searches.values())
    winners = [_best_point(contest) for contest in contests]
    chosen_over = list(dict.fromkeys(key for runs in contests for key in sweeps.varying(runs)))
    # Where no point has a value, all runs are listed as missing, and none is averaged.
    counted = [*pooled, *(runs[0] for runs in winners)]
    pooled_over = [key for key in sweeps.varying(counted) if key not in chosen_over]
    runs = [*pooled, *(run for point in winners for run in point)]
    passed_over = [point for contest in contests for point in _passed_over(contest)]
    return Selection(runs, contests, chosen_over, pooled_over, passed_over)


def _has_a_protocol(sweep: History) -> bool:
    launch = sweep.state.launch
    return bool((launch.repeat_top or launch.searches) and sweep.scores.objectives)


def _best_point(members: list[Run]) -> list[Run]:
    """The repeats of the best point; else the best run; else all, since none has a value."""
    candidates = [(sweep, _best_in(sweep, trials)) for sweep, trials in _by_sweep(members).items()]
    sweep, (_, trials) = min(candidates, key=lambda found: found[1][0])
    numbers = {trial.number for trial in trials}
    return [run for run in members if run.sweep is sweep and run.trial.number in numbers]


def _passed_over(members: list[Run]) -> list[tuple[History, Repeated]]:
    parts = _by_sweep(members).items()
    _, loss = min(_best_in(sweep, trials)[0] for sweep, trials in parts)
    return [
        (sweep, point)
        for sweep, trials in parts
        for point in Ranking(sweep.state, trials).passed_over(loss)
    ]


def _best_in(
    sweep: History, trials: list[TrialState]
) -> tuple[tuple[int, Values], list[TrialState]]:
    """The runs, after what ranks them against another sweep's: a tier, and the loss."""
    ranking = Ranking(sweep.state, trials)
    loss = sweep.state.objective.loss
    if ranking.repeated:
        best = next(iter(ranking.repeated.values()))
        return (1 if best.lacks_runs else 0, loss(best.mean)), best.runs
    if ranking.points:
        return (2, ()), next(iter(ranking.points.values())).runs
    for trial, values in ranking.ranked:
        if trial.status == Status.COMPLETED:
            return (0, loss(values)), [trial]
    return (3, ()), trials


def _by_sweep(runs: Sequence[Run]) -> dict[History, list[TrialState]]:
    trials = defaultdict(list)
    for run in runs:
        trials[run.sweep].append(run.trial)
    return trials


def continued_notices(histories: Sequence[History]) -> list[str]:
    """What tables, figures and frames say of the folders that `hetero continue` has made."""
    sentences = []
    several = len(histories) > 1
    for history in histories:
        origin = history.manifest.get("continues")
        if origin and several:
            sentences.append(
                f"{history.folder} is no independent run: it continues trial {origin['trial']} "
                f"of {Path(origin['folder']).resolve().name}."
            )
        name = f"The result in {history.folder}" if several else "The result"
        sentences += inherited_notice(history.state.trials.values(), name)
    return sentences


def check_independent(runs: Sequence[Run]) -> None:
    """Refuses to average or to rank two runs that began as one training."""
    continued = [run for run in runs if "continues" in run.sweep.manifest]
    for run in continued:
        own = _ancestry(run)
        for other in runs:
            if other.sweep is not run.sweep and own & _ancestry(other):
                raise UsageError(
                    f"{run.sweep.folder} shares its first steps with trial {other.trial.number} of "
                    f"{other.sweep.folder}, so one training would count twice. Leave one folder "
                    "out, or show them apart with the key sweep, as in a table's --columns sweep."
                )


def _ancestry(run: Run) -> set[_TrialId]:
    """The trial and those that it continues, as far back as their folders can be read."""
    trial = run.trial
    origin = run.sweep.manifest.get("continues")
    found = {(run.sweep.folder.resolve().name, trial.number, trial.seed, tuple(trial.overrides))}
    seen = set[Path]()
    while origin:
        folder = Path(origin["folder"]).resolve()
        if folder in seen:
            break
        seen.add(folder)
        found.add((folder.name, origin["trial"], origin["seed"], tuple(origin["overrides"])))
        try:
            origin = read_manifest(folder).get("continues")
        except UsageError:
            break
    return found
