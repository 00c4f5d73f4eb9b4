"""The callback against real trainers. A stand-in for the sweep saves a checkpoint at every step."""

import importlib
import pickle
import signal

import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import hetero
from hetero.integrations.lightning import Report

pytestmark = pytest.mark.filterwarnings("ignore")

X = torch.linspace(-1, 1, 24).reshape(12, 2)
DATA = TensorDataset(X, X.sum(dim=1, keepdim=True).sin())


@pytest.fixture
def pl(request):
    return importlib.import_module(getattr(request, "param", "lightning.pytorch"))


both_packages = pytest.mark.parametrize(
    "pl", ["lightning.pytorch", "pytorch_lightning"], indirect=True
)


def build(pl, batch_size=4, callbacks=(), **options):
    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.net, self.batch_size, self.batches = torch.nn.Linear(2, 1), batch_size, 0

        def loss(self, batch):
            return (self.net(batch[0]) - batch[1]).square().mean()

        def on_train_epoch_start(self):
            self.batches = 0

        def training_step(self, batch):
            self.batches += 1
            self.log("train_loss", loss := self.loss(batch), on_step=False, on_epoch=True)
            return loss

        def validation_step(self, batch):
            self.log_dict({"val_loss": self.loss(batch), "flat": 1.0})

        def test_step(self, batch):
            self.log("test_loss", self.loss(batch))

        def on_train_epoch_end(self):
            self.log_dict({"epoch": float(self.current_epoch), "batches": float(self.batches)})
            self.log("lr", self.optimizers().param_groups[0]["lr"])

        def configure_optimizers(self):
            adam, schedulers = torch.optim.Adam(self.parameters(), 0.1), torch.optim.lr_scheduler
            return [adam], [
                {"scheduler": schedulers.ReduceLROnPlateau(adam, patience=1), "monitor": "flat"},
                {"scheduler": schedulers.ExponentialLR(adam, 0.9)},
                {"scheduler": schedulers.ExponentialLR(adam, 0.99), "interval": "step"},
            ]

        def train_dataloader(self):
            return DataLoader(DATA, self.batch_size, sampler=DistributedSampler(DATA, 1, 0))

        def val_dataloader(self):
            return DataLoader(DATA, 6)

        def test_dataloader(self):
            return DataLoader(DATA, 6)

    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    options = {"max_epochs": 5, "enable_checkpointing": False, **quiet, **options}
    return pl.Trainer(accelerator="cpu", callbacks=[Report(), *callbacks], **options), Model()


def fit(pl, ckpt_path=None, **options):
    trainer, model = build(pl, **options)
    trainer.fit(model, ckpt_path=ckpt_path)
    return trainer


@both_packages
def test_each_epoch_is_one_collective_step_with_its_own_metrics(pl, attempt):
    reports = attempt()
    trainer = fit(pl, val_check_interval=1)
    assert [report["epoch"] for report in reports] == [0, 1, 2, 3, 4]
    assert all(report["total"] == 5 and report["collective"] for report in reports)
    assert all("train_loss" in report for report in reports)
    assert reports[-1]["val_loss"] == trainer.validate(trainer.model, verbose=False)[0]["val_loss"]
    assert len(reports) == 5


def test_total_is_unknown_until_the_end_when_only_steps_are_limited(pl, attempt):
    reports = attempt()
    fit(pl, max_epochs=None, max_steps=6)
    assert [report["total"] for report in reports] == [None, 2]


@both_packages
@pytest.mark.parametrize(
    "options",
    [{}, {"max_epochs": None, "max_steps": 14}, {"accumulate_grad_batches": 2}],
    ids=["epochs", "max_steps", "accumulation"],
)
def test_resumed_fit_equals_an_unbroken_one_from_every_epoch(pl, attempt, options):
    unbroken = attempt()
    expected = fit(pl, **options)
    assert unbroken[-1]["lr"] < 0.01, "the plateau scheduler must have acted"
    for step in range(1, 6):
        reports = attempt(step)
        trainer = fit(pl, **options)
        assert reports == unbroken[step:]
        assert trainer.callback_metrics == expected.callback_metrics
        assert trainer.global_step == expected.global_step
        assert torch.equal(trainer.model.net.weight, expected.model.net.weight)


@pytest.mark.parametrize("batch_size", [2, 6])
def test_epochs_stay_whole_when_their_number_of_batches_changes(pl, attempt, batch_size):
    attempt(stop_at=2)
    with pytest.raises(hetero.Stopped):
        fit(pl)
    reports = attempt(2)
    fit(pl, batch_size=batch_size)
    assert [(r["epoch"], r["batches"]) for r in reports] == [
        (n, 12 / batch_size) for n in (2, 3, 4)
    ]


@both_packages
def test_early_stopping_ends_a_resumed_fit_at_the_same_epoch(pl, attempt):
    for step in range(4):
        reports = attempt(step)
        fit(pl, callbacks=[pl.callbacks.EarlyStopping("flat", patience=2)])
        assert step + len(reports) == 3


def test_trial_checkpoint_wins_for_fit_but_not_for_test(pl, attempt, tmp_path):
    unbroken = attempt()
    fit(pl)
    own = tmp_path / "1" / "lightning.ckpt"
    reports = attempt(3)
    trainer = fit(pl, ckpt_path=own)
    assert reports == unbroken[3:]
    for step, path in ((5, None), (1, own)):
        tested = trainer.test(trainer.model, ckpt_path=path, verbose=False)
        assert tested[0]["test_loss"] == unbroken[step - 1]["val_loss"]


def test_script_checkpoint_is_used_when_the_trial_has_none(pl, attempt, tmp_path):
    attempt()
    fit(pl, max_epochs=2).save_checkpoint(tmp_path / "own.ckpt")
    reports = attempt()
    fit(pl, ckpt_path=tmp_path / "own.ckpt")
    assert [report["epoch"] for report in reports] == [2, 3, 4]


def test_epochs_of_the_tuner_are_not_steps(pl, attempt, tmp_path):
    reports = attempt()
    trainer, model = build(pl, default_root_dir=tmp_path)
    pl.tuner.Tuner(trainer).scale_batch_size(model, max_trials=1)
    trainer.fit(model)
    assert len(reports) == 5


def test_checkpoint_from_another_writer_is_explained(pl, attempt, tmp_path):
    (tmp_path / "1").mkdir()
    attempt(1)
    with pytest.raises(FileNotFoundError, match="don't pass save="):
        fit(pl)


def test_plain_run_trains_to_the_end_and_writes_nothing(pl, tmp_path):
    assert fit(pl, default_root_dir=tmp_path).current_epoch == 5
    assert not list(tmp_path.iterdir())


def test_callback_pickles_for_strategies_that_spawn():
    assert isinstance(pickle.loads(pickle.dumps(Report())), Report)


def test_sigterm_is_left_to_the_sweep_so_that_the_epoch_ends(pl, attempt):
    heard = []

    def handle(number, _):
        heard.append(number)

    class Signal(pl.Callback):
        def on_train_epoch_start(self, trainer, pl_module):
            signal.raise_signal(signal.SIGTERM)

    handle.__module__ = "hetero.worker.link"
    reports, before = attempt(stop_at=1), signal.signal(signal.SIGTERM, handle)
    try:
        with pytest.raises(hetero.Stopped):
            fit(pl, callbacks=[Signal()])
    finally:
        signal.signal(signal.SIGTERM, before)
    assert heard == [signal.SIGTERM]
    assert [report["batches"] for report in reports] == [3]
