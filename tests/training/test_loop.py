import logging

import pytest
import torch

from hetero.training import ExperimentError


@pytest.mark.parametrize("model", ["mlp", "cnn"])
def test_default_model_reaches_97_percent_on_digits(config, run, model):
    result = run(config("trainer.epochs=27", "trainer.batch_size=64", model=model))
    assert 0.97 <= result.reports[-1]["val_accuracy"] <= 1


def test_each_epoch_is_reported_and_logged_and_the_last_loss_returned(config, run, caplog):
    with caplog.at_level(logging.INFO, "hetero.training"):
        result = run(config())
    assert [set(r) for r in result.reports] == [{"train_loss", "val_loss", "val_accuracy"}] * 2
    assert result.totals == [2, 2]
    assert result.value == result.reports[-1]["val_loss"]
    assert [line.split()[1] for line in caplog.messages] == ["1/2", "2/2"]


def test_seed_decides_the_result(config, run):
    assert run(config("seed=1")).value == run(config("seed=1")).value != run(config()).value


def test_torch_uses_the_cores_of_the_context(config, run):
    torch.set_num_threads(2)
    run(config("trainer.epochs=1"), cpus=1)
    assert torch.get_num_threads() == 1


@pytest.mark.parametrize(
    "override", ["trainer.epochs=0", "trainer.batch_size=1.5", "seed=null", "model.hidden=0"]
)
def test_bad_count_is_refused_by_its_key(config, run, override):
    with pytest.raises(ExperimentError, match=f"{override.split('=')[0]} is .* whole number"):
        run(config(override))
