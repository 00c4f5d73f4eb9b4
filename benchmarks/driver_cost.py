"""The driver's processor time for each further trial, beside that of the last release."""

import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.scale import measure
from benchmarks.stage import Stage, stage, verdict
from tests.release import RELEASE, check_out

TRIALS = 400
PAIRS = 5


def cost(cluster: Stage, checkout: Path | None) -> float:
    """In milliseconds."""
    one, many = (measure(cluster, trials, checkout)[0] for trials in (1, TRIALS))
    return 1000 * (many - one) / (TRIALS - 1)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        if not check_out(Path(folder)):
            print(f"  Not measured: this checkout lacks the commit {RELEASE}.")
            return
        # Both at once: a shared machine's speed drifts by a third from one run to the next.
        with stage({"cpu": 4}) as cluster, ThreadPoolExecutor(2) as pool:
            checkouts = (None, Path(folder))
            pairs = [tuple(pool.map(partial(cost, cluster), checkouts)) for _ in range(PAIRS)]
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    print(f"  ms for each further trial: today {ours:.1f}, {RELEASE} {theirs:.1f}")
    print(f"  each pair: {', '.join(f'{today / then:.2f}' for today, then in pairs)}")
    verdict("time over the release's", ours / theirs, 1.1)
