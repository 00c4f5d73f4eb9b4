"""Every callback and argument of Lightning, and users' own state, restarted from each step."""

import copy
import csv
import inspect
import itertools
import pickle
import random
from unittest import mock

import lightning.pytorch as pl
import numpy
import pytest
import torch
from lightning.pytorch import callbacks as builtin
from torch.utils.data import DataLoader, Dataset

import hetero
from hetero.integrations import restoring
from tests.integrations.lightning_app import DATA, Net, fit, trainer_with, weights

pytestmark = pytest.mark.filterwarnings("ignore")

# Two steps in each of three epochs, so every other restart is within an epoch.
WITHIN = {"every": "validation", "val_check_interval": 2}


@pytest.fixture(autouse=True)
def scratch(monkeypatch, tmp_path_factory):
    """For what Lightning writes beside the task, and the variables of `seed_everything`."""
    monkeypatch.chdir(tmp_path_factory.mktemp("work"))
    with mock.patch.dict("os.environ"):
        yield


def assert_restarts_change_nothing(attempt, run, look=weights):
    """`run` takes options for `fit`. Gives the unbroken run's reports."""
    unbroken = attempt(metrics=("val_loss",))
    expected = look(run())
    assert unbroken and not unbroken.forbidden
    for step in range(1, len(unbroken) + 1):
        reports = attempt(step, metrics=("val_loss",))
        assert look(run()) == expected, step
        assert reports == unbroken[step:], step
        assert not reports.forbidden and not reports.remarks
    attempt()
    assert look(run(every=None)) == expected
    return unbroken


def assert_begins_again(attempt, run, reason):
    unbroken = attempt()
    expected = weights(run())
    assert reason in unbroken.forbidden
    restarted = attempt(len(unbroken))
    with pytest.raises(hetero.Stopped):
        run()
    assert reason in restarted.began_again and not len(restarted)
    attempt()
    assert weights(run(every=None)) == expected


def running(make=list, **options):
    """A run with new callbacks each time."""
    return lambda **more: fit(*make(), **{**options, **more})


class Thaw(builtin.BaseFinetuning):
    def freeze_before_training(self, pl_module):
        self.freeze(pl_module.backbone, train_bn=False)

    def finetune_function(self, pl_module, epoch, optimizer):
        if epoch == 1:
            self.unfreeze_and_add_param_group(pl_module.backbone, optimizer)


class Unscheduled(Net):
    def configure_optimizers(self):
        return super().configure_optimizers()[0]


class Writer(builtin.BasePredictionWriter):
    pass


LOGGED = {"logger": True, "log_every_n_steps": 1}
BAR = {"enable_progress_bar": True}
# By Lightning's name: how to make one, and the options that it needs.
CALLBACKS = {
    "BackboneFinetuning": (lambda: builtin.BackboneFinetuning(1), {"model": Unscheduled}),
    "BaseFinetuning": (Thaw, {"model": Unscheduled}),
    "BasePredictionWriter": (Writer, {}),
    "Callback": (builtin.Callback, {}),
    "Checkpoint": (builtin.Checkpoint, {}),
    "DeviceStatsMonitor": (builtin.DeviceStatsMonitor, LOGGED),
    "EMAWeightAveraging": (lambda: builtin.EMAWeightAveraging(decay=0.8), {}),
    "EarlyStopping": (lambda: builtin.EarlyStopping("flat", patience=1), {}),
    "GradientAccumulationScheduler": (lambda: builtin.GradientAccumulationScheduler({1: 2}), {}),
    "LambdaCallback": (lambda: builtin.LambdaCallback(on_train_end=halve_the_head), {}),
    "LearningRateMonitor": (builtin.LearningRateMonitor, LOGGED),
    "ModelCheckpoint": (lambda: builtin.ModelCheckpoint(monitor="val_loss", save_last=True), {}),
    "ModelSummary": (builtin.ModelSummary, {}),
    "OnExceptionCheckpoint": (lambda: builtin.OnExceptionCheckpoint("."), {}),
    "ProgressBar": (builtin.ProgressBar, BAR),
    "RichModelSummary": (builtin.RichModelSummary, {}),
    "RichProgressBar": (builtin.RichProgressBar, BAR),
    "SpikeDetection": (lambda: builtin.SpikeDetection(atol=1e6), {}),
    "TQDMProgressBar": (builtin.TQDMProgressBar, BAR),
    "ThroughputMonitor": (lambda: builtin.ThroughputMonitor(len), LOGGED),
    "Timer": (lambda: builtin.Timer({"days": 1}), {}),
    "WeightAveraging": (builtin.WeightAveraging, {}),
}
NOT_RESTARTED = {
    "BatchSizeFinder": lambda: builtin.BatchSizeFinder(max_trials=1),
    "LearningRateFinder": lambda: builtin.LearningRateFinder(num_training_steps=14),
    "ModelPruning": lambda: builtin.ModelPruning("l1_unstructured", amount=0.2),
    "StochasticWeightAveraging": lambda: builtin.StochasticWeightAveraging(0.01, 1),
}


