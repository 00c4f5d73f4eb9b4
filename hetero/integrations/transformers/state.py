"""The state of a run that the `Trainer`'s checkpoint lacks: saves it, restores it and checks it."""

import functools
import inspect
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import accelerate
import numpy
import torch
from torch.utils.data import Dataset, Sampler
from transformers import EarlyStoppingCallback, PreTrainedModel, Trainer, TrainingArguments

from hetero.integrations import restoring
from hetero.integrations.attributes import AttributeKeeper, CantKeep, Changes
from hetero.integrations.digests import GENERATORS, SCALARS, digest
from hetero.integrations.modes import ModeKeeper
from hetero.integrations.rates import RateKeeper
from hetero.integrations.transformers import batch
from hetero.integrations.transformers.checkpoint import (
    ResumeState,
    read_rank_state,
    read_state,
    with_exported_states,
    write_rank_state,
)
from hetero.integrations.transformers.place import EpochBatches
from hetero.integrations.transformers.weights import WeightKeeper

_PERSISTENT = (
    "Under dataloader_persistent_workers, the loader's workers keep their random generators from "
    "one epoch to the next, and no checkpoint has those"
)
_OUT_OF_ORDER = "With dataloader_in_order off, the order of the batches is left to chance"
_OTHER_OPTIMIZER = "The task replaces its optimiser or scheduler, or their groups, while it trains"
_OTHER_WEIGHTS = "The model's {} isn't in the checkpoint, and has other values at each start"
_OTHER_ROWS = "The training data differ from one start of the task to the next"
_OTHER_BATCH = "The training data can't be taken back to the batch that an epoch had reached"
_CANT_CHANGE = (
    "The config has changed {} since the checkpoint, and a Trainer can't go on with that. Leave "
    "it as it was, or train anew."
)
_OF_ANY_MODULE = frozenset(vars(torch.nn.Module()))
# The trainer's attributes that the script's objects may refer to.
_TRAINERS = ("accelerator", "control", "eval_dataset", "lr_scheduler", "model_wrapped", "optimizer")
_MOST_ELEMENTS = 1 << 22
_MOST_WRAPPERS = 4
_KINDS_OF_A_PLACE = (*SCALARS, *GENERATORS, Dataset, Sampler, Iterator)


