"""Fits a line with Ray Train and Ray Data. The trainer takes its placement from the sweep.

python app.py -m
"""

import tempfile
from pathlib import Path
from typing import Any

import hydra
import ray.data
import ray.train
import torch
from omegaconf import DictConfig
from ray.train.torch import TorchConfig, TorchTrainer, prepare_model

import hetero
from hetero.integrations.ray_train import Report


def train(config: dict[str, Any]) -> None:
    torch.manual_seed(0)
    line = torch.nn.Linear(1, 1)
    if config["checkpoint"]:
        line.load_state_dict(torch.load(config["checkpoint"] / "line.pt"))
    model = prepare_model(line)
    optimizer = torch.optim.SGD(model.parameters(), lr=config["lr"])
    shard = ray.train.get_dataset_shard("train")
    batches = list(shard.iter_torch_batches(batch_size=16, dtypes=torch.float32))
    for _ in range(config["first_epoch"], config["epochs"]):
        for batch in batches:
            loss = ((model(batch["x"][:, None])[:, 0] - batch["y"]) ** 2).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        with tempfile.TemporaryDirectory() as folder:
            torch.save(line.state_dict(), Path(folder, "line.pt"))
            first = ray.train.get_context().get_world_rank() == 0
            checkpoint = ray.train.Checkpoint.from_directory(folder) if first else None
            ray.train.report({"loss": loss.item()}, checkpoint=checkpoint)


@hydra.main(version_base="1.3", config_path="conf", config_name="config")
def main(cfg: DictConfig) -> None:
    context = hetero.get_context()
    # Ray Data would cut so few rows into dozens of blocks, and start a process for many of them.
    data = ray.data.range(64, override_num_blocks=2)
    data = data.map(lambda row: {"x": row["id"] / 64, "y": row["id"] / 32 + 1})
    TorchTrainer(
        train,
        train_loop_config={
            "lr": cfg.lr,
            "epochs": cfg.epochs,
            "checkpoint": context.checkpoint,
            "first_epoch": context.step,
        },
        datasets={"train": data},
        scaling_config=context.scaling_config,
        torch_config=TorchConfig(backend=context.backend),
        run_config=ray.train.RunConfig(
            storage_path=str(context.folder),
            callbacks=[Report(total=cfg.epochs)],
            checkpoint_config=ray.train.CheckpointConfig(num_to_keep=2),
        ),
    ).fit()


if __name__ == "__main__":
    main()
