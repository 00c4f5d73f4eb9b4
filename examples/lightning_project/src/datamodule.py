import torch
from lightning import LightningDataModule
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, TensorDataset, random_split


class Digits(LightningDataModule):
    def __init__(self, batch_size: int) -> None:
        super().__init__()
        self.batch_size = batch_size

    def setup(self, stage: str) -> None:
        x, y = load_digits(return_X_y=True)
        digits = TensorDataset(torch.tensor(x / 16).float(), torch.tensor(y))
        # Not the trial's seed, so that all trials are scored on the same samples.
        generator = torch.Generator().manual_seed(0)
        self.train, self.val, self.test = random_split(digits, [1197, 300, 300], generator)

    def train_dataloader(self) -> DataLoader:
        return self._loader(self.train, shuffle=True)

    def val_dataloader(self) -> DataLoader:
        return self._loader(self.val)

    def test_dataloader(self) -> DataLoader:
        return self._loader(self.test)

    def _loader(self, samples: torch.utils.data.Dataset, shuffle: bool = False) -> DataLoader:
        # The global batch stays the same when a trial gets more workers.
        return DataLoader(samples, self.batch_size // self.trainer.world_size, shuffle=shuffle)
