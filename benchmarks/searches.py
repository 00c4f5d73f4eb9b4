"""The driver's own time and memory for 100 searches of 50 trials, beside one search of 5,000."""

from benchmarks.scale import measure
from benchmarks.stage import stage, verdict


def main() -> None:
    with stage({"cpu": 2}) as cluster:
        one, many = (measure(cluster, 5000, searches=searches) for searches in (1, 100))
    verdict("processor time of 100 searches over that of one", many[0] / one[0], 1.3)
    verdict("the same for peak memory", many[1] / one[1], 1.3)
