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
