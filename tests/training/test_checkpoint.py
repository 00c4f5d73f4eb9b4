import pytest
import torch

from hetero.training import ExperimentError


@pytest.mark.parametrize(("model", "optimizer"), [("mlp", "adam"), ("cnn", "sgd")])
def test_resumed_run_is_bit_identical(config, run, model, optimizer):
    cfg = config("trainer.epochs=3", "model.dropout=0.3", model=model, optimizer=optimizer)
    whole = run(cfg)
    resumed = run(cfg, checkpoint=whole.checkpoint(1), step=1)
    assert resumed.reports == whole.reports[1:]
    torch.testing.assert_close(resumed.weights(3), whole.weights(3), rtol=0, atol=0)


def test_resuming_after_the_last_epoch_returns_its_loss(config, run):
    whole = run(config())
    resumed = run(config(), checkpoint=whole.checkpoint(2), step=2)
    assert (resumed.value, resumed.reports) == (whole.value, [])


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_config_wins_over_the_checkpoint_even_of_another_optimizer(config, run, optimizer):
    donor = run(config(optimizer="sgd" if optimizer == "adam" else "adam"))
    own = run(config(optimizer=optimizer))
    frozen = config("optimizer.lr=0", "model.dropout=0.5", optimizer=optimizer)
    for source in (own, donor):
        resumed = run(frozen, checkpoint=source.checkpoint(1), step=1)
        torch.testing.assert_close(resumed.weights(2), source.weights(1), rtol=0, atol=0)


def test_checkpoint_of_another_model_is_refused(config, run):
    donor = run(config())
    with pytest.raises(ExperimentError, match="is of another model"):
        run(config("model.hidden=8"), checkpoint=donor.checkpoint(1), step=1)
