"""Which runs stand for a cell of a table, or for a line or a mark of a figure.

A run that `hetero continue` has made, or `hetero vary` has copied, is no independent one. So it is
refused beside its origin.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from hetero.errors import UsageError
from hetero.record.history import History
from hetero.record.manifest import read_manifest
from hetero.record.ranking import Ranking, Repeated, counts, is_cut_by_max_t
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
    def cut_by_max_t(self) -> list[Run]:
        """The runs that count, though `max_t` ended them before their task would have."""
        return [run for run in self.runs if is_cut_by_max_t(run.trial, run.sweep.state)]

    @property
    def averages_survivors(self) -> bool:
        """Whether it is a mean over several points, of which a scheduler has pruned some."""
        is_mean = bool(self.pooled_over) and not self.contests
        return is_mean and any(run.trial.status == Status.PRUNED for run in self.runs)

    @property
    def candidates(self) -> int:
        """From how many sets of runs these very runs have chosen theirs. Each more brings luck.

        A point that was chosen on one run, and then had fresh seeds, had no rival on those.
        """
        repeated = ({(run.sweep, run.trial.repeat_of) for run in runs} for runs in self.contests)
        chosen = math.prod(
            max(1, sum(first is not None for _, first in points)) for points in repeated
        )
        searches = {(run.sweep, run.trial.search) for run in self.runs}
        return chosen * math.prod(_candidates_of_base(*search) for search in searches)

    @property
    def considered(self) -> list[Run]:
        """With the runs that lost, since the choice rests on their numbers too."""
        return [*self.runs, *(run for contest in self.contests for run in contest)]

    def sample(self, metric: str) -> Sample:
        parts = _by_sweep(self.runs).items()
        return sum((sweep.scores.sample(trials, metric) for sweep, trials in parts), Sample())

    def tier(self, metric: str) -> tuple[bool, bool]:
        """What ranks it before its mean does, as in a `Ranking`. Lower is better.

        Fresh seeds come before a search's own run, and all of the runs before only some.
        """
        return self.unrepeated, bool(self.sample(metric).missing)


class _Finalist(NamedTuple):
    """The best point that one sweep has in a contest."""

    runs: list[Run]
    # None if no run counts.
    loss: Values | None = None

    @property
    def standing(self) -> tuple[bool, tuple[bool, bool], Values]:
        """What ranks it against another sweep's."""
        objective = self.runs[0].sweep.scores.objectives[0]
        tier = Selection(self.runs, [self.runs], [], []).tier(objective)
        return self.loss is None, tier, self.loss or ()


def select(sweeps: Sweeps, members: Sequence[Run], how: str) -> Selection:
    """Chooses the runs that stand for the members.

    `how` is `best`, `mean`, or `auto`: each search's best wherever the sweep has tuned.
    """
    if how == "best" and not sweeps.objectives:
        several = len(sweeps.histories) > 1
        lack = "sweeps have unlike objectives, or none" if several else "sweep has none"
        raise UsageError(f"--select best chooses on the objective, but the {lack}.")
    check_independent(members)
    searches = defaultdict[object, list[Run]](list)
    pooled = list[Run]()
    is_tuned = sweeps.favour_good_points and not _is_one_point_of_a_grid(sweeps, members)
    for run in members:
        if how == "best":
            searches[None].append(run)
        elif how == "auto" and run.sweep.scores.objectives and (is_tuned or _has_a_protocol(run)):
            searches[run.sweep, run.trial.search].append(run)
        else:
            pooled.append(run)
    contests = list(searches.values())
    results = [_decide(contest) for contest in contests]
    winners = [runs for runs, _ in results]
    chosen_over = list(dict.fromkeys(key for runs in contests for key in sweeps.varying(runs)))
    # Where no point has a value, all runs are listed as missing, and none is averaged.
    counted = [*pooled, *(runs[0] for runs in winners)]
    pooled_over = [key for key in sweeps.varying(counted) if key not in chosen_over]
    runs = [*pooled, *(run for point in winners for run in point)]
    passed_over = [point for _, points in results for point in points]
    return Selection(runs, contests, chosen_over, pooled_over, passed_over)


def _candidates_of_base(sweep: History, search: int) -> int:
    """A sweep from `hetero vary` begins with a search for each winner as it is."""
    winners = sweep.manifest["varies"]["winners"] if sweep.state.launch.varies else ()
    return int(winners[search]["candidates"]) if search < len(winners) else 1


def _is_one_point_of_a_grid(sweeps: Sweeps, members: Sequence[Run]) -> bool:
    """Then its runs were all asked for, and there is nothing to choose."""
    return members[0].sweep.state.launch.sampler == "grid" and not sweeps.varying(members)


def _has_a_protocol(run: Run) -> bool:
    launch = run.sweep.state.launch
    return bool(launch.repeat_top or launch.searches)


def _decide(contest: list[Run]) -> tuple[list[Run], list[tuple[History, Repeated]]]:
    """The runs of the best point, and the points that were passed over for it."""
    rankings = {sweep: Ranking(sweep.state, trials) for sweep, trials in _by_sweep(contest).items()}
    finalists = [_finalist(sweep, ranking, contest) for sweep, ranking in rankings.items()]
    best = min(finalists, key=lambda finalist: finalist.standing)
    passed_over = [
        (sweep, point)
        for sweep, ranking in rankings.items()
        for point in ranking.passed_over(best.loss or ())
    ]
    return best.runs, passed_over


def _finalist(sweep: History, ranking: Ranking, contest: list[Run]) -> _Finalist:
    """The repeats of the best point; else the best run; else runs of which none has a value."""
    trials = next(iter(ranking.points.values())).runs if ranking.points else ranking.trials
    loss = None
    for trial, values in ranking.ranked[:1]:
        if any(map(counts, ranking.runs_of(trial))):
            trials = ranking.runs_of(trial)
            loss = sweep.state.objective.loss(values)
    numbers = {trial.number for trial in trials}
    runs = [run for run in contest if run.sweep is sweep and run.trial.number in numbers]
    return _Finalist(runs, loss)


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
    if len({run.sweep for run in runs}) < 2:
        return
    continued = [run for run in runs if "continues" in run.sweep.manifest or run.trial.is_copy]
    for run in continued:
        own = _ancestry(run)
        for other in runs:
            if other.sweep is not run.sweep and own & _ancestry(other):
                shares = "has a copy of" if run.trial.is_copy else "shares its first steps with"
                raise UsageError(
                    f"{run.sweep.folder} {shares} trial {other.trial.number} of "
                    f"{other.sweep.folder}, so one training would count twice. Leave one folder "
                    "out, or show them apart with the key sweep, as in a table's --columns sweep."
                )


def _ancestry(run: Run) -> set[_TrialId]:
    """The trial and those that it copies or continues, as far back as their folders can be read."""
    trial = run.trial
    origin = run.sweep.manifest.get("continues")
    found = {(run.sweep.folder.resolve().name, trial.number, trial.seed, tuple(trial.overrides))}
    if trial.is_copy:
        varies = run.sweep.manifest["varies"]
        winner = varies["winners"][trial.search]
        [number] = (one["trial"] for one in winner["runs"] if one["seed"] == trial.seed)
        found.add(
            (Path(varies["folder"]).resolve().name, number, trial.seed, tuple(winner["overrides"]))
        )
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