class RunState:
    """Follows one `train`. Make it after the callbacks' `on_train_begin`, on an unrestored model.

    Up to there a restarted run is like any other, so what differs later is the work of training.
    """

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self.weights = None if batch.is_sharded(trainer) else WeightKeeper(trainer)
        self._modes = ModeKeeper(trainer.model)
        # DeepSpeed has loaded its optimiser by now, over the config's numbers.
        self._rates = None
        if not trainer.is_deepspeed_enabled:
            self._rates = RateKeeper(trainer.optimizer, [trainer.lr_scheduler])
        self._data = _follow_data(trainer)
        self._attributes = _follow_training(trainer, self._data)
        self._optimizing = (trainer.optimizer, trainer.lr_scheduler, _groups(trainer))
        self.setup: dict[str, Any] = {
            "fixed": _fixed_settings(trainer),
            "rows": _rows(trainer.train_dataset),
        }
        self._batches: EpochBatches | None = None

    def check_loader(self) -> None:
        """Forbid restarts if no checkpoint could give the batches of an unbroken run."""
        args = self._trainer.args
        if args.dataloader_num_workers and args.dataloader_persistent_workers:
            restoring.forbid_restarts(_PERSISTENT)
        elif args.dataloader_num_workers > 1 and not args.dataloader_in_order:
            restoring.forbid_restarts(_OUT_OF_ORDER)

    def begin_epoch(self, loader: Any) -> EpochBatches:
        """What the epoch is to read its batches from."""
        self._batches = EpochBatches(loader, self._data)
        return self._batches

    def save(self, folder: Path) -> dict[str, Any]:
        """Write this rank's part. Returns the fields of a `ResumeState` that hold the rest."""
        trainer = self._trainer
        assert self._batches
        own = {"batches": self._batches.position()}
        flaw = self._batches.flaw
        try:
            own.update(attributes=self._attributes.changes(), data=self._data.changes())
        except CantKeep as error:
            flaw = str(error)
        if self._optimizing != (trainer.optimizer, trainer.lr_scheduler, _groups(trainer)):
            flaw = _OTHER_OPTIMIZER
        flaw = _of_any_rank(flaw)
        if flaw:
            restoring.forbid_restarts(flaw)
        write_rank_state(folder, trainer.args.process_index, own)
        if self.weights and trainer.is_world_process_zero():
            self.weights.add_to(folder)
        rates = self._rates.state_dict() if self._rates else {"settings": []}
        return {
            "settings": rates["settings"],
            "rates": rates,
            "modes": self._modes.state_dict(),
            "at_epoch_start": own["batches"]["at_start"]["global"],
            "flaw": flaw,
        }

    def restore(self, checkpoint: Path, saved: ResumeState) -> None:
        """Make the run as it was at the save, but for what the config has changed since."""
        trainer = self._trainer
        self._check_setup(saved)
        self.restore_model(checkpoint, saved)
        type(trainer)._load_optimizer_and_scheduler(trainer, str(checkpoint))
        if self._rates:
            self._rates.restore(saved.rates or {"settings": saved.settings})
        own = read_rank_state(checkpoint, trainer.args.process_index)
        if not own:
            for callback, exported in with_exported_states(trainer, read_state(checkpoint)):
                vars(callback).update(exported.get("attributes", {}))
        _restore_attributes(self._data, own.get("data", {}))
        type(trainer)._load_rng_state(trainer, str(checkpoint))

    def restore_model(self, checkpoint: Path, saved: ResumeState) -> None:
        """The part of `restore` that a test needs, and that holds for any data and optimiser."""
        if saved.modes:
            self._modes.restore(saved.modes)
        differing = self.weights.load(checkpoint) if self.weights else None
        _begin_again_for(differing and _OTHER_WEIGHTS.format(differing))
        own = read_rank_state(checkpoint, self._trainer.args.process_index)
        came_to_card = restoring.came_to_card(saved.at_epoch_start)
        _restore_attributes(self._attributes, own.get("attributes", {}), came_to_card)

    def go_on_in_epoch(
        self, checkpoint: Path, saved: ResumeState, skipped: int, is_split_alike: bool
    ) -> None:
        """Have the epoch that has begun go on after the batches that the checkpoint had seen."""
        trainer = self._trainer
        assert self._batches
        own = read_rank_state(checkpoint, trainer.args.process_index)
        is_exact = is_split_alike and bool(own)
        at_start = {"global": saved.at_epoch_start, "data": {}}
        reached = own.get("batches", {"at_start": at_start})
        if not is_exact:
            reached = {**reached, "count": skipped, "requests": [], "last": None}

        def finish(is_the_same_batch: bool) -> None:
            has_gone_wrong = is_exact and not saved.is_inherited and not is_the_same_batch
            _begin_again_for(_OTHER_BATCH if has_gone_wrong else None)
            self._data.restore(own.get("data", {}))
            type(trainer)._load_rng_state(trainer, str(checkpoint))

        self._batches.go_on_from(reached, finish)

    def _check_setup(self, saved: ResumeState) -> None:
        if saved.flaw:
            restoring.begin_again(saved.flaw)
        if not saved.setup:
            return
        now = self.setup["fixed"]
        changed = [name for name, value in saved.setup["fixed"].items() if now.get(name) != value]
        if changed and saved.is_inherited:
            restoring.stop_sweep(_CANT_CHANGE.format(changed[0]))
        if changed:
            restoring.begin_again(f"From one start of the task to the next, {changed[0]} changes")
        has_other_rows = saved.setup["rows"] != self.setup["rows"] and not saved.is_inherited
        # A script may give each rank its own rows, and only rank 0's are noted.
        is_comparable = len(saved.losses) == self._trainer.args.world_size
        is_sure = has_other_rows and is_comparable and self._trainer.is_world_process_zero()
        _begin_again_for(_OTHER_ROWS if is_sure else None)


def _restore_attributes(
    keeper: AttributeKeeper, changes: Changes, came_to_card: bool = False
) -> None:
    flaw = None
    try:
        keeper.restore(changes, came_to_card=came_to_card)
    except CantKeep as error:
        flaw = str(error)
    _begin_again_for(flaw)


def _of_any_rank(reason: str | None) -> str | None:
    return next(filter(None, accelerate.utils.gather_object([reason])), None)


def _begin_again_for(reason: str | None) -> None:
    """All ranks call it, and all begin again if any has a reason."""
    reason = _of_any_rank(reason)
    if reason:
        restoring.begin_again(reason)


def _groups(trainer: Any) -> list[int]:
    """The number of parameters in each of the optimiser's groups."""
    return [len(group["params"]) for group in getattr(trainer.optimizer, "param_groups", ())]


