"""Sees to it that a trial's objective, closing metrics and checkpoint are of the same weights.

It knows each step's weights by their digest, so it doesn't matter how a task comes by the weights
that it tests: `ckpt_path`, `load_from_checkpoint`, or a callback that puts the best ones back.
"""

import enum
import math
import pickle
import shutil
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch

import hetero
from hetero.integrations import restoring
from hetero.integrations.lightning import weights
from hetero.integrations.lightning.checkpoint import FILE, trusting
from hetero.integrations.lightning.parts import is_a, numbers
from hetero.record.checkpoints import Checkpoints, link_or_copy
from hetero.worker.context import SweepInfo
from hetero.worker.reporting import TrialLink

_RECORD = "weights.pickle"
# In the checkpoint of a step that a test has added: the checkpoint from which `fit` goes on.
_OF_THE_FIT = "fit"

_NO_LAST = (
    "A trial is scored at its last step, but its task tests other weights, and that step has no "
    "checkpoint to test in their place. Raise keep_checkpoints, or test the model as fit leaves it."
)
_NOT_THE_MODEL = (
    "The weights of the step that scores a trial don't fit the model that its task tests: {}. "
    "Leave hydra.sweeper.score unset, or test the model that was trained."
)
_STANDS_IN = (
    "hydra.sweeper.score is {0}, so test runs on the weights of a trial's {0} step, in place of "
    "those that the task asks for."
)
_ONLY_THE_SCORED = (
    "Under --from-checkpoint, test runs on the weights that have scored the winner's run, in place "
    "of those that the task asks for."
)
_OTHER_FIT = (
    "hydra.sweeper.score is best, and a trial's best step is of an earlier fit than the model that "
    "it tests, so the test's metrics aren't recorded. Test each model after its own fit."
)
_UNKNOWN = (
    "The task tests weights that were never validated, so its closing metrics would describe "
    "another model than its objective does. Call trainer.validate on those weights before "
    "trainer.test, or make a test metric the objective."
)
# Their parameters have other shapes from one call of the trainer to the next.
_SHARDING = ("DeepSpeedStrategy", "FSDPStrategy", "ModelParallelStrategy")
_NO_ROOM = (
    "The task tests weights that none of its steps had, such as a best within an epoch, and the "
    "scheduler's max_t leaves no step for them. So test runs on the last step's weights. To score "
    "the task's own, raise max_t by one."
)


@dataclass
class Record:
    """What a trial's calls of `fit` have done so far. Weights are known by their digests."""

    steps: int = 0
    fits: int = 0
    # A step has two digests where a callback validates an average of the weights.
    last: tuple[int, ...] = ()
    best: tuple[int, ...] = ()
    best_value: float | None = None
    best_fit: int = 1
    # The metrics of all weights that were validated.
    validated: dict[int, dict[str, float]] = field(default_factory=dict)
    has_tested: bool = False
    # Whether the objective is one of the steps' metrics, and not a test's or the task's result.
    is_scored: bool = False
    # Whether it has the digests of all steps. A checkpoint of the first release has none.
    is_whole: bool = True

    def count_steps(self, trainer: Any, trial: TrialLink) -> None:
        """The script may make steps of its own, which only rank 0 counts."""
        self.steps = trainer.strategy.broadcast(trial.steps)

    def add_step(
        self,
        digests: tuple[int, ...],
        metrics: dict[str, float],
        mark: bool | None,
        sweep: SweepInfo,
    ) -> None:
        """`mark` says whether it is the best by the task's own rule, if that has one."""
        self.steps += 1
        self.last = digests
        self.is_scored |= bool(sweep.metrics) and all(name in metrics for name in sweep.metrics)
        is_best = mark
        if mark is None or sweep.score:
            value = metrics.get(sweep.metrics[0], math.nan) if sweep.metrics else math.nan
            value = -value if sweep.maximize else value
            is_best = math.isfinite(value) and (self.best_value is None or value < self.best_value)
            if is_best:
                self.best_value = value
        if is_best:
            self.best = digests
            self.best_fit = self.fits

    def save(self, folder: Path) -> None:
        names = ("last", "best", "best_value", "validated", "is_scored", "is_whole")
        (folder / _RECORD).write_bytes(pickle.dumps({name: vars(self)[name] for name in names}))

    def load(self, checkpoint: Path) -> None:
        if (checkpoint / _RECORD).exists():
            vars(self).update(pickle.loads((checkpoint / _RECORD).read_bytes()))
        else:
            self.is_whole = False

    def forget_best(self) -> None:
        self.best = ()
        self.best_value = None