def halve_the_head(trainer, module):
    module.head.weight.data /= 2


def test_the_lists_have_every_callback_of_lightning():
    assert {*CALLBACKS, *NOT_RESTARTED} == set(builtin.__all__)


@pytest.mark.parametrize("name", CALLBACKS)
def test_a_restart_changes_nothing_with_a_callback_of_lightning(attempt, name):
    make, options = CALLBACKS[name]
    assert_restarts_change_nothing(attempt, running(lambda: [make()], **options, **WITHIN))


@pytest.mark.parametrize("name", NOT_RESTARTED)
def test_a_callback_that_no_checkpoint_holds_has_its_trial_begin_again(attempt, name):
    assert_begins_again(attempt, running(lambda: [NOT_RESTARTED[name]()]), name)


class Reloaded(Net):
    def train_dataloader(self):
        chosen = torch.randperm(8)[: 4 + 2 * (self.current_epoch % 2)].tolist()
        return DataLoader(torch.utils.data.Subset(DATA, chosen), 2, shuffle=True)


ARGUMENTS = [
    {"accumulate_grad_batches": 3},
    {"accumulate_grad_batches": 2, **WITHIN},
    {"check_val_every_n_epoch": 2},
    {"check_val_every_n_epoch": None, "every": "validation", "val_check_interval": 5},
    {"gradient_clip_val": 0.01, "gradient_clip_algorithm": "value"},
    {"limit_train_batches": 3, "limit_val_batches": 1, **WITHIN},
    {"limit_val_batches": 0},
    {"max_epochs": -1, "max_steps": 10},
    {"max_time": "00:00:00:00", "min_epochs": 2},
    {"max_time": "00:00:00:00", "min_steps": 7, **WITHIN},
    {"num_sanity_val_steps": 0},
    {"num_sanity_val_steps": -1, **WITHIN},
    {"overfit_batches": 2},
    {"precision": "bf16-mixed"},
    {"precision": "64-true", **WITHIN},
    {"reload_dataloaders_every_n_epochs": 1, "model": Reloaded},
    {"val_check_interval": 0.5},
    {"fast_dev_run": 2},
]
# They choose the hardware, the output or the callbacks, or bear only on `test` and `predict`.
WITHOUT_STATE = """
    accelerator strategy devices num_nodes plugins sync_batchnorm use_distributed_sampler benchmark
    deterministic detect_anomaly inference_mode barebones profiler logger log_every_n_steps
    callbacks enable_checkpointing enable_progress_bar enable_model_summary enable_autolog_hparams
    default_root_dir model_registry limit_test_batches limit_predict_batches
"""


def test_the_lists_have_every_argument_of_the_trainer():
    listed = {*itertools.chain(*ARGUMENTS), *WITHOUT_STATE.split()} - {"every", "model"}
    assert listed == set(inspect.signature(pl.Trainer).parameters)


@pytest.mark.parametrize("options", ARGUMENTS, ids=",".join)
def test_a_restart_changes_nothing_with_an_argument_of_the_trainer(attempt, options):
    assert_restarts_change_nothing(attempt, running(**options))


@pytest.mark.parametrize(("epochs", "steps"), [(2, {}), (1, WITHIN)])
def test_loaders_that_a_restart_would_make_at_another_time_forbid_it(attempt, epochs, steps):
    run = running(model=Reloaded, reload_dataloaders_every_n_epochs=epochs, **steps)
    assert_begins_again(attempt, run, "reload_dataloaders_every_n_epochs")


def test_the_tuner_finds_the_same_rate_after_a_restart(attempt):
    def run(**options):
        pl.seed_everything(0)
        trainer, model = trainer_with(**options), Net()
        pl.tuner.Tuner(trainer).lr_find(model, min_lr=1e-3, max_lr=0.1, num_training=14)
        trainer.fit(model)
        return trainer

    assert_restarts_change_nothing(attempt, run, lambda one: (weights(one), one.model.lr))


