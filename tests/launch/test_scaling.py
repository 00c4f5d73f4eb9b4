from hetero.config.cluster import Group, Request
from hetero.launch.jobs import scaling_config

A = Group("A", cpu=2, gpu=1 / 3, accelerator_type="A")
B = Group("B", cpu=4, gpu=1, accelerator_type="B")


def test_one_group_gives_its_share_and_model():
    scaling = scaling_config(Request(), [A])
    assert (scaling.use_gpu, scaling.resources_per_worker) == (True, {"CPU": 2, "GPU": 0.3333})
    assert scaling.label_selector == {"ray.io/accelerator-type": "in(A)"}


def test_several_groups_give_what_they_have_in_common():
    scaling = scaling_config(Request(), [A, B, Group("cpu")])
    assert (scaling.use_gpu, scaling.resources_per_worker) == (False, {"CPU": 1})
    assert scaling.label_selector is None
