"""Saves a `fit` so that it can go on as if it had never stopped, and has it go on.

Lightning loads its own part first. The rest is put back when the first epoch begins, after the
script's hooks, which take every start for the start of training.
"""

import contextlib
import copy
import inspect
import math
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch.utils.data import Subset

import hetero
from hetero.integrations import restoring
from hetero.integrations.attributes import AttributeKeeper, CantKeep, Changes
from hetero.integrations.digests import GENERATORS, digest
from hetero.integrations.lightning import early_stop, followed, obstacles, state, weights
from hetero.integrations.lightning.batches import (
    BatchPosition,
    EpochResumer,
    loader_generators,
    loaders_keep_their_place,
)
from hetero.integrations.lightning.parts import callbacks_of, loaders_of, scalars
from hetero.integrations.modes import ModeKeeper
from hetero.integrations.rates import RateKeeper
from hetero.worker.reporting import listener

FILE = "lightning.ckpt"
_KEY = "hetero"
# In the script's own checkpoints: the trial and the attempt that wrote one.
_WRITER = "hetero_attempt"
_OTHER_SPLIT = "The data are split in another way after a restart, since the split isn't seeded"
_CANT_CHANGE = (
    "The config has changed {} since the checkpoint, and fit can't go on with that. Leave it as it "
    "was, or train anew."
)


