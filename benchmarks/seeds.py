"""10,000 seeded sweeps with faults on the simulated backend. None may break a rule."""

import gc
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from simulation.sweep import run_seed
from simulation.world import Violation

SEEDS = 10_000


def checked(seed: int) -> Counter[str]:
    try:
        return run_seed(seed)
    except Violation as violation:
        print(violation, flush=True)
        return Counter(violations=1)


def main() -> None:
    gc.freeze()  # or every collection would walk all of Ray's modules
    tally = Counter[str]()
    with ProcessPoolExecutor() as pool:
        for done, found in enumerate(pool.map(checked, range(SEEDS), chunksize=50), 1):
            tally += found
            if done % 1000 == 0:
                print(f"  {done:,} seeds, of which {tally['violations']} failed", flush=True)
    failed = tally.pop("violations", 0)
    print("  " + ", ".join(f"{kind} {times:,}" for kind, times in sorted(tally.items())))
    print(
        f"  seeds that failed, of {SEEDS:,}: {failed} (target: 0) {'MISSED' if failed else 'met'}"
    )
