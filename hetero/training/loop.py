"""The task: train, validate and report, one epoch to a step; then test the epoch that scores.

Randomness is a function of seed, epoch and rank. No generator's state outlives an epoch, so a
checkpoint holds none and fits any device and any number of workers.
"""

import logging
import random
from functools import partial

import numpy as np
import torch
from omegaconf import DictConfig
from torch import nn

import hetero
from hetero.training import checkpoint, parallel
from hetero.training.build import build_criterion, build_data, build_model, build_optimizer
from hetero.training.checkpoint import BestEpoch, read_best_rule
from hetero.training.criteria import Criterion
from hetero.training.data.encoding import recording
from hetero.training.epoch import evaluate, fit, read_clip_limit
from hetero.training.errors import whole_number
from hetero.training.samples import Samples
from hetero.worker.reporting import listener

log = logging.getLogger("hetero.training")

# What a derived seed is for. The numbers go into the seeds, so they must not change.
_SETUP, _ORDER, _EPOCH, _TEST = range(4)


def train(cfg: DictConfig) -> float:
    """Train the model that `cfg` describes, and return its final validation loss."""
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
    clip = read_clip_limit(cfg.trainer.get("clip_per_sample"))

    tested = context.checkpoint if context.eval_only else None
    with recording(checkpoint.read_encoding(tested) if tested else None) as encoding:
        # A data target that splits at random must give every trial the same held-out sets.
        _seed_setup(0)
        data = build_data(cfg)
        criterion = build_criterion(data.training)
        _seed_setup(seed)
        model = build_model(cfg, data, context.device)
    optimizer = build_optimizer(cfg, model)
    metrics: dict[str, float] = {}
    rule = None if data.test is None else read_best_rule()
    best = None
    if context.checkpoint:
        metrics, best = checkpoint.load(context.checkpoint, model, optimizer)
        if context.scores_anew or context.eval_only:
            best = None
    example, _ = data.training.batch(torch.tensor([0, 0]))
    replica = parallel.replicate(model, example, context)

    for epoch in range(context.step, 0 if context.eval_only else epochs):
        _seed_epoch(seed, epoch, context.rank)
        batches = _sample_order(seed, epoch, len(data.training)).split(batch_size)
        train_loss = fit(replica, optimizer, criterion, data.training, batches, clip, context)
        measured = evaluate(model, criterion, data.validation, batch_size, context)
        metrics = {"train_loss": train_loss, **_prefixed("val", measured)}
        if rule is not None:
            best = rule.update(best, epoch + 1, metrics, model)
        _log(f"epoch {epoch + 1}/{epochs}", metrics, context)
        save = partial(
            checkpoint.save,
            model=model,
            optimizer=optimizer,
            criterion=criterion,
            encoding=encoding,
            metrics=metrics,
            best=best,
        )
        hetero.report(metrics, save=save, total=epochs)

    if context.eval_only:  # the checkpoint's are of the old validation set
        metrics = _prefixed("val", evaluate(model, criterion, data.validation, batch_size, context))
    if data.test is not None:
        _test(model, best if rule else None, criterion, data.test, batch_size, context)
    return metrics["val_loss"]


def _test(
    model: nn.Module,
    best: BestEpoch | None,
    criterion: Criterion,
    samples: Samples,
    batch_size: int,
    context: hetero.Context,
) -> None:
    """Report the test metrics of the `best` epoch, or else of the last."""
    heading = "test of the checkpoint" if context.eval_only else "test of the last epoch"
    if best is not None:
        model.load_state_dict(best.model)
        heading = f"test of the best epoch, {best.epoch}"
    if trial := listener():
        trial.deliver_best(best is not None)
    _seed_test(context.rank)
    metrics = _prefixed("test", evaluate(model, criterion, samples, batch_size, context))
    _log(heading, metrics, context)
    hetero.report(metrics, final=True)


def _prefixed(prefix: str, metrics: dict[str, float]) -> dict[str, float]:
    return {f"{prefix}_{name}": value for name, value in metrics.items()}


def _log(heading: str, metrics: dict[str, float], context: hetero.Context) -> None:
    if context.rank == 0:
        values = "  ".join(f"{name} {value:.4f}" for name, value in metrics.items())
        log.info("%s  %s", heading, values)


def _seed_setup(seed: int) -> None:
    """Seed the global generators alike on all ranks."""
    _seed_globals(_derive_seed(seed, _SETUP))


def _seed_epoch(seed: int, epoch: int, rank: int) -> None:
    """Seed dropout and augmentation, differently on each rank."""
    _seed_globals(_derive_seed(seed, _EPOCH, epoch, rank))


def _seed_test(rank: int) -> None:
    """Seed a test set's random transforms alike in all trials."""
    _seed_globals(_derive_seed(0, _TEST, rank))


def _sample_order(seed: int, epoch: int, size: int) -> torch.Tensor:
    generator = torch.Generator().manual_seed(_derive_seed(seed, _ORDER, epoch))
    return torch.randperm(size, generator=generator)


def _derive_seed(seed: int, *purpose: int) -> int:
    return int(np.random.SeedSequence(seed, spawn_key=purpose).generate_state(1)[0])


def _seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
