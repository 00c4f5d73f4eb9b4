import itertools

import pytest

from hetero.config.settings import read_settings
from hetero.config.space.grammar import read_space
from hetero.config.space.param_space import ParamSpace
from hetero.errors import UsageError
from hetero.search.samplers import Sampler
from hetero.search.schedulers import build_scheduling

OPTUNA_SEARCH = {"_target_": "ray.tune.search.optuna.OptunaSearch"}
SPACE = ["x=interval(-5,5)", "n=range(10,0,-3)", "db/engine=a,b", "lr=tag(log,interval(1e-4,1))"]


def sampler(name, overrides=SPACE, **keys):
    return Sampler(read_settings({"sampler": name, **keys}), ParamSpace(read_space({}, overrides)))


def search(found, trials, at_once=1):
    points = []
    for first in range(0, trials, at_once):
        batch = [found.ask(number) for number in range(first, first + at_once)]
        for number, point in enumerate(batch, first):
            found.tell(number, "completed", 1, ((point["x"] - 2) ** 2,))
        points += batch
    return points


def test_a_seed_gives_trial_n_the_same_random_point_however_many_run_at_once():
    assert search(sampler("random"), 12) == search(sampler("random"), 12, at_once=4)
    assert search(sampler("random"), 12) != search(sampler("random", seed=1), 12)


def test_random_points_of_a_finite_space_repeat_only_once_all_have_come():
    found = sampler("random", ["x=range(4)", "y=a,b,c"])
    points = [tuple(point.values()) for point in search(found, 24)]
    assert set(points[:12]) == set(points[12:]) == set(itertools.product(range(4), "abc"))


def test_twenty_points_of_a_grid_of_a_trillion_are_sampled():
    found = sampler("random", ["x=range(1000000)", "y=range(1000000)"])
    assert len({tuple(point.values()) for point in search(found, 20)}) == 20


@pytest.mark.parametrize(
    "name", ["random", "tpe", {"_target_": "optuna.samplers.RandomSampler"}, OPTUNA_SEARCH]
)
def test_every_sampler_keeps_to_the_values_of_the_space(name):
    for point in search(sampler(name), 15):
        assert -5 <= point["x"] <= 5 and 1e-4 <= point["lr"] <= 1
        assert point["n"] in (10, 7, 4, 1) and point["db|engine"] in "ab"


@pytest.mark.parametrize("name", ["tpe", OPTUNA_SEARCH])
@pytest.mark.parametrize("direction, near", [("minimize", 2), ("maximize", -5)])
def test_an_adaptive_sampler_closes_in_on_the_optimum(name, direction, near):
    late = search(sampler(name, ["x=interval(-5,5)"], direction=direction), 60)[40:]
    assert sorted(abs(point["x"] - near) for point in late)[10] < 1


@pytest.mark.parametrize("name", ["random", "tpe", OPTUNA_SEARCH])
@pytest.mark.parametrize("seed", [0, 1])
def test_a_replayed_sampler_goes_on_without_repeats_even_if_it_cannot_repeat_itself(name, seed):
    whole, again = search(sampler(name), 16), sampler(name, seed=seed)
    for number, point in enumerate(whole[:15]):
        again.replay(number, point)
        again.tell(number, "completed", 1, ((point["x"] - 2) ** 2,))
    following = again.ask(15)
    assert following not in whole[:15]
    assert (following == whole[15]) == (seed == 0)


@pytest.mark.parametrize(
    "name, cause",
    [
        ({"_target_": "optuna.samplers.Nothing"}, "can't be built"),
        ({"name": "tpe", "n_startup": 3}, "n_startup"),
        ({"_target_": "collections.Counter"}, "neither a Tune Searcher nor an Optuna sampler"),
    ],
)
def test_a_sampler_that_cannot_be_used_is_refused(name, cause):
    with pytest.raises(UsageError, match=cause):
        sampler(name)


@pytest.mark.parametrize(
    "scheduler, cause",
    [
        ({"name": "pbt", "mutate": ["xx"]}, "Did you mean 'x'"),
        ({"_target_": "collections.Counter"}, "not a Tune TrialScheduler"),
        ({"_target_": "ray.tune.schedulers.ASHAScheduler", "metric": "m"}, "of its own"),
    ],
)
def test_a_scheduler_that_cannot_be_used_is_refused(scheduler, cause):
    settings = read_settings({"scheduler": scheduler, "metric": "loss"})
    with pytest.raises(UsageError, match=cause):
        build_scheduling(settings, ParamSpace(read_space({}, SPACE)))