# The trial that this process works for, and its record, which all its trainers share.
_current: tuple[TrialLink, Record] | None = None


def record_of(trial: TrialLink) -> Record:
    global _current
    if _current is None or _current[0] is not trial:
        record = Record()
        if _shared_file().exists():
            attempt, shared = pickle.loads(_shared_file().read_bytes())
            if attempt == hetero.get_context().attempt:
                record = Record(**shared)
        _current = (trial, record)
    return _current[1]


def share(trainer: Any) -> None:
    """Leave the record for the processes that the next call of a trainer starts."""
    if _current and _starts_its_ranks(trainer) and trainer.is_global_zero:
        shared = (hetero.get_context().attempt, vars(_current[1]))
        _shared_file().write_bytes(pickle.dumps(shared))


def _starts_its_ranks(trainer: Any) -> bool:
    return is_a(trainer.strategy.launcher, "_MultiProcessingLauncher")


def _shared_file() -> Path:
    context = hetero.get_context()
    return context.folder / f".trial{context.trial}-lightning.pickle"


def checkpoint_of_the_fit(checkpoint: Path) -> Path:
    """Where `fit` goes on from, given a checkpoint of the trial."""
    if (checkpoint / _OF_THE_FIT).is_dir():
        return checkpoint / _OF_THE_FIT
    if (checkpoint / _RECORD).exists() and not (checkpoint / "rank0.pickle").exists():
        restoring.begin_again("The checkpoint has only the weights that the task tested")
    return checkpoint


class _Weights(enum.Enum):
    """Which weights a task evaluates."""

    LAST = enum.auto()
    BEST = enum.auto()
    # Those of a validation that was no step.
    VALIDATED = enum.auto()
    UNKNOWN = enum.auto()


