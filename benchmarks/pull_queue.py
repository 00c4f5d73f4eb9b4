"""The makespan of sleeping trials on a fast and a slow group, beside an ideal pull queue."""

import heapq

from benchmarks.stage import stage, verdict

SECONDS = {"B": 3.0, "A": 9.0}
SLOTS = ["B"] * 2 + ["A"] * 4
GROUPS = {"B": {"accelerator_type": "B", "gpu": 1}, "A": {"accelerator_type": "A", "gpu": 0.5}}
TASK = f"""
def task(cfg):
    began = time.time()
    time.sleep({SECONDS}[hetero.get_context().group])
    note("ran", began=began, ended=time.time())
"""


def ideal(trials: int) -> float:
    """Any free slot takes the next trial at once, the fast ones first."""
    free = [(0.0, SECONDS[group]) for group in SLOTS]
    heapq.heapify(free)
    for _ in range(trials):
        at, seconds = heapq.heappop(free)
        heapq.heappush(free, (at + seconds, seconds))
    return max(at for at, _ in free)


def main() -> None:
    measured = bound = 0.0
    with stage({"cpu": 4, "gpus": ["A", "A"]}, {"cpu": 2, "gpus": ["B", "B"]}) as cluster:
        # A pull queue's makespan jumps with the count, so one count would prove little.
        for trials in (16, 23, 30):
            project = cluster.project().app(TASK, cluster={"groups": GROUPS})
            project.run(f"x=range({trials})").expect(0)
            ran = project.notes("ran")
            makespan = max(note["ended"] for note in ran) - min(note["began"] for note in ran)
            print(f"  {trials} trials: hetero {makespan:.2f} s, ideal {ideal(trials):.2f} s")
            measured, bound = measured + makespan, bound + ideal(trials)
    verdict("makespan over the ideal pull queue's", measured / bound, 1.05)
