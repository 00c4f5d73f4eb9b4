"""A small Lightning app, in which whatever a restart loses shows in the weights."""

import lightning.pytorch as pl
import torch
from torch.utils.data import DataLoader, TensorDataset

from hetero.integrations.lightning import Report

X = torch.linspace(-1, 1, 16).reshape(8, 2)
DATA = TensorDataset(X, X.sum(dim=1, keepdim=True).sin())


class Net(pl.LightningModule):
    def __init__(self):
        super().__init__()
        layers = (torch.nn.Linear(2, 4), torch.nn.BatchNorm1d(4), torch.nn.Dropout(0.2))
        self.backbone = torch.nn.Sequential(*layers)
        self.head = torch.nn.Linear(4, 1)
        self.lr = 0.05
        self.batch_size = 2
        self.data = DATA

    def loss(self, batch):
        return (self.head(self.backbone(batch[0].to(self.dtype))) - batch[1]).square().mean()

    def training_step(self, batch):
        loss = self.loss(batch)
        self.log("train_loss", loss, on_step=False, on_epoch=True)
        self.log("rate", self.trainer.optimizers[0].param_groups[-1]["lr"])
        return loss

    def validation_step(self, batch):
        self.log_dict({"val_loss": self.loss(batch), "flat": 1.0})

    def test_step(self, batch):
        self.log("test_loss", self.loss(batch))

    def configure_optimizers(self):
        adam = torch.optim.Adam([each for each in self.parameters() if each.requires_grad], self.lr)
        return [adam], [torch.optim.lr_scheduler.ExponentialLR(adam, 0.9)]

    def train_dataloader(self):
        return DataLoader(self.data, self.batch_size, shuffle=True)

    def val_dataloader(self):
        return DataLoader(DATA, 4)

    def test_dataloader(self):
        return DataLoader(DATA, 4)


def trainer_with(*callbacks, every="epoch", **options):
    """`every=None` leaves `Report` out."""
    has_own = any(isinstance(each, pl.callbacks.Checkpoint) for each in callbacks)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    options = {"max_epochs": 3, "enable_checkpointing": has_own, **quiet, **options}
    report = [Report(every)] if every else []
    return pl.Trainer(accelerator="cpu", callbacks=[*report, *callbacks], **options)


def fit(*callbacks, model=Net, **options):
    pl.seed_everything(0, verbose=False)
    trainer = trainer_with(*callbacks, **options)
    trainer.fit(model())
    return trainer


def weights(trainer):
    return {name: each.tolist() for name, each in trainer.lightning_module.state_dict().items()}