class FitKeeper:
    """Follows one call of `fit`, which goes on from `checkpoint` if there is one."""

    def __init__(self, trainer: Any, every: str, checkpoint: Path | None) -> None:
        self._trainer = trainer
        self._every = every
        self._checkpoint = checkpoint
        self._is_saving = False
        # Why the checkpoints can't be gone on from, once that is known.
        self._obstacle: str | None = None

        # Until training goes on: what the checkpoint has for all ranks, for each, and for this one.
        self._shared: dict[str, Any] | None = None
        self._ranks = _read_ranks(checkpoint) if checkpoint else []
        self._own = self._ranks[trainer.global_rank % len(self._ranks)] if self._ranks else {}
        if hetero.get_context().eval_only:
            self._own = _without_data(self._own)
        self._loaded_weights: weights.Copy = {}
        reached = BatchPosition(**self._own["batches"]) if "batches" in self._own else None
        self.batches = EpochResumer(trainer, reached)
        # The sums of an interrupted epoch, for which Lightning has no place yet.
        self.logged = self._own.get("logged", {})

        self._rates: list[RateKeeper] = []
        self._modes = ModeKeeper(trainer.lightning_module)
        self._structure: dict[str, object] = {}
        # The attributes as they were before any hook had run, and as training begins.
        self._built: AttributeKeeper | None = None
        self._attributes: dict[str, AttributeKeeper] = {}
        self._changed_by_sanity_check: dict[str, set[tuple[str, str]]] = {}
        self._data_at_iterator: dict[str, Changes] = {}

        for rank in self._ranks:
            self.forbid_restarts(rank.get("obstacle"))

    @property
    def is_restoring(self) -> bool:
        return self._shared is not None

    @property
    def _is_same_run(self) -> bool:
        """Not so under PBT and `hetero continue`, where the config may have changed."""
        return "run" in self._own and self._own["run"] == hetero.get_context().run_id

    @property
    def _has_same_ranks(self) -> bool:
        return len(self._ranks) == self._trainer.world_size

    def forbid_restarts(self, reason: str | None) -> None:
        if reason and not self._obstacle:
            self._obstacle = reason
            restoring.forbid_restarts(reason)

    # Saving.

    def save(self, folder: Path, mid_epoch: bool) -> None:
        trainer = self._trainer
        loop = trainer.fit_loop.epoch_loop
        self.forbid_restarts(obstacles.in_structure(trainer, self._structure))
        own: dict[str, Any] = {
            "generators": restoring.random_states(loader_generators(trainer)),
            "metrics": state.metric_states(trainer),
            "attributes": self._save_attributes(*self._attributes),
            "modes": self._modes.state_dict(),
            "rates": [keeper.state_dict() for keeper in self._rates],
            "fixed": _fixed_settings(trainer),
            "splits": self._splits(),
            "groups": state.parameter_groups(trainer),
            "updates": _updates_in_an_epoch(trainer),
            "limits": early_stop.limits(trainer),
            "validation_loaders": [_has_workers(each) for each in loaders_of(loop.val_loop)],
            "run": hetero.get_context().run_id,
            "obstacle": self._obstacle,
        }
        if mid_epoch:
            own["batches"] = self.batches.position()._asdict()
            own["logged"] = {**self.logged, **state.logged_sums(loop)}
            own["data_at_iterator"] = self._data_at_iterator
        is_manual = not trainer.lightning_module.automatic_optimization
        if is_manual or (mid_epoch and loop._should_accumulate()):
            own["gradients"] = state.gradients(trainer)
        (folder / f"rank{trainer.global_rank}.pickle").write_bytes(pickle.dumps(own))
        state.save_best_models(trainer, folder)
        state.save_logs(trainer, folder)
        self._is_saving = True
        try:
            trainer.save_checkpoint(folder / FILE, weights_only=False)
        finally:
            self._is_saving = False

    def add_to(self, checkpoint: dict[str, Any]) -> None:
        """Add to a checkpoint that Lightning is about to write.

        The script's own get no state, since it may train on from them after an early stop.
        """
        trainer = self._trainer
        if self._is_saving:
            checkpoint[_KEY] = {"metrics": scalars(trainer), "should_stop": trainer.should_stop}

    def _save_attributes(self, *names: str) -> dict[str, Changes]:
        if not self._obstacle:
            try:
                return {name: self._attributes[name].changes() for name in names}
            except CantKeep as error:
                self.forbid_restarts(f"The attribute {error}")
        return {}

    def _splits(self) -> list[object]:
        """Digests of which rows the training data have, where `random_split` has chosen them."""
        if self._trainer.reload_dataloaders_every_n_epochs:
            return []
        parts = self._attributes["data"].objects.values()
        return [digest(part.indices) for part in parts if isinstance(part, Subset)]

    # What stands in for methods of the trainer's checkpoint connector.

    def resume_start(self, path: Any = None, *given: Any, **named: Any) -> None:
        """Read the trial's checkpoint, in place of the one that the script asks for."""
        connector = self._trainer._checkpoint_connector
        resume_start = type(connector).resume_start
        if self._checkpoint:
            resume_start(connector, self._checkpoint / FILE, **trusting(resume_start))
            self._prepare(connector._loaded_checkpoint, self._checkpoint)
            return
        resume_start(connector, path, *given, **named)
        # A trial that begins again mustn't find its earlier self with `ckpt_path="last"`.
        context = hetero.get_context()
        run, attempt = connector._loaded_checkpoint.get(_WRITER, (None, None))
        if run == context.run_id and attempt != context.attempt:
            connector._loaded_checkpoint = {}
            connector._ckpt_path = None

    def restore_modules_and_callbacks(self, *given: Any, **named: Any) -> None:
        trainer = self._trainer
        connector = trainer._checkpoint_connector
        if self._checkpoint and trainer.precision == "64-true":
            trainer.lightning_module.double()  # or the weights are rounded as they load
        type(connector)._restore_modules_and_callbacks(connector, *given, **named)
        self._built = followed.follow(trainer)["training"]
        if self.is_restoring:
            self._loaded_weights = weights.copy_of(trainer.lightning_module)
            for callback in callbacks_of(trainer, "BaseFinetuning"):
                # It would replace the optimiser's groups, and with them the config's numbers.
                callback._restarting = False

    def restore_training_state(self) -> None:
        trainer = self._trainer
        connector = trainer._checkpoint_connector
        self._check_fixed_settings()
        self._modes = ModeKeeper(trainer.lightning_module)
        self._rates = [RateKeeper(each, _schedulers(trainer, each)) for each in trainer.optimizers]
        state.add_parameter_groups(trainer, self._own.get("groups", []))
        type(connector).restore_training_state(connector)
        if self._shared is None:
            return
        # The first release kept only the optimisers' settings.
        settings = [{"settings": each} for each in self._shared.get("settings", ())]
        for index, saved in enumerate(self._own.get("rates", settings)[: len(self._rates)]):
            self._rates[index].restore(saved, self._pace(trainer.optimizers[index]))
        if trainer.fit_loop._combined_loader_states_to_load:
            # `estimated_stepping_batches` may have set the loaders up before they had their states.
            trainer.fit_loop._combined_loader = None

    def _check_fixed_settings(self) -> None:
        now = _fixed_settings(self._trainer)
        for name, then in self._own.get("fixed", {}).items():
            if then != now[name] and self._is_same_run:
                restoring.begin_again(f"From one start of the task to the next, {name} changes")
            if then != now[name]:
                restoring.stop_sweep(_CANT_CHANGE.format(name))

    def _prepare(self, loaded: dict[str, Any], checkpoint: Path) -> None:
        """Read what `add_to` has added, and mend the callbacks' states before they load."""
        trainer = self._trainer
        if _KEY not in loaded:
            return
        self._shared = shared = loaded[_KEY]
        states = loaded["callbacks"]
        if "modes" not in self._own and callbacks_of(trainer, "BaseFinetuning"):
            restoring.begin_again("The checkpoint doesn't say which layers had been unfrozen")
        if self._every == "epoch" and "run" not in self._own and _is_of_a_later_fit(loaded):
            restoring.begin_again(obstacles.SEVERAL_FITS)
        for callback in callbacks_of(trainer, "SpikeDetection"):
            states.pop(callback.state_key, None)  # it fails to load, and is kept as attributes
        state.restore_best_models(trainer, checkpoint, states, self.best_is_void)
        trainer.should_stop = early_stop.follow_config(
            trainer, states, shared["should_stop"], self._own.get("limits")
        )

    @property
    def best_is_void(self) -> bool:
        return self._shared is not None and restoring.best_is_void(self._shared["metrics"])

    def _pace(self, optimizer: Any) -> float:
        """How much more often than before the save its schedulers step in an epoch."""
        configs = self._trainer.lr_scheduler_configs
        intervals = [each.interval for each in configs if each.scheduler.optimizer is optimizer]
        then = self._own.get("updates")
        now = _updates_in_an_epoch(self._trainer)
        return now / then if "step" in intervals and then and now else 1.0

    # What the loops call.

    def on_sanity_check_start(self) -> None:
        self._attributes = followed.follow(self._trainer)

    def on_sanity_check_end(self) -> None:
        """What that check changes counts as trained, since a restart checks other weights."""
        for name, keeper in self._attributes.items():
            self._changed_by_sanity_check[name] = set(keeper.changed())

    def watch_validation_data(self) -> None:
        trainer = self._trainer
        if "validation" not in self._attributes:
            training = self._attributes["training"]
            self._attributes["validation"] = followed.follow_validation_data(trainer, training)
            self.forbid_restarts(obstacles.in_loaders(trainer.fit_loop.epoch_loop.val_loop))

    def restore_metrics(self) -> None:
        if self._shared:
            self._trainer.callback_metrics.update(self._shared["metrics"])

    @contextlib.contextmanager
    def starting(self) -> Iterator[None]:
        """Surrounds the hooks with which training starts, and puts back what was saved."""
        trainer = self._trainer
        with self._keeping_rates():
            yield
        if self.is_restoring:
            self._start_validation_workers()
        self.forbid_restarts(obstacles.in_loaders(trainer.fit_loop))
        self._structure = obstacles.structure(trainer)
        self._attributes = followed.follow(trainer)
        for name, changed in self._changed_by_sanity_check.items():
            self._attributes[name].kept |= changed
        if self._built:
            followed.keep_tensors_made_since(self._built, self._attributes["training"])
            self._built = None
        if loaders_of(trainer.fit_loop.epoch_loop.val_loop):
            self.watch_validation_data()
        if self.is_restoring:
            _forget_restart(trainer.fit_loop)
            if not self.batches.is_resuming:
                self.restore()

    def begin_epoch(self) -> None:
        loop = self._trainer.fit_loop
        if not self.is_restoring:
            type(loop).on_advance_start(loop)
            return
        # An interrupted epoch's hooks run again, since this process hasn't had them.
        for progress in (loop.epoch_progress.total, loop.epoch_progress.current):
            progress.ready = progress.processed
            progress.started = progress.processed
        self._restore_attributes("attributes", loaders=False)
        try:
            with self._keeping_rates():
                type(loop).on_advance_start(loop)
        except Exception as error:
            restoring.begin_again(f"The hook on_train_epoch_start can't run twice: {error!r}")

    def begin_batches(self, fetcher: Any) -> None:
        trainer = self._trainer
        # Such a loader has loaded its own state, and moved on from it.
        is_ahead = self.is_restoring and loaders_keep_their_place(trainer)
        if self._every == "validation" and trainer.current_epoch:
            if self.is_restoring and not is_ahead:
                self._restore_attributes("data_at_iterator")
            self._data_at_iterator = self._save_attributes("data")
        self.batches.begin(fetcher, self._is_same_run and self._has_same_ranks)
        self.restore(loaders=not is_ahead)

    def restore(self, loaders: bool = True) -> None:
        """Put back, once, what Lightning doesn't load. `loaders` includes the training data."""
        if not self.is_restoring:
            return
        trainer = self._trainer
        loop = trainer.fit_loop
        own = self._own
        assert self._checkpoint
        weights.put_back(trainer.lightning_module, self._loaded_weights)
        if "modes" in own:
            self._modes.restore(own["modes"])
        self._restore_attributes("attributes", loaders)
        if self._has_same_ranks:
            if self._is_same_run and own["splits"] != self._splits():
                restoring.begin_again(_OTHER_SPLIT)
            state.restore_gradients(trainer, own.get("gradients", {}))
        if self._ranks and not self.best_is_void:
            state.restore_metric_states(trainer, [rank["metrics"] for rank in self._ranks])
        state.restore_logs(trainer, self._checkpoint)
        if trainer.global_rank < len(self._ranks):
            restoring.restore_random_states(own["generators"], loader_generators(trainer))
        # Loaders that are made anew for each epoch have to be made with what was just put back.
        loop._last_train_dl_reload_epoch = -math.inf
        loop.epoch_loop.val_loop._last_val_dl_reload_epoch = -math.inf
        if trainer.should_stop and not self._is_same_run:
            restoring.remark(early_stop.notice(trainer))
        self.restore_metrics()
        self._shared = None
        self._ranks = []
        self._own = {}
        self._loaded_weights = {}

    def _restore_attributes(self, key: str, loaders: bool = True) -> None:
        void = self._void_values()

        def is_wanted(path: str) -> bool:
            if path.startswith(followed.TRAIN_LOADER):
                return loaders and (self._has_same_ranks or "sampler" not in path)
            return True

        def skip(value: Any) -> bool:
            if isinstance(value, GENERATORS):
                return not self._has_same_ranks
            is_scalar = isinstance(value, float) or getattr(value, "shape", None) == ()
            return is_scalar and any(math.isclose(value, one, rel_tol=1e-6) for one in void)

        for name, changes in self._own.get(key, {}).items():
            wanted = {path: changes[path] for path in changes if is_wanted(path)}
            # The data stay on the CPU.
            came_to_card = name == "training" and restoring.came_to_card(self._own["generators"])
            try:
                if name in self._attributes:
                    self._attributes[name].restore(wanted, skip, came_to_card)
            except CantKeep as error:
                restoring.begin_again(f"The attribute {error}")

    def _void_values(self) -> list[float]:
        """The objective's values, if they no longer count. A best in an attribute is one."""
        trial = listener()
        if not (trial and self._shared and self.best_is_void):
            return []
        return [float(self._shared["metrics"][name]) for name in trial.sweep.metrics]

    @contextlib.contextmanager
    def _keeping_rates(self) -> Iterator[None]:
        """Undoes what hooks do to the optimisers at a restart: the checkpoint has it already."""
        if not self.is_restoring:
            yield
            return
        trainer = self._trainer
        schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
        places = [copy.copy(scheduler.state_dict()) for scheduler in schedulers]
        groups = [(group, dict(group)) for one in trainer.optimizers for group in one.param_groups]
        moments = [(each.state, dict(each.state)) for each in trainer.optimizers]
        yield
        for scheduler, place in zip(schedulers, places, strict=True):
            scheduler.load_state_dict(place)
        for changed, as_it_was in (*groups, *moments):
            changed.update(as_it_was)

    def _start_validation_workers(self) -> None:
        """Persistent workers draw their seed only once, so they must start before the restore."""
        started = self._own.get("validation_loaders")
        trainer = self._trainer
        if not started:
            return
        loop = trainer.fit_loop.epoch_loop.val_loop
        trainer.validating = True
        loop.setup_data()
        trainer.training = True
        for loader, had_workers in zip(loaders_of(loop), started, strict=False):
            if had_workers and getattr(loader, "persistent_workers", False):
                iter(loader)


