import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils import clip_grad_norm_

import hetero
from hetero.training import ExperimentError, epoch
from hetero.training.models import MLP


@pytest.mark.parametrize("max_numbers", [epoch.MAX_NUMBERS, 300], ids=["whole", "chunked"])
def test_gradient_is_the_mean_of_the_clipped_ones(monkeypatch, max_numbers):
    monkeypatch.setattr(epoch, "MAX_NUMBERS", max_numbers)
    torch.manual_seed(0)
    model, x, y = MLP((5,), 3, hidden=8), 4 * torch.randn(7, 5), torch.arange(7) % 3
    model.layers.append(torch.nn.PReLU())
    model.layers[-1].weight = torch.nn.Parameter(torch.tensor(0.5))
    expected, norms = [torch.zeros_like(p) for p in model.parameters()], []
    for one, label in zip(x, y, strict=True):
        model.zero_grad()
        cross_entropy(model(one[None]), label[None]).backward()
        norms.append(clip_grad_norm_(model.parameters(), 1.5))
        expected = [sum_ + p.grad / 7 for sum_, p in zip(expected, model.parameters(), strict=True)]
    assert min(norms) < 1.5 < max(norms)
    epoch.set_clipped_gradients(model, x, y, 1.5, 7, hetero.Context())
    torch.testing.assert_close([p.grad for p in model.parameters()], expected)


def test_limit_changes_training_only_where_it_is_reached(config, run):
    plain, loose, tight = (
        run(config("trainer.epochs=1", f"trainer.clip_per_sample={limit}", optimizer="sgd"))
        for limit in ("null", 1e6, 0.01)
    )
    torch.testing.assert_close(loose.weights(1), plain.weights(1))
    assert loose.reports[0] == pytest.approx(plain.reports[0], rel=1e-5)
    assert tight.value > plain.value + 0.01


@pytest.mark.parametrize("value", ["0", "-1", "true", "big", ".nan"])
def test_bad_limit_is_refused_by_its_key(config, run, value):
    with pytest.raises(ExperimentError, match=r"trainer\.clip_per_sample is .* above 0"):
        run(config(f"trainer.clip_per_sample={value}"))


def test_batch_norm_is_refused_with_the_option_and_the_layer(config, run):
    layers = [
        {"_target_": "torch.nn.BatchNorm2d", "num_features": 1},
        {"_target_": "torch.nn.Flatten"},
    ]
    model = {"_target_": "torch.nn.Sequential", "_args_": layers}
    with pytest.raises(ExperimentError, match=r"clip_per_sample can't .* '0' \(BatchNorm2d\)"):
        run(config("trainer.clip_per_sample=1", model=model))