class PlainBest(Net):
    best = -1e9

    def on_validation_epoch_end(self):
        self.best = max(self.best, -abs(self.global_step - 4.0))
        self.log("best", self.best)


class Annealed(Net):
    """It counts for itself, has a generator of its own, and adjusts a hyperparameter."""

    def __init__(self, noise=1.0):
        super().__init__()
        self.save_hyperparameters()
        self.seen, self.generator = [], numpy.random.default_rng(0)
        self.register_buffer("scale", torch.ones(()), persistent=False)

    def on_train_epoch_start(self):
        self.hparams.noise /= 2
        self.scale *= 0.9

    def training_step(self, batch):
        self.seen.append(len(batch))
        noise = self.hparams.noise * self.generator.random() / len(self.seen)
        return self.loss((batch[0], batch[1] * self.scale + noise))


class StartsOver(Net):
    """Its hooks take every start for the first."""

    def on_fit_start(self):
        torch.nn.init.zeros_(self.head.bias)

    def on_train_start(self):
        self.anchor = self.head.weight.detach().clone()
        self.trainer.optimizers[0].param_groups[0]["lr"] = 0.02

    def on_train_epoch_start(self):
        self.head.weight.data *= 0.9
        self.trainer.optimizers[0].param_groups[0]["lr"] *= 0.8

    def training_step(self, batch):
        return self.loss(batch) + (self.head.weight - self.anchor).square().sum()


class Freezes(Net):
    def on_train_batch_end(self, *_):
        if self.global_step == 3:
            self.backbone.eval().requires_grad_(False)
            self.trainer.accumulate_grad_batches = 2


class GainsAGroup(Net):
    def configure_optimizers(self):
        return torch.optim.Adam(self.head.parameters(), self.lr)

    def on_train_epoch_end(self):
        if self.current_epoch == 0:
            self.trainer.optimizers[0].add_param_group({"params": self.backbone.parameters()})


class Manual(Net):
    """It keeps its scheduler to itself, and accumulates across epochs."""

    def __init__(self):
        super().__init__()
        self.automatic_optimization, self.batches = False, 0

    def on_validation_model_zero_grad(self):
        pass

    def configure_optimizers(self):
        optimizers, (self.schedule,) = super().configure_optimizers()
        self.schedule = torch.optim.lr_scheduler.StepLR(optimizers[0], 3)
        return optimizers

    def training_step(self, batch):
        self.manual_backward(self.loss(batch))
        self.batches += 1
        if self.batches % 3 == 0:
            self.optimizers().step()
            self.optimizers().zero_grad()
            self.schedule.step()


class Scale:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, x):
        return x * self.factor


class Transformed(Dataset):
    def __init__(self, transform):
        self.transform = transform

    def __len__(self):
        return len(DATA)

    def __getitem__(self, index):
        return self.transform(DATA[index][0]), DATA[index][1]


class OwnOrder:
    def __init__(self):
        self.order, self.generator = list(range(8)), random.Random(0)

    def __len__(self):
        return 8

    def __iter__(self):
        self.generator.shuffle(self.order)
        return iter(self.order)


class Curriculum(Net):
    def train_dataloader(self):
        return DataLoader(Transformed(Scale(1.0)), 2, sampler=OwnOrder())

    def on_train_epoch_start(self):
        data = self.trainer.train_dataloader.dataset
        data.transform = Scale(data.transform.factor + 1)


class PersistentWorkers(Net):
    def val_dataloader(self):
        return DataLoader(DATA, 4, num_workers=1, persistent_workers=True)


MODELS = [PlainBest, Annealed, StartsOver, Freezes, GainsAGroup, Manual, Curriculum]


@pytest.mark.parametrize("steps", [{}, WITHIN], ids=["epochs", "within"])
@pytest.mark.parametrize("model", MODELS)
def test_a_restart_changes_nothing_with_state_in_the_module_or_its_data(attempt, model, steps):
    assert_restarts_change_nothing(attempt, running(model=model, **steps))


@pytest.mark.parametrize("sanity", [0, 2])
def test_persistent_workers_without_chance_are_restarted(attempt, sanity):
    run = running(model=PersistentWorkers, max_epochs=2, num_sanity_val_steps=sanity)
    assert_restarts_change_nothing(attempt, run)


class Average(pl.Callback):
    """It has no `state_dict`."""

    def __init__(self, history):
        self.history = history

    def on_fit_start(self, trainer, module):
        self.copy = copy.deepcopy(module.head)

    def on_train_batch_end(self, trainer, module, *_):
        self.copy.weight.data.lerp_(module.head.weight.data, 0.3)
        self.history.append(trainer.global_step)

    def on_train_end(self, trainer, module):
        module.head.load_state_dict(self.copy.state_dict())


