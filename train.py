"""Train one model, or with `-m` a whole sweep. The configs are in conf/."""

import hydra
from omegaconf import DictConfig


@hydra.main(version_base="1.3", config_path="conf", config_name="config")
def main(cfg: DictConfig) -> float:
    # Imported here so that `--help` and the sweep's driver don't wait for torch.
    from hetero.training import train

    return train(cfg)


if __name__ == "__main__":
    main()
