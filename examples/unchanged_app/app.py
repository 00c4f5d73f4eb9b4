"""A Hydra app that knows nothing of hetero. Its return value is the objective.

python app.py -m hydra/sweeper=hetero x=0,1,2 'y=range(-3,0)'
"""

import hydra
from omegaconf import DictConfig


@hydra.main(version_base="1.3", config_path="conf", config_name="config")
def main(cfg: DictConfig) -> float:
    return float((cfg.x - 1) ** 2 + (cfg.y + 2) ** 2)


if __name__ == "__main__":
    main()
