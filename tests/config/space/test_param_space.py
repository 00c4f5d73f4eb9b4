import numpy as np
import pytest
from ray.train import ScalingConfig
from ray.tune.search.sample import Domain
from ray.tune.search.variant_generator import generate_variants

from hetero.config.cluster import Group, Request
from hetero.config.space.grammar import read_space
from hetero.config.space.param_space import ParamSpace, domain
from hetero.launch.jobs import scaling_config

B = Group("B", cpu=4, gpu=1, accelerator_type="B")


def samples(spelled):
    (dimension,) = read_space({"x": spelled}, []).dimensions
    tuned = domain(dimension)
    assert isinstance(tuned, Domain)
    drawn = tuned.sample(size=400, random_state=np.random.RandomState(0))
    return [dimension.nearest(value) for value in drawn]


@pytest.mark.parametrize(
    ("spelled", "values"),
    [
        ("1,a,2.5", {1, "a", 2.5}),
        ("range(0,10,4)", {0, 4, 8}),
        ("range(9,0,-4)", {9, 5, 1}),
        ("int(interval(1,3))", {1, 2, 3}),
        ("tag(log,int(interval(1,4)))", {1, 2, 3, 4}),
    ],
)
def test_a_domain_reaches_every_value_and_no_other(spelled, values):
    assert set(samples(spelled)) == values


def test_a_log_interval_is_sampled_evenly_in_its_exponent():
    assert 0.003 < np.median(samples("tag(log,interval(1e-4,1))")) < 0.03


def test_tune_gives_each_sampled_config_its_scaling_config():
    space = read_space({"workers": "int(interval(2,9))", "db/engine": "a,b"}, [])
    tuned = ParamSpace(space, lambda config: scaling_config(Request(config["workers"]), [B]))
    ((_, config),) = generate_variants(tuned.for_tune())
    assert isinstance(config["scaling_config"], ScalingConfig)
    assert config["scaling_config"].num_workers == config["workers"]
