import pytest
import torch
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf
from torch.nn.functional import cross_entropy

from hetero.training.data import load_bundled
from hetero.training.models import MLP

EPOCHS = 12


@pytest.fixture
def overfits(config):
    overrides = f"trainer.epochs={EPOCHS}", "trainer.batch_size=64", "optimizer.lr=0.02"
    return config(*overrides, data="breast_cancer")


def measured_by_hand(weights):
    x, y = load_bundled("breast_cancer", test_fraction=0.2)[2].tensors
    model = MLP((30,), 2)
    model.load_state_dict(weights)
    loss, right = cross_entropy(model(x), y), model(x).argmax(dim=1) == y
    return {"test_loss": loss.item(), "test_accuracy": right.double().mean().item()}


@pytest.fixture
def sweeper(monkeypatch):
    def configure(**keys):
        hydra = {"hydra": {"sweeper": {"metric": "val_loss", "direction": "minimize", **keys}}}
        monkeypatch.setattr(HydraConfig.instance(), "cfg", OmegaConf.create(hydra))

    return configure


@pytest.mark.parametrize(
    ("keys", "metric", "pick"),
    [
        ({}, "val_loss", min),
        ({"metric": "val_accuracy", "direction": "maximize"}, "val_accuracy", max),
        ({"metric": ["val_accuracy"], "direction": ["MAX"]}, "val_accuracy", max),
        ({"metric": "train_loss", "direction": "maximize"}, "train_loss", max),
    ],
)
def test_score_best_tests_the_first_best_epoch(overfits, run, sweeper, keys, metric, pick):
    sweeper(score="best", **keys)
    result = run(overfits)
    values = [report[metric] for report in result.reports]
    step = values.index(pick(values)) + 1
    assert step < EPOCHS
    assert result.closing == [pytest.approx(measured_by_hand(result.weights(step)), rel=1e-5)]
    assert result.value == result.reports[-1]["val_loss"]


@pytest.mark.parametrize("keys", [{"score": "last"}, {"score": "best", "metric": "test_loss"}])
def test_last_epoch_is_tested_if_no_earlier_one_can_score(overfits, run, sweeper, keys):
    sweeper(**keys)
    result = run(overfits)
    assert result.closing == [pytest.approx(measured_by_hand(result.weights(EPOCHS)), rel=1e-5)]
    assert "best" not in torch.load(result.checkpoint(EPOCHS) / "state.pt", weights_only=True)


@pytest.mark.parametrize("score", ["last", "best"])
def test_resumed_run_tests_the_same_weights(overfits, run, sweeper, score):
    sweeper(score=score)
    whole = run(overfits)
    for step in (1, EPOCHS - 1, EPOCHS):
        assert run(overfits, checkpoint=whole.checkpoint(step), step=step).closing == whole.closing


def test_test_set_is_the_same_for_all_seeds(overfits, run):
    for seed in (1, 2):
        result = run(OmegaConf.merge(overfits, {"seed": seed, "trainer": {"epochs": 1}}))
        assert result.closing == [pytest.approx(measured_by_hand(result.weights(1)), rel=1e-5)]


def test_config_that_asks_for_no_test_set_has_no_test_and_no_second_weights(config, run, sweeper):
    sweeper(score="best")
    result = run(config())
    assert result.closing == []
    assert "best" not in torch.load(result.checkpoint(2) / "state.pt", weights_only=True)


def test_best_epoch_of_a_checkpoint_that_does_not_score_is_not_tested(overfits, run, sweeper):
    sweeper(score="best")
    whole, step = run(overfits), EPOCHS - 1
    result = run(overfits, checkpoint=whole.checkpoint(step), step=step, scores_anew=True)
    assert result.closing == [pytest.approx(measured_by_hand(result.weights(EPOCHS)), rel=1e-5)]
    assert result.closing != whole.closing
