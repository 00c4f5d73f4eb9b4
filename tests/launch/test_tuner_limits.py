import pytest

from hetero.config.cluster import Request
from hetero.config.settings import read_settings
from hetero.config.space.grammar import read_space
from hetero.config.space.param_space import ParamSpace
from hetero.config.space.study import Study
from hetero.errors import UsageError
from hetero.launch.tuner_limits import check_on_cluster
from hetero.placement.capacity.ledger import Ledger
from hetero.search.schedulers import build_scheduling
from tests.placement.rig import FAST, SLOW, node

FAST_ONLY = {"groups": ("fast",)}


def check(keys, resources):
    settings = read_settings({"engine": "tuner", "metric": "loss", **keys})
    space = read_space({"x": "interval(0,1)"}, [])
    study = Study(settings, space, None, 1, (Request(**resources),))
    ledger = Ledger([node("fast", 2), node("slow", 2)], [FAST, SLOW])
    return check_on_cluster(study, build_scheduling(settings, ParamSpace(space)), ledger, {})


@pytest.mark.parametrize(
    ("keys", "resources", "named"),
    [
        ({"scheduler": "pbt"}, FAST_ONLY, "scheduler pbt"),
        ({"scheduler": "hyperband"}, FAST_ONLY, "scheduler hyperband"),
        ({"scheduler": "ray.tune.schedulers.HyperBandForBOHB"}, FAST_ONLY, "HyperBandForBOHB"),
        ({"retries": 1}, FAST_ONLY, "retries"),
        ({"trial_timeout": 9}, FAST_ONLY, "trial_timeout"),
        ({"cluster": {"groups": {"g": {"autoscale": True}}}}, FAST_ONLY, "groups.g.autoscale"),
        ({}, {**FAST_ONLY, "max_workers": 2}, "max_workers"),
        ({}, {**FAST_ONLY, "runner": "ray_train"}, "resources.runner"),
        ({}, {}, r"may run in: fast, slow\. Name one in resources\.groups"),
    ],
)
def test_what_a_stock_tuner_cannot_do_is_refused_by_name(keys, resources, named):
    with pytest.raises(UsageError, match=named):
        check(keys, resources)


def test_a_trial_with_one_group_is_given_that():
    assert list(check({"scheduler": "median"}, FAST_ONLY).values()) == [FAST]
