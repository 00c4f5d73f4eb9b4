"""The search benchmark's times as ratios with intervals, and as a figure."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy
from numpy.typing import ArrayLike

from benchmarks.search.replay import CAP, NO_SWAPS
from benchmarks.search.tables import TUNED_ON

# By table, method and mark: a time for each seed.
Times = dict[str, dict[str, dict[str, list[float]]]]
OURS = "freeze_thaw"
TUNE = "tune_asha"
LABELS = {
    OURS: "hetero, freeze_thaw",
    NO_SWAPS: "hetero, freeze_thaw without swaps",
    TUNE: "Tune, random with ASHA",
    "tpe_asha": "Optuna's TPE with ASHA",
    "optuna_hyperband": "Optuna, TPE with Hyperband",
    "syne_tune_cqr": "Syne Tune, CQR",
}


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


def show(times: Times) -> None:
    def speed(over: str, names: Sequence[str], mark: str = "top1") -> tuple[float, str]:
        return ratio([(times[name][over][mark], times[name][OURS][mark]) for name in names])

    names = list(times)
    others = [method for method in times[names[0]] if method != OURS]
    groups = {name: [name] for name in names} | {
        "tuned on": [name for name in names if name in TUNED_ON],
        "not tuned on": [name for name in names if name not in TUNED_ON],
        "all": names,
    }
    print("  Simulated. The speed of freeze_thaw to the best 1%, over that of:")
    print(f"  {'':16}" + "".join(f"{method:24}" for method in others))
    for label, members in groups.items():
        if members:
            print(f"  {label:16}" + "".join(f"{speed(over, members)[1]:24}" for over in others))
    at_least("to the best 1%, over Tune's", speed(TUNE, names), 2)
    at_least("to the best 1%, over TPE with ASHA", speed("tpe_asha", names), 1.8)
    at_least("to the best 5%, over Tune's", speed(TUNE, names, "top5"), 1.35)
    at_least("the worst table, over Tune's", min(speed(TUNE, [name]) for name in names), 1)
    if NO_SWAPS in others:
        for mark, best in (("top1", "1%"), ("top5", "5%")):
            _, found = speed(NO_SWAPS, names, mark)
            print(f"  to the best {best}, over its own without swaps: {found}")
    for method in [*others, OURS]:
        missed = (_all(times, method) >= CAP).mean()
        target = ""
        if method == OURS:
            target = f" (target: 2%) {'met' if missed <= 0.02 else 'MISSED'}"
        print(f"  runs of {method} that miss the best 1%: {missed:.1%}{target}")


def plot(times: Times, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.4), layout="constrained")
    axes = figure.add_subplot()
    methods = next(iter(times.values()))
    for method in (method for method in LABELS if method in methods):
        found = _all(times, method)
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


def _all(times: Times, method: str) -> numpy.ndarray:
    return numpy.concatenate([table[method]["top1"] for table in times.values()])