def test_a_restart_changes_nothing_with_state_in_a_callback(attempt):
    def run(**options):
        history = []
        trainer = fit(Average(history), **{**WITHIN, **options})
        assert history == list(range(1, 13))
        return trainer

    assert_restarts_change_nothing(attempt, run)


def test_an_attribute_that_training_leaves_alone_follows_the_config(attempt):
    class Weighted(PlainBest):
        def on_train_start(self):
            self.last_epoch = self.trainer.max_epochs

    attempt()
    fit(model=Weighted, max_epochs=1)
    attempt(1)
    model = fit(model=Weighted).model
    assert (model.last_epoch, model.best) == (3, 0)


def test_a_best_in_an_attribute_is_dropped_where_its_steps_no_longer_count(attempt):
    attempt()
    fit(model=PlainBest, max_epochs=1)
    reports = attempt(1, metrics=("best",), scores_anew=True)
    fit(model=PlainBest, max_epochs=2, num_sanity_val_steps=0)
    assert reports[0]["best"] == -4


class SecondLoader(Net):
    def on_train_start(self):
        self.extra = (n % 3 for n in itertools.count())

    def training_step(self, batch):
        return self.loss(batch) * next(self.extra)


class NewFunction(Net):
    def on_train_epoch_end(self):
        self.transform = lambda x: x


class NewLayer(Net):
    def on_train_epoch_end(self):
        self.backbone.append(torch.nn.Tanh())


class NewOptimiser(Net):
    def on_train_epoch_end(self):
        self.trainer.strategy.setup_optimizers(self.trainer)


class RandomWorkers(Net):
    def train_dataloader(self):
        data = Transformed(lambda x: x * (random.random() < 0.999))
        return DataLoader(data, 2, num_workers=1, persistent_workers=True)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (SecondLoader, "module.extra changes while it trains"),
        (NewFunction, "module.transform changes while it trains"),
        (NewLayer, "The model's layers change"),
        (NewOptimiser, "The trainer's optimisers change"),
        (RandomWorkers, "Persistent loader workers"),
    ],
)
def test_state_that_no_checkpoint_can_hold_has_its_trial_begin_again(attempt, model, reason):
    assert_begins_again(attempt, running(model=model, max_epochs=2), reason)


class UnseededSplit(Net):
    def train_dataloader(self):
        return DataLoader(torch.utils.data.Subset(DATA, next(CHANCE)), 2)


class UnseededOrder(Net):
    def train_dataloader(self):
        rows = next(CHANCE)
        return DataLoader(DATA, 2, collate_fn=lambda _: DATA[rows[:2]])


CHANCE = itertools.cycle([[0, 1, 2, 3], [4, 5, 6, 7]])


@pytest.mark.parametrize(
    ("model", "steps", "reason"),
    [(UnseededSplit, {}, "split in another way"), (UnseededOrder, WITHIN, "other batches")],
)
def test_data_that_differ_after_a_restart_have_the_trial_begin_again(attempt, model, steps, reason):
    attempt()
    fit(model=model, max_epochs=2, **steps)
    restarted = attempt(1)
    with pytest.raises(hetero.Stopped):
        fit(model=model, max_epochs=2, **steps)
    assert reason in restarted.began_again and not len(restarted)


def test_a_task_with_several_fits_counts_on_and_begins_again(attempt):
    def run(**options):
        fit(max_epochs=2, **options)
        return fit(max_epochs=2, **options)

    assert_begins_again(attempt, run, "calls fit more than once")
    unbroken = attempt()
    run()
    assert [report["total"] for report in unbroken] == [2, 2, 4, 4]
    within_the_first = attempt(1)
    run()
    assert within_the_first == unbroken[1:]


def test_a_trial_that_begins_again_ignores_its_own_last_checkpoint(attempt):
    def run():
        pl.seed_everything(0)
        trainer = trainer_with(builtin.ModelCheckpoint("own", save_last=True))
        trainer.fit(Net(), ckpt_path="last")

    unbroken = attempt()
    run()
    reports = attempt(attempt=1)
    run()
    assert reports == unbroken