class Evaluation:
    """One call of `test` or `validate` after a `fit`. Make it once the weights are loaded."""

    def __init__(self, trainer: Any, trial: TrialLink, record: Record) -> None:
        self._trainer = trainer
        self._trial = trial
        self._record = record
        self._digest = weights.digest_of(trainer.lightning_module)
        self._weights = trainer.strategy.broadcast(self._identify())
        record.count_steps(trainer, trial)
        # The task's own weights, while those of the step that `score` asks for stand in for them.
        self._replaced: weights.Copy = {}
        self._is_recorded = True
        score = trial.sweep.score
        is_scored_test = trainer.testing and record.is_scored
        context = hetero.get_context()
        if context.eval_only and context.checkpoint:
            if self._weights is not _Weights.LAST:
                self._weights = _Weights.LAST
                self._load(context.checkpoint / FILE, _ONLY_THE_SCORED)
        elif score == "best":
            self._load_best()
        elif score == "last" and is_scored_test and self._weights is not _Weights.LAST:
            self._load_last(_STANDS_IN.format(score))
        elif trial.sweep.follows_task and is_scored_test:
            if self._weights is _Weights.UNKNOWN:
                restoring.stop_sweep(_UNKNOWN)
            if self._weights is _Weights.VALIDATED and record.steps == trial.sweep.max_t:
                self._load_last(_NO_ROOM)

    def end(self) -> None:
        """Say which step stands for the trial, and record a test's metrics."""
        trainer = self._trainer
        record = self._record
        sweep = self._trial.sweep
        metrics = numbers(trainer)
        weights.put_back(trainer.lightning_module, self._replaced)
        if not (trainer.testing or self._replaced) and metrics.keys() >= set(sweep.metrics):
            record.validated[self._digest] = metrics
        # The closing metrics are a test's, so a later `validate` has no say.
        if trainer.testing or not record.has_tested:
            self._trial.deliver_best(self._weights is _Weights.BEST)
        is_scored_test = trainer.testing and record.is_scored
        if is_scored_test and sweep.follows_task and self._weights is _Weights.VALIDATED:
            self._add_step()
        if trainer.testing and self._is_recorded:
            record.has_tested = True
            hetero.report(metrics, final=True)

    def _identify(self) -> _Weights:
        trainer = self._trainer
        record = self._record
        if self._digest in record.last:
            return _Weights.LAST
        if self._digest in record.best:
            return _Weights.BEST
        if self._digest in record.validated:
            return _Weights.VALIDATED
        if record.is_whole and record.fits == 1 and not is_a(trainer.strategy, *_SHARDING):
            return _Weights.UNKNOWN
        chooser = chooser_of(trainer)
        asks_for_best = chooser and str(trainer.ckpt_path) == chooser.best_model_path
        return _Weights.BEST if asks_for_best else _Weights.LAST

    def _add_step(self) -> None:
        """Give the tested weights a last step of their own."""
        record = self._record
        metrics = record.validated.get(self._digest, {})
        self._trial.mark_step(True)
        record.add_step((self._digest,), metrics, True, self._trial.sweep)
        save = partial(self._save, record.steps - 1)
        # One rank may test alone, with a trainer of its own.
        collective = self._trainer.world_size > 1
        hetero.report(metrics, save=save, total=record.steps, collective=collective)

    def _save(self, step_before: int, folder: Path) -> None:
        context = hetero.get_context()
        self._trainer.save_checkpoint(folder / FILE, weights_only=True)
        if self._trainer.is_global_zero:
            self._record.save(folder)
            before = Checkpoints(context.folder, context.trial).path(step_before)
            if (before / _OF_THE_FIT).is_dir():
                before /= _OF_THE_FIT
            if before.is_dir():
                shutil.copytree(before, folder / _OF_THE_FIT, copy_function=link_or_copy)

    def _load_best(self) -> None:
        trainer = self._trainer
        record = self._record
        if trainer.strategy.broadcast(record.best_fit != record.fits):
            self._is_recorded = False
            if trainer.testing and not record.has_tested:
                restoring.remark(_OTHER_FIT)
            return
        best = hetero.get_context().best_checkpoint if trainer.is_global_zero else None
        best = trainer.strategy.broadcast(best)
        if best:
            self._weights = _Weights.BEST
            self._load(best / FILE, _STANDS_IN.format("best"))

    def _load_last(self, notice: str) -> None:
        context = hetero.get_context()
        path = Checkpoints(context.folder, context.trial).path(self._record.steps) / FILE
        if not self._trainer.strategy.broadcast(path.exists()):
            restoring.stop_sweep(_NO_LAST)
        self._weights = _Weights.LAST
        self._load(path, notice)

    def _load(self, path: Path, notice: str) -> None:
        """Have the weights of a checkpoint that rank 0 can read stand in for the task's own."""
        trainer = self._trainer
        strategy = trainer.strategy
        module = trainer.lightning_module
        if strategy.reduce_boolean_decision(path.exists(), all=True):
            loaded = strategy.load_checkpoint(path, **trusting(strategy.load_checkpoint))
        elif trainer.is_global_zero:
            loaded = strategy.broadcast(torch.load(path, "cpu", weights_only=False))
        else:
            loaded = strategy.broadcast(None)
        self._replaced = weights.copy_of(module)
        try:
            module.on_load_checkpoint(loaded)
            strategy.load_model_state_dict(loaded, strict=module.strict_loading)
        except RuntimeError as error:
            restoring.stop_sweep(_NOT_THE_MODEL.format(" ".join(str(error).split())[:300]))
        if trainer.testing and weights.digest_of(module) != self._digest:
            restoring.remark(notice)


def chooser_of(trainer: Any) -> Any:
    """The `ModelCheckpoint` by whose metric the task chooses its best weights, or None."""
    for callback in trainer.checkpoint_callbacks:
        if is_a(callback, "ModelCheckpoint") and callback.monitor and callback.save_top_k:
            return callback
    return None
