"""A Lightning run with dropout, shuffling and metrics, restarted from each of its steps."""

import lightning.pytorch as pl
import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset, TensorDataset
from torchmetrics import MaxMetric, MeanMetric

import hetero
from hetero.integrations.lightning import Report, state

pytestmark = pytest.mark.filterwarnings("ignore")

X = torch.linspace(-1, 1, 28).reshape(14, 2)
DATA = TensorDataset(X, X.sum(dim=1, keepdim=True).sin())


class Stream(IterableDataset):
    def __iter__(self):
        while True:
            yield DATA[int(torch.randint(len(DATA), ()))]


class KeepsItsPlace:
    place = 0

    def __iter__(self):
        return self

    def __next__(self):
        self.place += 1
        return DATA[self.place % 13 : self.place % 13 + 2]

    def state_dict(self):
        return {"place": self.place}

    def load_state_dict(self, state):
        self.place = state["place"]


class Model(pl.LightningModule):
    """It keeps its best as the Lightning-Hydra template does."""

    def __init__(self, lr, loader):
        super().__init__()
        self.net = torch.nn.Sequential(
            torch.nn.Linear(2, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1)
        )
        self.best, self.mean, self.lr, self.loader = MaxMetric(), MeanMetric(), lr, loader

    def on_train_start(self):
        self.best.reset()

    def training_step(self, batch):
        loss = (self.net(batch[0]) - batch[1]).square().mean()
        self.mean(loss)
        self.log_dict({"train_loss": loss, "mean": self.mean}, on_step=False, on_epoch=True)
        self.log("lr", self.optimizers().param_groups[0]["lr"])
        return loss

    def validation_step(self, batch):
        self.log("val_loss", (self.net(batch[0]) - batch[1]).square().mean())

    def on_validation_epoch_end(self):
        self.best(-abs(self.global_step - 4.0))
        self.log_dict({"best": self.best.compute(), "updates": float(self.global_step)})

    def test_step(self, batch):
        self.log("test_loss", 0.25)

    def configure_optimizers(self):
        adam = torch.optim.Adam(self.parameters(), self.lr)
        decay = torch.optim.lr_scheduler.LambdaLR(adam, lambda step: 0.9**step)
        return [adam], [{"scheduler": decay, "interval": "step"}]

    def train_dataloader(self):
        if self.loader == "stream":
            return DataLoader(Stream(), 2)
        if self.loader == "stateful":
            return KeepsItsPlace()
        options = {
            "generator": {"generator": torch.Generator().manual_seed(3)},
            "workers": {"num_workers": 1, "persistent_workers": True},
        }
        return DataLoader(DATA, 2, shuffle=True, **options.get(self.loader, {}))

    def val_dataloader(self):
        return DataLoader(DATA, 7)


def fit(every="validation", lr=0.05, loader=None, callbacks=(), report=True, **options):
    torch.manual_seed(0)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    callbacks = [*[Report(every)] * report, *callbacks]
    options = {"enable_checkpointing": False, "accelerator": "cpu", **quiet, **options}
    trainer = pl.Trainer(callbacks=callbacks, **options)
    trainer.fit(Model(lr, loader))
    return trainer


def weights(trainer):
    return [parameter.tolist() for parameter in trainer.model.parameters()]


RUNS = {
    "epochs": ({"every": "epoch", "max_epochs": 3}, 3),
    "in epochs": ({"max_epochs": 2, "val_check_interval": 3}, 4),
    "across epochs": (
        {"max_steps": 17, "val_check_interval": 4, "check_val_every_n_epoch": None},
        4,
    ),
    "to the last batch": ({"max_steps": 16, "val_check_interval": 1, "limit_train_batches": 5}, 16),
    "every other epoch": (
        {"max_epochs": 5, "val_check_interval": 0.5, "check_val_every_n_epoch": 2},
        4,
    ),
    "accumulated": ({"max_steps": 7, "val_check_interval": 2, "accumulate_grad_batches": 2}, 6),
    "own generator": ({"max_epochs": 2, "val_check_interval": 3, "loader": "generator"}, 4),
    "workers": ({"max_epochs": 2, "val_check_interval": 3, "loader": "workers"}, 4),
    "stream": ({"max_steps": 12, "val_check_interval": 4, "loader": "stream"}, 3),
    "stateful": ({"max_steps": 12, "val_check_interval": 4, "loader": "stateful"}, 3),
}


