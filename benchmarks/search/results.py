"""Compares methods on tables: their times as ratios with intervals, verdicts, and a figure."""

import argparse
import itertools
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy
from numpy.typing import ArrayLike

from benchmarks.search import replay
from benchmarks.search.hints import SWEEPS
from benchmarks.search.replay import CAP, METHODS, SHARES
from benchmarks.search.runs import chosen, run_all
from benchmarks.search.tables import TUNED_ON, Table
from hetero.text import count

# By table, method and mark: a time for each seed.
Times = dict[str, dict[str, dict[str, list[float]]]]
OURS = "freeze_thaw"
TUNE = "tune_asha"
# The methods that the figure shows.
LABELS = {
    OURS: "hetero, freeze_thaw",
    "no_swaps": "hetero, freeze_thaw without swaps",
    TUNE: "Tune, random with ASHA",
    "freeze_thaw_defaults": "hetero, freeze_thaw with the config's defaults",
    "asha_defaults": "Tune, random with ASHA, the defaults first",
    "tpe_asha": "Optuna's TPE with ASHA",
    "optuna_hyperband": "Optuna, TPE with Hyperband",
    "syne_tune_cqr": "Syne Tune, CQR",
}
EIGHT = ("baker_*", "nmt_*", "taskset_gru", "taskset_lstm", "taskset_vrnn")
PLATEAUS = ("plateau_*",)
# Their curves are a surrogate's predictions, and not measured.
SURROGATE = ("lcbench_*",)


class Target(NamedTuple):
    """The least speed of one method over another. What has no target is only shown."""

    ours: str
    theirs: str
    tables: Sequence[str] = ("*",)
    least: float | None = None
    mark: str = "top1"
    least_on_each: float | None = None
    most_misses: float | None = None


TARGETS = (
    Target(OURS, TUNE, EIGHT, 2.2, least_on_each=1, most_misses=0.02),
    Target(OURS, TUNE, EIGHT, 1.35, "top5"),
    Target(OURS, TUNE, PLATEAUS, 1.5, most_misses=0.03),
    Target(OURS, "tpe_asha", EIGHT, 1.8),
    Target(TUNE, "tune_asha_on_loop"),
    Target(OURS, "optuna_hyperband"),
    Target(OURS, "syne_tune_cqr"),
    Target(OURS, "no_swaps"),
    Target(OURS, "no_swaps", mark="top5"),
    Target("freeze_thaw_defaults", TUNE, EIGHT, 3.1),
    Target("freeze_thaw_defaults", "asha_defaults", EIGHT, 2),
    Target("freeze_thaw_defaults", OURS),
    Target("freeze_thaw_bad_defaults", OURS, EIGHT, 0.8),
    Target("freeze_thaw_sibling", TUNE, EIGHT, 4.4),
    Target("freeze_thaw_sibling", "asha_sibling"),
    Target("freeze_thaw_sibling", OURS),
    Target("freeze_thaw_four_siblings", TUNE, SURROGATE, 6),
    Target("freeze_thaw_four_siblings", "asha_four_siblings"),
    Target("freeze_thaw_mirrored", OURS, least=0.7),
)


def compare(
    load: Callable[[], list[Table]], methods: Sequence[str], arguments: argparse.Namespace
) -> Times:
    """Each process calls `load` for the tables. `--methods` takes the place of `methods`."""
    tables = {table.name: table for table in load()}
    names = chosen(tables, arguments)
    counts = {}
    for method in arguments.methods or methods:
        if method not in METHODS:
            raise SystemExit(f"There is no method {method}, only: {', '.join(METHODS)}.")
        counts[method] = vars(arguments)[METHODS[method].seeds] or arguments.seeds or 20
    wanted = [
        {"table": name, "method": method, "seed": seed}
        for seed in range(max(counts.values()))
        for name in names
        for method, seeds in counts.items()
        if seed < seeds and METHODS[method].suits(tables[name])
    ]
    if not wanted:
        raise SystemExit("No table has the defaults or the siblings that those methods need.")
    times: Times = {}
    for run in run_all(partial(_run, load), wanted, arguments):
        own = times.setdefault(run["table"], {}).setdefault(run["method"], {})
        for mark in SHARES:
            own.setdefault(mark, []).append(run[mark])
    show(times)
    return times


def _run(load: Callable[[], list[Table]], name: str, method: str, seed: int) -> dict[str, float]:
    return replay.run(next(table for table in load() if table.name == name), method, seed)


def resampled(values: ArrayLike, seed: int) -> numpy.ndarray:
    """The mean, and after it the means of bootstrap samples."""
    values = numpy.asarray(values)
    samples = numpy.random.default_rng(seed).choice(values, (4000, len(values)))
    return numpy.append(values.mean(), samples.mean(axis=1))


