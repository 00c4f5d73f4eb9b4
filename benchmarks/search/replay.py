"""One method on one table with one seed: the time until it reports a loss among the best."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from benchmarks.replay.simulation import FirstFree, WithoutSwaps
from benchmarks.search import hints
from benchmarks.search.peers import optuna_hyperband, syne_tune_cqr
from benchmarks.search.race import ASHA, freeze_thaw, search_of
from benchmarks.search.tables import Replay, Table
from benchmarks.search.tune import asha_reports
from hetero.config.space.searches import SearchPlan
from hetero.placement.policy import Policy
from hetero.record.events import Reported
from hetero.search.interface import Search

# In T. A run that takes longer has missed.
CAP = 20.0
SHARES = {"top1": 0.01, "top5": 0.05}


# For a table, a plan and a seed: the time in T and the loss of each report.
Reports = Callable[[Table, SearchPlan, int], Iterable[tuple[float, float]]]


@dataclass(frozen=True)
class Method:
    reports: Reports
    # The option that gives its number of seeds, before --seeds.
    seeds: str = "seeds"
    hint: Callable[[Table, int], SearchPlan] | None = None
    # How many the hint needs.
    siblings: int = 0

    def suits(self, table: Table) -> bool:
        lacks_defaults = self.hint is hints.defaults and not table.defaults
        return len(table.siblings) >= self.siblings and not lacks_defaults


def _on_loop(build: Callable[[Table, SearchPlan, int], Search], policy: type[Policy]) -> Reports:
    def reports(table: Table, plan: SearchPlan, seed: int) -> list[tuple[float, float]]:
        replay = Replay(table)
        events = replay.play(build(table, plan, seed), policy, CAP, table.threshold(SHARES["top1"]))
        reported = (event for event in events if isinstance(event, Reported))
        return [(replay.time_of(event), event.metrics["loss"]) for event in reported]

    return reports


def _asha(table: Table, plan: SearchPlan, seed: int, sampler: str = "random") -> Search:
    scheduler = {**ASHA, "max_t": table.max_t, "grace_period": min(3, table.max_t)}
    return search_of(plan, seed, sampler=sampler, scheduler=scheduler, score="best")


def _tpe_asha(table: Table, plan: SearchPlan, seed: int) -> Search:
    return _asha(table, replace(plan, space=table.rank_space), seed, "tpe")


def _freeze_thaw(table: Table, plan: SearchPlan, seed: int) -> Search:
    return freeze_thaw(plan, table.max_t, seed)


_TUNE = Method(asha_reports, seeds="asha_seeds")
_OURS = Method(_on_loop(_freeze_thaw, Policy))
METHODS = {
    "tune_asha": _TUNE,
    "tune_asha_on_loop": Method(_on_loop(_asha, FirstFree)),
    "tpe_asha": Method(_on_loop(_tpe_asha, FirstFree)),
    "freeze_thaw": _OURS,
    "no_swaps": Method(_on_loop(_freeze_thaw, WithoutSwaps)),
    "optuna_hyperband": Method(_on_loop(optuna_hyperband, FirstFree)),
    "syne_tune_cqr": Method(_on_loop(syne_tune_cqr, FirstFree), seeds="syne_seeds"),
    "asha_defaults": replace(_TUNE, hint=hints.defaults),
    "freeze_thaw_defaults": replace(_OURS, hint=hints.defaults),
    "freeze_thaw_bad_defaults": replace(_OURS, hint=hints.bad_defaults),
    "asha_sibling": replace(_TUNE, hint=hints.sibling, siblings=1),
    "freeze_thaw_sibling": replace(_OURS, hint=hints.sibling, siblings=1),
    "freeze_thaw_mirrored": replace(_OURS, hint=hints.mirrored, siblings=1),
    "asha_four_siblings": replace(_TUNE, hint=hints.four_siblings, siblings=4),
    "freeze_thaw_four_siblings": replace(_OURS, hint=hints.four_siblings, siblings=4),
}


def run(table: Table, name: str, seed: int) -> dict[str, float]:
    method = METHODS[name]
    plan = method.hint(table, seed) if method.hint else hints.no_hint(table)
    thresholds = {mark: table.threshold(share) for mark, share in SHARES.items()}
    times = dict.fromkeys(SHARES, CAP)
    for time, loss in method.reports(table, plan, seed):
        for mark, threshold in thresholds.items():
            if loss <= threshold:
                times[mark] = min(times[mark], round(time, 4))
        if time >= CAP or times["top1"] < CAP:
            break
    return times
