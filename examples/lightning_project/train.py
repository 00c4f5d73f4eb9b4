"""A typical Lightning and Hydra project. Only the config mentions hetero.

python train.py
python train.py -m model.lr=1e-3,1e-2 workers=2
"""

import hydra
import lightning
from hydra.utils import instantiate
from omegaconf import DictConfig


@hydra.main(version_base="1.3", config_path="conf", config_name="config")
def main(cfg: DictConfig) -> float:
    lightning.seed_everything(cfg.seed)
    model, data = instantiate(cfg.model), instantiate(cfg.data)
    callbacks = [instantiate(callback) for callback in cfg.callbacks.values()]
    trainer = instantiate(cfg.trainer, _partial_=True)(callbacks=callbacks)
    trainer.fit(model, datamodule=data)
    val_loss = trainer.callback_metrics["val_loss"].item()
    trainer.test(model, datamodule=data)
    return val_loss


if __name__ == "__main__":
    main()
