"""Minimises a narrow valley. Only SGD has a momentum, so only its trials are given one.

python app.py -m
"""

import hydra
from omegaconf import DictConfig


@hydra.main(version_base="1.3", config_path="conf", config_name="config")
def main(cfg: DictConfig) -> float:
    optimizer = cfg.optimizer
    loss = 0.0
    for curvature in (1.0, 20.0):
        position, memory = 1.0, 0.0
        for _ in range(50):
            gradient = curvature * position
            if optimizer.name == "sgd":
                memory = optimizer.momentum * memory + gradient
                position -= optimizer.lr * memory
            else:
                memory += gradient**2
                position -= optimizer.lr * gradient / memory**0.5
        loss += curvature * position**2 / 2
    return loss


if __name__ == "__main__":
    main()