def sign(checkpoint: dict[str, Any]) -> None:
    """Note in a checkpoint which attempt has written it."""
    context = hetero.get_context()
    if _KEY not in checkpoint:
        checkpoint[_WRITER] = [context.run_id, context.attempt]


def trusting(load: Any) -> dict[str, bool]:
    """Arguments to load a file that the trial wrote, whose hyperparameters may be any objects."""
    return {"weights_only": False} if "weights_only" in inspect.signature(load).parameters else {}


def _read_ranks(checkpoint: Path) -> list[dict[str, Any]]:
    """What each rank has saved. Empty for a checkpoint of format 1, which has no such files."""
    if not (checkpoint / FILE).exists():
        raise FileNotFoundError(
            f"The trial's checkpoint {checkpoint} has no {FILE}, so the Report callback didn't "
            "write it. With that callback, don't pass save= to hetero.report yourself."
        )
    count = len(list(checkpoint.glob("rank*.pickle")))
    return [pickle.loads((checkpoint / f"rank{n}.pickle").read_bytes()) for n in range(count)]


def _without_data(own: dict[str, Any]) -> dict[str, Any]:
    """A rank's state for a run that only tests the weights, perhaps on other data."""
    kept = {key: own[key] for key in own.keys() - {"batches", "validation_loaders", "fixed"}}
    attributes = own.get("attributes", {})
    return {**kept, "attributes": {"training": attributes.get("training", {})}} if own else {}


