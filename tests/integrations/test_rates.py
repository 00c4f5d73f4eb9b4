"""A restored optimiser has the rates of a run that had today's config from its start."""

import copy
import pickle

import pytest
import torch
from torch.optim import lr_scheduler as schedulers

from hetero.integrations import rates
from hetero.integrations.rates import RateKeeper

SCHEDULES = {
    "cosine": lambda sgd, n: schedulers.CosineAnnealingLR(sgd, n),
    "linear": lambda sgd, n: schedulers.LinearLR(sgd, 1.0, 0.0, n),
    "polynomial": lambda sgd, n: schedulers.PolynomialLR(sgd, n, power=2),
    "one cycle": lambda sgd, n: schedulers.OneCycleLR(sgd, 0.1, total_steps=n),
    "milestones": lambda sgd, n: schedulers.MultiStepLR(sgd, [n // 2]),
    "warm restarts": lambda sgd, n: schedulers.CosineAnnealingWarmRestarts(sgd, n, 2),
    "lambda": lambda sgd, n: schedulers.LambdaLR(sgd, lambda step: 1 - step / n),
    "sequential": lambda sgd, n: schedulers.SequentialLR(
        sgd, [schedulers.LinearLR(sgd, 0.1, 1.0, 2), schedulers.CosineAnnealingLR(sgd, n - 2)], [2]
    ),
    "chained": lambda sgd, n: schedulers.ChainedScheduler(
        [schedulers.ExponentialLR(sgd, 0.9), schedulers.LinearLR(sgd, 1.0, 0.0, n)]
    ),
}


class Run:
    def __init__(self, schedule, setting):
        self.optimizer = torch.optim.SGD([torch.nn.Parameter(torch.zeros(1))], 0.1)
        self.scheduler = schedule(self.optimizer, setting)
        self.keeper = RateKeeper(self.optimizer, [self.scheduler])

    def train(self, steps, *metric):
        found = []
        for _ in range(steps):
            found.append(self.optimizer.param_groups[0]["lr"])
            self.optimizer.step()
            self.scheduler.step(*metric)
        return found

    def go_on_from(self, other, keys=("settings", "schedules", "reached"), pace=1.0):
        saved = pickle.loads(pickle.dumps(other.keeper.state_dict()))
        self.optimizer.load_state_dict(copy.deepcopy(other.optimizer.state_dict()))
        self.scheduler.load_state_dict(copy.deepcopy(other.scheduler.state_dict()))
        self.keeper.restore({key: saved[key] for key in keys}, pace)
        return self


def trained(schedule, setting, steps, *metric):
    run = Run(schedule, setting)
    run.train(steps, *metric)
    return run


@pytest.fixture
def remarks(monkeypatch):
    said = []
    monkeypatch.setattr(rates, "remark", said.append)
    return said


@pytest.mark.parametrize("keys", [("settings", "schedules", "reached"), ("settings",)])
@pytest.mark.parametrize("schedule", SCHEDULES.values(), ids=list(SCHEDULES))
def test_a_longer_schedule_keeps_its_place_and_says_that_the_rate_jumps(schedule, keys, remarks):
    longer = Run(schedule, 20).go_on_from(trained(schedule, 6, 5), keys)
    assert longer.train(15) == pytest.approx(Run(schedule, 20).train(20)[5:])
    (remark,) = remarks
    assert remark.startswith("The learning rate jumps from")


@pytest.mark.parametrize("schedule", SCHEDULES.values(), ids=list(SCHEDULES))
def test_the_same_schedule_goes_on_exactly_and_in_silence(schedule, remarks):
    again = Run(schedule, 10).go_on_from(trained(schedule, 10, 4))
    assert again.train(6) == Run(schedule, 10).train(10)[4:]
    assert not remarks


def test_a_function_of_other_state_is_not_asked_again_within_a_run():
    def schedule(sgd, factor):
        return schedulers.LambdaLR(sgd, lambda _: factor)

    keys = ("settings", "schedules", "reached", "run")
    assert Run(schedule, 1.0).go_on_from(trained(schedule, 0.5, 2), keys).train(1) == [0.05]


def test_a_plateau_schedule_keeps_its_count_under_a_new_patience():
    def schedule(sgd, patience):
        return schedulers.ReduceLROnPlateau(sgd, patience=patience)

    patient = Run(schedule, 4).go_on_from(trained(schedule, 2, 3, 1.0))
    assert patient.train(4, 1.0) == pytest.approx([0.1, 0.1, 0.1, 0.01])


def test_with_half_the_updates_a_schedule_is_as_far_on():
    halved = Run(SCHEDULES["linear"], 10).go_on_from(trained(SCHEDULES["linear"], 20, 8), pace=0.5)
    assert halved.train(2) == pytest.approx([0.06, 0.05])


def test_a_schedule_that_ends_before_the_checkpoint_is_refused_by_name():
    schedule = SCHEDULES["one cycle"]
    with pytest.raises(RuntimeError, match="OneCycleLR other settings"):
        Run(schedule, 5).go_on_from(trained(schedule, 20, 10))
