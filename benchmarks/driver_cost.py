"""The driver's processor time for each further trial, beside that of the last release."""

import statistics
import tempfile
from pathlib import Path

from benchmarks.scale import measure
from benchmarks.stage import Stage, stage, verdict
from tests.release import RELEASE, check_out

TRIALS = 400
# One pair's ratio can be off by a third.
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
        print(f"  today's and {RELEASE}'s, in turn")
        with stage({"cpu": 2}) as cluster:
            pairs = [(cost(cluster, None), cost(cluster, Path(folder))) for _ in range(PAIRS)]
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    print(f"  ms for each further trial: today {ours:.1f}, {RELEASE} {theirs:.1f}")
    print(f"  each pair: {', '.join(f'{today / then:.2f}' for today, then in pairs)}")
    verdict("time over the release's", ours / theirs, 1.1)
