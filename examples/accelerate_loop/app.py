"""An accelerate loop that makes the same updates on any number of workers that divides its batch.

python app.py
python app.py -m lr=0.003,0.01 hydra.sweeper.resources.workers=2
"""

import hydra
import torch
from accelerate import Accelerator, DataLoaderConfiguration
from accelerate.utils import set_seed
from omegaconf import DictConfig
from torch.utils.data import DataLoader, TensorDataset

import hetero


@hydra.main(version_base="1.3", config_path="conf", config_name="config")
def main(cfg: DictConfig) -> None:
    # The workers split each batch, and an epoch's order follows from its number.
    batches = DataLoaderConfiguration(split_batches=True, use_seedable_sampler=True)
    accelerator, context = Accelerator(dataloader_config=batches), hetero.get_context()
    x = torch.randn(256, 4, generator=torch.Generator().manual_seed(0))
    y = x.sum(1, keepdim=True).sin()
    set_seed(context.seed)
    model = torch.nn.Sequential(
        torch.nn.Linear(4, 16),
        torch.nn.Tanh(),
        torch.nn.Dropout(cfg.dropout),
        torch.nn.Linear(16, 1),
    )
    optimizer = torch.optim.SGD(model.parameters(), cfg.lr, momentum=0.9)
    loader = DataLoader(TensorDataset(x[:192], y[:192]), cfg.batch_size, shuffle=True)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    if context.checkpoint:
        accelerator.load_state(context.checkpoint)

    for epoch in range(context.step, cfg.epochs):
        loader.set_epoch(epoch)
        model.train()
        for inputs, targets in loader:
            optimizer.zero_grad()
            accelerator.backward((model(inputs) - targets).square().mean())
            optimizer.step()
        model.eval()
        with torch.no_grad():
            inputs, targets = x[192:].to(accelerator.device), y[192:].to(accelerator.device)
            metrics = {"val_loss": (model(inputs) - targets).square().mean()}
        hetero.report(metrics, save=accelerator.save_state, total=cfg.epochs, collective=True)


if __name__ == "__main__":
    main()
