"""Which parameters train, and the modules' modes, are after a restart what they were before."""

import pytest
import torch

from hetero.integrations.modes import ModeKeeper


def model(frozen):
    built = torch.nn.Sequential(*(torch.nn.Linear(1, 1, bias=False) for _ in range(3)))
    for index in frozen:
        built[index].requires_grad_(False).eval()
    return built


def flags(layers):
    return [(layer.weight.requires_grad, layer.training) for layer in layers]


def test_what_training_has_changed_is_put_back_and_what_the_config_has_changed_stays():
    first = model(frozen=[0, 1])
    keeper = ModeKeeper(first)
    first[0].requires_grad_(True).train()
    first[2].eval()
    second = model(frozen=[0])
    ModeKeeper(second).restore(keeper.state_dict())
    assert flags(second) == [(True, True), (True, True), (True, False)]


def test_a_model_that_has_grown_cant_be_restored():
    first = model(frozen=[])
    keeper = ModeKeeper(first)
    first.append(torch.nn.Linear(1, 1))
    with pytest.raises(RuntimeError, match=r"gains parameters while it trains, such as 3\.bias"):
        ModeKeeper(model(frozen=[])).restore(keeper.state_dict())
