import pytest

from hetero.config.cluster import Group, Machine, Request, read_cluster, read_request
from hetero.errors import UsageError


def test_a_group_is_read_as_people_type_it():
    typed = {"accelerator_type": 3090, "GPU": "1/3", "cpu": "2", "card_memory": "12 GB"}
    assert read_cluster({"groups": {3090: typed}}).groups == (
        Group("3090", cpu=2, gpu=1 / 3, accelerator_type="3090", card_memory=12 << 30),
    )


def test_groups_keep_their_order_and_null_removes_one():
    groups = read_cluster({"groups": {"z": {}, "gone": None, "a": {"slots": 3}}}).groups
    assert groups == (Group("z", cpu=1, gpu=0), Group("a", slots=3))


def test_emulated_machines_are_read():
    cluster = read_cluster({"emulate": [{"cpu": 8, "gpus": ["A", 3090]}]})
    assert cluster.emulate == (Machine(8, ("A", "3090")),)


@pytest.mark.parametrize(
    ("group", "message"),
    [
        ({"gpu": 1.5}, "cluster.groups.A.gpu is 1.5, but must be a share"),
        ({"cpu": 0}, "cluster.groups.A.cpu is 0, but must be"),
        ({"slots": 0}, "cluster.groups.A.slots is 0, but must be"),
        ({"memory": 12}, "cluster.groups.A.memory is 12, but must be a size"),
        ({"labels": {"room": "a b"}}, "cluster.groups.A.labels.room is 'a b', but must be"),
        ({"resources": {"disk": 1.5}}, "cluster.groups.A.resources.disk is 1.5, but must be"),
        ({"resources": {"GPU": 1}}, "Set gpu beside it"),
        ({"accelerator_type": "A"}, "takes no GPU"),
        ({"gpus": 1}, "no key 'gpus'. Did you mean 'gpu'?"),
        ({"gpu": 1, "GPU": 0.5}, "'gpu' twice"),
    ],
)
def test_a_bad_group_is_refused(group, message):
    with pytest.raises(UsageError) as refusal:
        read_cluster({"groups": {"A": group}})
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("cluster", "message"),
    [
        ({"address": "auto", "emulate": [{"cpu": 1}]}, "both address and emulate"),
        ({"address": "ray://head:10001"}, "can't use Ray Client"),
        ({"emulate": [{"cpu": 1}] * 65}, "up to 64 machines"),
        ({"emulate": [{"gpus": ["A"]}]}, "cluster.emulate[0].cpu is None"),
        ({"emulate": [{"cpu": 1, "gpus": 2}]}, "cluster.emulate[0].gpus is 2"),
    ],
)
def test_a_bad_cluster_is_refused(cluster, message):
    with pytest.raises(UsageError) as refusal:
        read_cluster(cluster)
    assert message in str(refusal.value)


@pytest.mark.parametrize(("typed", "read"), [(0.3, 0.3), ("1/4", 0.25), (1, 1), (None, 1)])
def test_an_emulated_machine_can_have_a_speed(typed, read):
    assert read_cluster({"emulate": [{"cpu": 1, "speed": typed}]}).emulate[0].speed == read


@pytest.mark.parametrize("speed", [0, -0.5, 1.01, "30%", True, float("nan"), float("inf"), [0.5]])
def test_a_bad_speed_is_refused(speed):
    rule = r"cluster.emulate\[1\].speed is .*, but must be a number above 0 and at most 1"
    with pytest.raises(UsageError, match=rule):
        read_cluster({"emulate": [{"cpu": 1}, {"cpu": 1, "speed": speed}]})


def test_an_emulated_machine_can_say_how_large_its_cards_are():
    cluster = read_cluster({"emulate": [{"cpu": 2, "gpus": ["A"], "card_memory": "12GiB"}]})
    assert cluster.emulate[0].card_memory == 12 << 30


@pytest.mark.parametrize(
    ("typed", "read"),
    [
        (None, Request(1, cpu=None, groups=None)),
        ({"groups": "all"}, Request()),
        ({"workers": "2", "CPU": 4, "groups": "B"}, Request(2, cpu=4, groups=("B",))),
        (
            {"max_workers": "4", "max_cpu": 8, "gpu_memory": "4 GB"},
            Request(max_workers=4, max_cpu=8, gpu_memory=4 << 30),
        ),
    ],
)
def test_resources_are_read(typed, read):
    assert read_request(typed) == read


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ({"workers": 0}, "resources.workers is 0"),
        ({"cpu": -1}, "resources.cpu is -1"),
        ({"workers": 4, "max_workers": 2}, "max_workers is 2, but must be at least resources.wor"),
        ({"cpu": 4, "max_cpu": 2}, "max_cpu is 2, but must be at least resources.cpu"),
        ({"gpu_memory": 4}, "resources.gpu_memory is 4, but must be a size"),
        ({"groups": []}, "at least one group"),
        ({"gpu": 1}, "cluster.groups.NAME.gpu"),
    ],
)
def test_bad_resources_are_refused(typed, message):
    with pytest.raises(UsageError, match=message):
        read_request(typed)