def with_interval(found: numpy.ndarray, digits: int = 2) -> str:
    """A figure from `resampled`, with its 95% interval."""
    low, high = numpy.quantile(found[1:], (0.025, 0.975))
    return f"{found[0]:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def ratio(pairs: Sequence[tuple[Sequence[float], Sequence[float]]]) -> tuple[float, str]:
    """The geometric mean of theirs over ours, and that with a 95% bootstrap interval over seeds."""
    seeds = itertools.count()

    def logs(values: Sequence[float]) -> numpy.ndarray:
        return resampled(numpy.log(numpy.maximum(values, 1e-4)), next(seeds))

    found = numpy.exp(numpy.mean([logs(theirs) - logs(ours) for theirs, ours in pairs], axis=0))
    return float(found[0]), with_interval(found)


def at_least(what: str, found: tuple[float, str], least: float) -> None:
    print(f"  {what}: {found[1]} (target: {least:g}) {'met' if found[0] >= least else 'MISSED'}")


def speed(
    times: Times, ours: str, theirs: str, names: Iterable[str], mark: str = "top1"
) -> tuple[float, str]:
    def independent(name: str, method: str) -> list[float]:
        """Seeds that share their earlier sweeps count as one."""
        own = times[name][method][mark]
        if not METHODS[method].siblings:
            return own
        return [geometric_mean(own[first::SWEEPS]) for first in range(min(SWEEPS, len(own)))]

    return ratio([(independent(name, theirs), independent(name, ours)) for name in names])


def show(times: Times) -> None:
    for ours in dict.fromkeys(target.ours for target in TARGETS):
        _show_speeds(times, ours)
    for method in METHODS:
        if names := _having(times, method):
            counts = {len(times[name][method]["top1"]) for name in names}
            seeds = f"{min(counts)} to {max(counts)}" if len(counts) > 1 else max(counts)
            missed = (_all(times, method, names) >= CAP).mean()
            tables = count(len(names), "table")
            print(f"  {method}: {seeds} seeds on {tables}, with {missed:.1%} of misses")
    for target in TARGETS:
        _show_verdicts(times, target)


def _show_speeds(times: Times, ours: str) -> None:
    peers = dict.fromkeys(target.theirs for target in TARGETS if target.ours == ours)
    compared = {peer: names for peer in peers if (names := _having(times, ours, peer))}
    if not compared:
        return
    own = sorted(_having(times, ours))
    predicted = _matching(own, SURROGATE)
    groups = {name: [name] for name in own}
    for prefix, names in (("", sorted({*own} - {*predicted})), ("surrogate, ", predicted)):
        groups[f"{prefix}tuned on"] = [name for name in names if name in TUNED_ON]
        groups[f"{prefix}not tuned on"] = [name for name in names if name not in TUNED_ON]
        groups[f"{prefix}all"] = names
    print(f"  Simulated. The speed of {ours} to the best 1%, over that of:")
    print(f"  {'':25}" + "".join(f"{peer:24}" for peer in compared))
    for label, members in groups.items():
        if members:
            cells = (
                speed(times, ours, peer, members)[1] if {*members} <= {*names} else "-"
                for peer, names in compared.items()
            )
            print(f"  {label:25}" + "".join(f"{cell:24}" for cell in cells))


def _show_verdicts(times: Times, target: Target) -> None:
    names = _matching(_having(times, target.ours, target.theirs), target.tables)
    if not names:
        return
    over = partial(speed, times, target.ours, target.theirs, mark=target.mark)
    best = f"the best {SHARES[target.mark]:.0%}"
    what = f"{target.ours} over {target.theirs}, to {best} of {count(len(names), 'table')}"
    if target.least is not None:
        at_least(what, over(names), target.least)
    elif target.mark != "top1":
        print(f"  {what}: {over(names)[1]}")
    if target.least_on_each is not None:
        at_least("  on the worst table", min(over([name]) for name in names), target.least_on_each)
    if target.most_misses is not None:
        missed = (_all(times, target.ours, names) >= CAP).mean()
        verdict = "met" if missed <= target.most_misses else "MISSED"
        print(f"    misses: {missed:.1%} (target: {target.most_misses:.0%}) {verdict}")


def plot(times: Times, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.4), layout="constrained")
    axes = figure.add_subplot()
    for method in LABELS:
        if _having(times, method) != list(times):
            continue
        found = _all(times, method, times)
        steps = [0, *numpy.sort(found[found < CAP]), CAP]
        shares = [100 * (found <= min(time, CAP - 1e-9)).mean() for time in steps]
        width = 2.6 if method == OURS else 1.3
        axes.step(steps, shares, where="post", label=LABELS[method], linewidth=width)
    axes.set(xlim=(0, CAP), ylim=(0, 101), xticks=range(0, int(CAP) + 1, 2))
    axes.set_xlabel("time, in whole runs of a good model on a V100")
    axes.set_ylabel("runs that have reached the best 1% (%)")
    axes.set_title(f"Simulated: {len(times)} tables of real curves, on six unlike cards", size=10)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=130)


def _having(times: Times, *methods: str) -> list[str]:
    return [name for name, own in times.items() if all(method in own for method in methods)]


def _matching(names: Iterable[str], patterns: Sequence[str]) -> list[str]:
    return [name for name in names if any(fnmatch(name, pattern) for pattern in patterns)]


def _all(times: Times, method: str, names: Iterable[str]) -> numpy.ndarray:
    return numpy.concatenate([times[name][method]["top1"] for name in names])