def _fixed_settings(trainer: Any) -> dict[str, object]:
    """What a checkpoint's optimiser and scheduler only fit as it is, by its name in a message."""
    optimizer = getattr(trainer.optimizer, "optimizer", trainer.optimizer)
    settings: dict[str, object] = {
        "the kind of optimiser (optim)": type(optimizer).__name__,
        "the kind of scheduler (lr_scheduler_type)": type(trainer.lr_scheduler).__name__,
    }
    if trainer.is_deepspeed_enabled:
        for name in ("learning_rate", "weight_decay", "adam_beta1", "adam_beta2"):
            settings[f"{name} under DeepSpeed"] = getattr(trainer.args, name)
    else:
        settings["the choice of parameters to optimise"] = _groups(trainer)
    return settings


def _rows(dataset: Any, depth: int = 0) -> object:
    """A digest of which rows a data set holds. To ask it for one could draw random numbers."""
    if isinstance(dataset, list | tuple | Mapping | torch.Tensor | numpy.ndarray):
        return digest(dataset)
    if isinstance(dataset, Dataset) and depth < _MOST_WRAPPERS:
        return [_rows(part, depth + 1) for part in getattr(dataset, "__dict__", {}).values()]
    # A table of pandas'.
    return digest(dataset.index.to_numpy()) if hasattr(type(dataset), "iloc") else None


def _follow_data(trainer: Any) -> AttributeKeeper:
    """The data set, the collator and the samplers."""
    loader = trainer.callback_handler.train_dataloader
    roots = {"train_dataset": trainer.train_dataset, "data_collator": trainer.data_collator}
    roots["train_dataloader"] = getattr(loader, "base_dataloader", loader)
    return AttributeKeeper(roots, _data_attributes, {**_model_parts(trainer), "trainer": trainer})


def _follow_training(trainer: Any, data: AttributeKeeper) -> AttributeKeeper:
    """The callbacks, the arguments, the model's modules and a subclass's part of the trainer."""
    roots: dict[str, object] = {"args": trainer.args}
    others = {**data.objects, **{name: getattr(trainer, name) for name in _TRAINERS}}
    others["state"] = trainer.state
    seen = Counter[str]()
    for callback in trainer.callback_handler.callbacks:
        name = type(callback).__name__
        path = f"{name}[{seen[name]}]" if seen[name] else name
        seen[name] += 1
        has_state = isinstance(callback, EarlyStoppingCallback) or not is_built_in(callback)
        (roots if has_state else others)[path] = callback
    if not batch.is_sharded(trainer):
        roots["trainer"] = trainer
        roots.update(trainer.model.named_modules(prefix="model"))
    return AttributeKeeper(roots, _training_attributes, others)


def is_built_in(callback: object) -> bool:
    return type(callback).__module__.startswith(("transformers.", "hetero."))


def _model_parts(trainer: Any) -> dict[str, object]:
    model = trainer.model
    return dict([*model.named_modules(prefix="model"), *model.named_parameters(prefix="model")])


def _training_attributes(owner: object) -> dict[str, Any]:
    found = vars(owner)
    if isinstance(owner, Trainer):
        return {name: found[name] for name in found if name not in _names_in_trainer()}
    if isinstance(owner, torch.nn.Module):
        # Libraries wrap and unwrap a module's methods as they go.
        found = {n: found[n] for n in found if n not in _OF_ANY_MODULE and not callable(found[n])}
    is_a_librarys = type(owner).__module__.startswith(("torch.", "transformers."))
    if is_a_librarys or isinstance(owner, PreTrainedModel | TrainingArguments):
        return {name: found[name] for name in found if not name.startswith("_")}
    return dict(found)


@functools.cache
def _names_in_trainer() -> frozenset[str]:
    """The names that the `Trainer`'s own code uses, and so none that a subclass has added."""
    methods = (inspect.unwrap(each) for each in vars(Trainer).values() if inspect.isfunction(each))
    return frozenset(vars(Trainer)).union(*(method.__code__.co_names for method in methods))


def _data_attributes(owner: object) -> dict[str, Any]:
    """Those that may say how far it has got. The rest are the data themselves, or a cache."""
    found = vars(owner)
    if isinstance(owner, torch.utils.data.DataLoader):
        return {name: found[name] for name in ("generator", "sampler", "batch_sampler")}
    return {name: value for name, value in found.items() if _may_be_a_place(value)}


def _may_be_a_place(value: Any) -> bool:
    if isinstance(value, torch.Tensor | numpy.ndarray):
        return value.ndim <= 1 and sum(value.shape) <= _MOST_ELEMENTS
    if isinstance(value, list):
        return all(isinstance(item, int | float | Dataset) for item in value[:1])
    return isinstance(value, _KINDS_OF_A_PLACE) or _is_a_wrapped(value)


def _is_a_wrapped(value: object) -> bool:
    """Whether it may be a collator or a transform inside another."""
    return callable(value) and not inspect.isroutine(value) and not hasattr(value, "__len__")
