import torch
from lightning import LightningModule
from torch import Tensor, nn
from torch.nn.functional import cross_entropy


class Classifier(LightningModule):
    def __init__(self, hidden: int, lr: float) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.net = nn.Sequential(nn.Linear(64, hidden), nn.ReLU(), nn.Linear(hidden, 10))

    def training_step(self, batch: list[Tensor]) -> Tensor:
        return self._score(batch, "train")

    def validation_step(self, batch: list[Tensor]) -> None:
        self._score(batch, "val")

    def test_step(self, batch: list[Tensor]) -> None:
        self._score(batch, "test")

    def configure_optimizers(self) -> dict[str, object]:
        optimizer = torch.optim.Adam(self.parameters(), lr=self.hparams.lr)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=2)
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": plateau, "monitor": "val_loss"},
        }

    def _score(self, batch: list[Tensor], stage: str) -> Tensor:
        x, y = batch
        scores = self.net(x)
        loss = cross_entropy(scores, y)
        accuracy = (scores.argmax(dim=1) == y).float().mean()
        # hetero records what rank 0 has, so the metrics are averaged over the ranks first.
        metrics = {f"{stage}_loss": loss, f"{stage}_accuracy": accuracy}
        self.log_dict(metrics, on_step=False, on_epoch=True, sync_dist=True)
        return loss
