import pytest

from hetero.config.cluster import Group, Machine, Request
from hetero.errors import UsageError
from hetero.placement.capacity.groups import checked_ledger, default_groups, describe_groups
from hetero.placement.capacity.nodes import divide

A = Group("A", cpu=4, gpu=0.5, accelerator_type="A")
B = Group("B", cpu=4, gpu=1, accelerator_type="B")
CPU = Group("cpu")


def machine(cpu, gpus=(), groups=()):
    return divide("m", Machine(cpu, tuple(gpus)), list(map(str, range(len(gpus)))), groups, False)


def test_a_machine_gets_a_node_for_each_model():
    found = [(node.name, node.cards, node.cpu) for node in machine(12, "ABA")]
    assert found == [("m/A", ("0", "2"), 8), ("m/B", ("1",), 4)]


def test_spare_cores_stay_together_for_cpu_trials():
    assert [node.cpu for node in machine(20, "AB", [A, B, CPU])] == [16, 4]


@pytest.mark.parametrize(("cores", "shared"), [(8, [4, 4]), (11, [7, 4]), (4, [3, 1])])
def test_scarce_cores_give_every_model_a_worker_where_they_can(cores, shared):
    assert [node.cpu for node in machine(cores, "AB", [A, B])] == shared


def test_default_groups_give_a_card_and_its_part_of_the_cores():
    assert default_groups(machine(12, "ABA")) == (Group("A", 4, 1, "A"), Group("B", 4, 1, "B"))


def test_without_a_gpu_the_default_is_a_core_to_a_worker():
    assert default_groups(machine(4)) == (Group("cpu", cpu=1),)


def test_more_cards_than_cores_are_all_used():
    ledger = checked_ledger(machine(2, "AAA"), (), [Request()])
    assert describe_groups(ledger, [Request()])["groups"][0]["slots"] == 3


@pytest.mark.parametrize(
    ("group", "needs", "parts"),
    [
        (Group("B", 1, 1, "RTX3090"), {}, ["groups.B", "RTX-3090 (2 cards)", "mean 'RTX-3090'?"]),
        (Group("B", 1, 1, "3090"), {}, ["Did you mean 'RTX-3090'?"]),
        (Group("B", gpu=4), {}, ["4 GPU", "1 node with 8 cores and 2 RTX-3090 cards"]),
        (Group("B", labels=(("room", "x"),)), {}, ["label room=x", "None has 'room'"]),
        (Group("B", resources=(("disk", 1),)), {}, ["at most 0 disk"]),
        (Group("B", gpu=1), {"workers": 3}, ["asks for 3 workers", "B holds 2 workers"]),
        (CPU, {"cpu": 9}, ["cpu holds 0 workers of 9 cores"]),
        (CPU, {"groups": ("cpus",)}, ["names 'cpus'", "Did you mean 'cpu'?"]),
    ],
)
def test_what_no_node_can_meet_is_refused_with_what_there_is(group, needs, parts):
    with pytest.raises(UsageError) as refusal:
        checked_ledger(machine(8, ["RTX-3090"] * 2), [group], [Request(**needs)])
    for part in parts:
        assert part in str(refusal.value)


def test_a_cpu_trial_that_gpu_slots_leave_no_core_for_is_refused():
    with pytest.raises(UsageError, match="GPU slots need the other cores"):
        checked_ledger(machine(8, "A"), [A, CPU], [Request(groups=("cpu",))])
