"""The task: train, validate and report, one epoch to a step."""

import logging
from functools import partial

import torch
from omegaconf import DictConfig

import hetero
from hetero.training import checkpoint, clipping, parallel, seeding
from hetero.training.build import build_data, build_model, build_optimizer
from hetero.training.epoch import fit, validate
from hetero.training.errors import whole_number

log = logging.getLogger("hetero.training")


def train(cfg: DictConfig) -> float:
    """Train the classifier that `cfg` describes, and return its final validation loss."""
    context = hetero.get_context()
    torch.set_num_threads(context.cpus)
    device = torch.device(context.device)
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
        torch.backends.cudnn.deterministic = True
    with parallel.process_group(context):
        return _run(cfg, context)


def _run(cfg: DictConfig, context: hetero.Context) -> float:
    seed = whole_number("seed", cfg.seed, 0)
    epochs = whole_number("trainer.epochs", cfg.trainer.epochs, 1)
    batch_size = whole_number("trainer.batch_size", cfg.trainer.batch_size, 1)
    clip = clipping.read_limit(cfg.trainer.get("clip_per_sample"))

    # A data target that splits at random must give every trial the same validation set.
    seeding.seed_setup(0)
    training, validation = build_data(cfg)
    seeding.seed_setup(seed)
    model = build_model(cfg, training, validation, context.device)
    optimizer = build_optimizer(cfg, model)
    metrics = checkpoint.load(context.checkpoint, model, optimizer) if context.checkpoint else {}
    replica = parallel.replicate(model, training.batch(torch.tensor([0, 0]))[0], context)

    for epoch in range(context.step, epochs):
        seeding.seed_epoch(seed, epoch, context.rank)
        batches = seeding.sample_order(seed, epoch, len(training)).split(batch_size)
        train_loss = fit(replica, optimizer, training, batches, clip, context)
        val_loss, val_accuracy = validate(model, validation, batch_size, context)
        metrics = {"train_loss": train_loss, "val_loss": val_loss, "val_accuracy": val_accuracy}
        if context.rank == 0:
            values = "  ".join(f"{name} {value:.4f}" for name, value in metrics.items())
            log.info("epoch %d/%d  %s", epoch + 1, epochs, values)
        save = partial(checkpoint.save, model=model, optimizer=optimizer, metrics=metrics)
        hetero.report(metrics, save=save, total=epochs)
    return metrics["val_loss"]
