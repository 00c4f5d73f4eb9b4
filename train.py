"""Train one model, or with `-m` a whole sweep. The configs are in conf/."""

import hydra
from omegaconf import DictConfig

# Hydra 1.3 warns without version_base, and 1.4 warns with it.
VERSION: dict = {"version_base": "1.3"} if hydra.__version__.startswith("1.3.") else {}


@hydra.main(config_path="conf", config_name="config", **VERSION)
def main(cfg: DictConfig) -> float:
    # Imported here so that `--help` and the sweep's driver don't wait for torch.
    from hetero.training import train

    return train(cfg)


if __name__ == "__main__":
    main()
