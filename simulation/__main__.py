"""Runs one seed, and keeps its folder for a look at the journal."""

import argparse
import pprint
import tempfile
from pathlib import Path

from simulation.scenario import sweeps_of
from simulation.sweep import run_seed

parser = argparse.ArgumentParser(prog="python -m simulation")
parser.add_argument("seed", type=int)
seed = parser.parse_args().seed
folder = Path(tempfile.mkdtemp(prefix=f"hetero-seed{seed}-"))
for scenario in sweeps_of(seed):
    pprint.pp(vars(scenario), width=100, compact=True)
print(f"The journal is {folder / 'journal.jsonl'}", flush=True)
print(dict(run_seed(seed, folder)))
