"""What training changes in the script's own objects is carried across a restart."""

import random

import pytest
import torch

from hetero.integrations.attributes import AttributeKeeper, CantKeep


class Holder:
    def __init__(self, **attributes):
        vars(self).update(attributes)


def keeper_of(holder, **options):
    def select(owner):
        return {name: value for name, value in vars(owner).items() if not name.startswith("_")}

    return AttributeKeeper({"holder": holder}, select, {}, **options)


def test_what_has_changed_comes_back_and_the_rest_follows_the_config():
    first = Holder(count=0, setting=1, inner=Holder(generator=random.Random(0)))
    keeper = keeper_of(first)
    first.count = 3
    first.inner.generator.random()
    second = Holder(count=0, setting=2, inner=Holder(generator=random.Random(0)))
    keeper_of(second).restore(keeper.changes())
    assert (second.count, second.setting) == (3, 2)
    assert second.inner.generator.random() == first.inner.generator.random()


def test_what_has_changed_in_place_comes_back_in_place():
    first = Holder(history=[], average=torch.nn.Linear(1, 1))
    keeper = keeper_of(first)
    first.history.append(1)
    first.average.weight.data.fill_(7)
    history, average = [], torch.nn.Linear(1, 1)
    weight = average.weight
    keeper_of(Holder(history=history, average=average)).restore(keeper.changes())
    assert (history, weight.item()) == ([1], 7)


@pytest.mark.parametrize("value", [lambda: None, (n for n in ()), bytes(2000)])
def test_what_cannot_be_saved_is_named(value):
    holder = Holder(part=None)
    keeper = keeper_of(holder, max_bytes=1000)
    holder.part = value
    with pytest.raises(CantKeep, match=r"holder\.part changes while it trains"):
        keeper.changes()


@pytest.mark.parametrize("value", [torch.ones(2), [torch.ones(())], torch.nn.Linear(1, 1)])
def test_new_tensors_from_the_cpu_are_not_given_to_a_trial_on_a_card(value):
    holder = Holder(average=None)
    keeper = keeper_of(holder)
    holder.average = value
    keeper_of(Holder(average=None)).restore(keeper.changes())
    with pytest.raises(CantKeep, match=r"holder\.average has tensors from a run on the CPU"):
        keeper_of(Holder(average=None)).restore(keeper.changes(), came_to_card=True)


def test_numbers_and_tensors_that_change_in_place_go_from_the_cpu_to_a_card():
    def build():
        return Holder(best=None, losses=[], sums=torch.zeros(2), average=torch.nn.Linear(1, 1))

    first, second = build(), build()
    keeper = keeper_of(first)
    first.best = torch.tensor(2.0)
    first.losses.append(3.0)
    first.sums += 4
    first.average.weight.data.fill_(5)
    keeper_of(second).restore(keeper.changes(), came_to_card=True)
    assert (second.best.item(), second.losses, second.sums.tolist()) == (2, [3], [4, 4])
    assert second.average.weight.item() == 5


@pytest.mark.parametrize(("has_card", "device"), [(True, "cuda"), (False, "cpu")])
def test_what_was_on_a_card_goes_to_this_process_s_card_or_its_cpu(has_card, device, monkeypatch):
    first, second = Holder(place=None), Holder(place=None)
    keeper = keeper_of(first)
    first.place = torch.device("cuda", 3)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: has_card)
    keeper_of(second).restore(keeper.changes())
    assert second.place == torch.device(device)