@pytest.mark.parametrize("steps", [{}, WITHIN], ids=["epochs", "within"])
@pytest.mark.parametrize("version", ["fixed", None])
def test_the_apps_csv_log_has_each_row_once_after_a_restart(attempt, version, steps):
    def run(**options):
        logger = pl.loggers.CSVLogger(".", version=version)
        options = {"logger": logger, "log_every_n_steps": 1, "max_epochs": 2, **steps, **options}
        return fit(builtin.LearningRateMonitor("epoch"), **options)

    def rows(trainer):
        with open(f"{trainer.logger.log_dir}/metrics.csv") as file:
            return list(csv.DictReader(file))

    assert_restarts_change_nothing(attempt, run, rows)


def test_a_checkpoint_of_the_first_release_resumes(attempt, tmp_path):
    unbroken = attempt()
    fit()
    own = pickle.loads((tmp_path / "1/rank0.pickle").read_bytes())
    old = {name: own[name] for name in ("generators", "metrics")}
    (tmp_path / "1/rank0.pickle").write_bytes(pickle.dumps(old))
    (tmp_path / "1/weights.pickle").unlink()
    checkpoint = torch.load(tmp_path / "1/lightning.ckpt")
    checkpoint["hetero"]["settings"] = [own["rates"][0]["settings"]]
    torch.save(checkpoint, tmp_path / "1/lightning.ckpt")
    reports = attempt(1)
    fit()
    assert reports == unbroken[1:]


SCHEDULES = {
    "cosine": lambda one, n: torch.optim.lr_scheduler.CosineAnnealingLR(one, n),
    "linear": lambda one, n: torch.optim.lr_scheduler.LinearLR(one, 1.0, 0.0, n),
    "one cycle": lambda one, n: torch.optim.lr_scheduler.OneCycleLR(one, 0.05, total_steps=n),
}


@pytest.mark.parametrize("interval", ["epoch", "step"])
@pytest.mark.parametrize("name", SCHEDULES)
def test_a_continued_trial_has_the_schedule_of_its_new_length(attempt, name, interval):
    class Scheduled(Net):
        def configure_optimizers(self):
            trainer, sgd = self.trainer, torch.optim.SGD(self.parameters(), self.lr)
            steps = trainer.estimated_stepping_batches if interval == "step" else trainer.max_epochs
            return [sgd], [{"scheduler": SCHEDULES[name](sgd, steps), "interval": interval}]

    attempt()
    fit(model=Scheduled, max_epochs=2)
    continued = attempt(2, run_id="continued")
    fit(model=Scheduled, max_epochs=5)
    whole = attempt()
    fit(model=Scheduled, max_epochs=5)
    assert [one["rate"] for one in continued] == pytest.approx([one["rate"] for one in whole[2:]])
    assert "The learning rate jumps" in continued.remarks[0]


def test_a_continued_trial_with_another_optimiser_is_refused_by_name(attempt):
    class Plain(Net):
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), self.lr)

    attempt()
    fit(model=Unscheduled, max_epochs=1)
    continued = attempt(1, run_id="continued")
    with pytest.raises(hetero.Stopped):
        fit(model=Plain)
    assert "has changed the kind of optimiser" in continued.refusal


def test_a_continued_trial_has_its_new_patience_or_names_the_early_stop(attempt):
    def run(patience):
        fit(builtin.EarlyStopping("flat", patience=patience), max_epochs=9)

    stopped = attempt()
    run(patience=1)
    assert [report["total"] for report in stopped] == [9, 2]
    same = attempt(2, run_id="continued")
    run(patience=1)
    assert not len(same) and "raise the patience of EarlyStopping, which is 1" in same.remarks[0]
    patient = attempt(2, run_id="continued")
    run(patience=4)
    assert (len(patient), patient.remarks) == (3, [])


def test_a_continued_trial_has_its_new_time_limit_and_interval(attempt):
    attempt()
    fit(max_time="00:00:00:00", min_epochs=1, **WITHIN)
    continued = attempt(2, run_id="continued")
    fit(max_time="01:00:00:00", every="validation", val_check_interval=1)
    assert len(continued) == 8


class LastWeights(pl.Callback):
    def on_train_batch_end(self, trainer, module, *_):
        self.last = next(module.parameters()).detach().clone()


def test_a_trial_that_takes_new_tensors_from_the_cpu_to_a_card_begins_again(attempt, monkeypatch):
    attempt()
    fit(LastWeights())
    monkeypatch.setattr(restoring, "came_to_card", lambda saved: True)
    restarted = attempt(1)
    with pytest.raises(hetero.Stopped):
        fit(LastWeights())
    assert "LastWeights.last has tensors from a run on the CPU" in restarted.began_again
