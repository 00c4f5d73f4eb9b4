"""Sweeps an argparse script that torchrun starts.

python app.py -m lr=0.01,0.1 hydra.sweeper.resources.workers=2
"""

import subprocess
import sys
from pathlib import Path

import hydra
from omegaconf import DictConfig

import hetero

SCRIPT = Path(__file__).with_name("train.py")


@hydra.main(version_base="1.3", config_path="conf", config_name="config")
def main(cfg: DictConfig) -> None:
    ranks = f"--nproc-per-node={hetero.get_context().workers}"
    options = [f"--{name}={value}" for name, value in cfg.items()]
    torchrun = [sys.executable, "-m", "torch.distributed.run", ranks]
    subprocess.run([*torchrun, SCRIPT, *options], check=True)


if __name__ == "__main__":
    main()
