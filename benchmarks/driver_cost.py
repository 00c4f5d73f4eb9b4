"""The driver's processor time for each further trial, beside that of the last release."""

import tempfile
from pathlib import Path

from benchmarks.scale import measure
from benchmarks.stage import stage, verdict
from tests.release import RELEASE, check_out

TRIALS = 400


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        if not check_out(Path(folder)):
            print(f"  Not measured: this checkout lacks the commit {RELEASE}.")
            return
        costs = []
        with stage({"cpu": 2}) as cluster:
            for name, checkout in (("today", None), (RELEASE, Path(folder))):
                print(f"  {name}")
                one, many = (measure(cluster, trials, checkout)[0] for trials in (1, TRIALS))
                costs.append(1000 * (many - one) / (TRIALS - 1))
    print(f"  ms for each further trial: today {costs[0]:.1f}, {RELEASE} {costs[1]:.1f}")
    verdict("time over the release's", costs[0] / costs[1], 1.1)