@pytest.mark.parametrize("name", RUNS)
def test_a_restart_at_any_step_gives_the_reports_and_the_weights_of_an_unbroken_run(attempt, name):
    options, steps = RUNS[name]
    unbroken = attempt()
    expected = fit(**options)
    assert [report["total"] for report in unbroken] == [steps] * steps
    assert weights(fit(**options, report=False)) == weights(expected)
    for step in range(1, steps + 1):
        reports = attempt(step)
        trainer = fit(**options)
        assert reports == unbroken[step:], step
        assert (trainer.global_step, weights(trainer)) == (expected.global_step, weights(expected))
        assert trainer.model.best.compute() == expected.model.best.compute()


def test_a_validation_between_two_updates_offers_no_checkpoint(attempt, tmp_path):
    attempt()
    fit(max_steps=3, val_check_interval=1, accumulate_grad_batches=2)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["2", "4", "6"]


def test_an_early_stop_within_an_epoch_is_the_last_step_also_after_a_restart(attempt):
    for step in range(5):
        reports = attempt(step)
        stop = pl.callbacks.EarlyStopping("best", mode="max", patience=2)
        trainer = fit(max_epochs=9, val_check_interval=2, callbacks=[stop])
        assert (step + len(reports), trainer.global_step) == (4, 9)
        assert all(report["total"] == 4 for report in reports[-1:])


def test_the_scripts_own_best_model_is_tested_although_its_folder_has_changed(attempt, tmp_path):
    tested = []
    for step in range(4):
        attempt(step)
        own = pl.callbacks.ModelCheckpoint(tmp_path / f"version{step}", monitor="updates")
        trainer = fit("epoch", max_epochs=3, callbacks=[own], enable_checkpointing=True)
        assert own.best_model_path == str(tmp_path / f"version{step}/epoch=0-step=7.ckpt")
        trainer.test(dataloaders=DataLoader(DATA, 7), ckpt_path="best", verbose=False)
        tested.append(weights(trainer))
    assert tested == tested[:1] * 4


def test_a_changed_learning_rate_scales_the_schedule_from_the_checkpoint_on(attempt):
    unbroken = attempt()
    fit("epoch", max_epochs=3)
    reports = attempt(1)
    fit("epoch", max_epochs=3, lr=0.1)
    assert [r["lr"] for r in reports] == pytest.approx([2 * r["lr"] for r in unbroken[1:]])


@pytest.mark.parametrize(("metric", "best"), [("best", -10), ("test_loss", -3)])
def test_a_best_is_dropped_only_where_its_steps_no_longer_count(attempt, metric, best):
    attempt()
    fit("epoch", max_epochs=1)
    reports = attempt(1, metrics=(metric,), scores_anew=True)
    fit("epoch", max_epochs=2)
    assert reports[0]["best"] == best


def test_metrics_of_two_ranks_are_merged_for_one(attempt):
    trainer, ranks = fit(max_steps=1), []
    for value in (1.0, 5.0):
        for metric in (trainer.model.best, trainer.model.mean):
            metric.reset()
            metric.update(value)
        ranks.append(state.metric_states(trainer))
    state.restore_metric_states(trainer, ranks[::-1])
    assert (trainer.model.best.compute(), trainer.model.mean.compute()) == (5, 3)


def test_test_gives_closing_metrics_and_no_step(attempt):
    reports = attempt()
    trainer = fit("epoch", max_epochs=2)
    trainer.test(trainer.model, DataLoader(DATA, 7), verbose=False)
    assert (len(reports), reports.closing) == (2, {"test_loss": 0.25})


def test_a_stopped_trial_has_not_failed_for_the_apps_logger(attempt, tmp_path):
    statuses = []

    class Logger(pl.loggers.CSVLogger):
        def finalize(self, status):
            statuses.append(status)

    attempt(stop_at=1)
    with pytest.raises(hetero.Stopped):
        fit(max_epochs=2, logger=Logger(tmp_path))
    attempt()
    with pytest.raises(RuntimeError):
        fit(max_epochs=2, logger=Logger(tmp_path), callbacks=[pl.callbacks.EarlyStopping("none")])
    assert statuses == ["success", "failed"]


def test_workers_that_the_trainer_does_not_join_stop_the_sweep(attempt, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    reports = attempt(world_size=2)
    with pytest.raises(hetero.Stopped):
        fit(max_steps=1)
    assert "train apart" in reports.refusal and "resources.workers" in reports.refusal


def test_an_unknown_kind_of_step_is_refused():
    with pytest.raises(ValueError, match="'epoch' or 'validation', not 'batch'"):
        Report(every="batch")