def _is_of_a_later_fit(loaded: dict[str, Any]) -> bool:
    """For a checkpoint of the first release, which doesn't say: it has fewer epochs than steps."""
    return bool(loaded["epoch"] < hetero.get_context().step)


def _fixed_settings(trainer: Any) -> dict[str, object]:
    """What the optimisers' and schedulers' states only fit as it is, by its name in a message."""
    optimizers = trainer.optimizers
    settings: dict[str, object] = {
        "the kind of optimiser": [type(each).__name__ for each in optimizers],
        "the number of learning-rate schedulers": len(trainer.lr_scheduler_configs),
    }
    for name in ("amsgrad", "centered", "nesterov"):
        options = (getattr(each, "defaults", {}) for each in optimizers)
        settings[f"the optimiser's {name}"] = [each.get(name) for each in options]
    return settings


def _schedulers(trainer: Any, optimizer: Any) -> list[Any]:
    schedulers = (config.scheduler for config in trainer.lr_scheduler_configs)
    return [scheduler for scheduler in schedulers if scheduler.optimizer is optimizer]


def _updates_in_an_epoch(trainer: Any) -> int | None:
    batches = trainer.num_training_batches
    return math.ceil(batches / trainer.accumulate_grad_batches) if math.isfinite(batches) else None


def _has_workers(loader: Any) -> bool:
    return getattr(loader, "_iterator", None) is not None


def _forget_restart(loop: Any) -> None:
    """Keep Lightning from restarting the epoch in its own way.

    That way begins the loader anew, and with `max_steps` is taken for any checkpoint.
    """
    for part in (loop, loop.epoch_loop, loop.epoch_loop.val_loop):
        # This also makes it draw the batches anew, after the sampler has been told the epoch.
        part._restarting = part._loaded_from_state_dict = part._resuming_from_checkpoint = False
        part.reset_restart_stage()
