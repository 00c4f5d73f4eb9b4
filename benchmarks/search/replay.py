"""One method on one table with one seed: the time until it reports a loss among the best."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from benchmarks.replay.simulation import FirstFree, WithoutSwaps
from benchmarks.search import hints
from benchmarks.search.peers import optuna_hyperband, syne_tune_cqr
from benchmarks.search.race import ASHA, freeze_thaw, search_of
from benchmarks.search.tables import Replay, Table
from hetero.config.space.searches import SearchPlan
from hetero.placement.policy import Policy
from hetero.record.events import Reported
from hetero.search.interface import Search

# In T. A run that takes longer has missed.
CAP = 20.0
SHARES = {"top1": 0.01, "top5": 0.05}


@dataclass(frozen=True)
class Method:
    search: Callable[[Table, SearchPlan, int], Search]
    # By default, a pull queue.
    policy: type[Policy] = FirstFree
    # The option that gives its number of seeds, before --seeds.
    seeds: str = "seeds"
    hint: Callable[[Table, int], SearchPlan] | None = None
    # How many the hint needs.
    siblings: int = 0

    def suits(self, table: Table) -> bool:
        lacks_defaults = self.hint is hints.defaults and not table.defaults
        return len(table.siblings) >= self.siblings and not lacks_defaults


def _asha(table: Table, plan: SearchPlan, seed: int, sampler: str = "random") -> Search:
    """Of a hint, it uses only the points that run first."""
    scheduler = {**ASHA, "max_t": table.max_t, "grace_period": min(3, table.max_t)}
    return search_of(plan, seed, sampler=sampler, scheduler=scheduler, score="best")


def _tpe_asha(table: Table, plan: SearchPlan, seed: int) -> Search:
    return _asha(table, replace(plan, space=table.rank_space), seed, "tpe")


_TUNE = Method(_asha, seeds="asha_seeds")
_OURS = Method(lambda table, plan, seed: freeze_thaw(plan, table.max_t, seed), Policy)
METHODS = {
    "tune_asha": _TUNE,
    "tpe_asha": Method(_tpe_asha),
    "freeze_thaw": _OURS,
    "no_swaps": replace(_OURS, policy=WithoutSwaps),
    "optuna_hyperband": Method(lambda table, _, seed: optuna_hyperband(table, seed)),
    "syne_tune_cqr": Method(lambda table, _, seed: syne_tune_cqr(table, seed), seeds="syne_seeds"),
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
    replay = Replay(table)
    thresholds = {mark: table.threshold(share) for mark, share in SHARES.items()}
    events = replay.play(method.search(table, plan, seed), method.policy, CAP, thresholds["top1"])
    reports = [event for event in events if isinstance(event, Reported)]
    times = {}
    for mark, threshold in thresholds.items():
        good = (replay.time_of(event) for event in reports if event.metrics["loss"] <= threshold)
        times[mark] = round(min(next(good, CAP), CAP), 4)
    return times
