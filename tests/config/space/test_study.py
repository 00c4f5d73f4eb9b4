import pytest

from hetero.config.cluster import Request
from hetero.errors import UsageError

HUGE = ("lr=range(0,1000000)", "depth=range(0,1000000)")
GLOBAL = "# @package _global_\nhydra:\n  sweeper:\n    "


@pytest.fixture(autouse=True)
def few_examples(monkeypatch):
    monkeypatch.setattr("hetero.config.space.study._MAX_EXAMPLES", 2)


def test_a_finite_space_is_a_whole_grid_with_each_trials_resources(app):
    study = app.study("model=small,large", "lr=1,2")
    assert (study.settings.sampler.name, study.n_trials) == ("grid", 4)
    assert study.requests == (Request(1), Request(2))


def test_a_continuous_space_gets_twenty_random_trials(app):
    study = app.study("lr=interval(0,1)")
    assert (study.settings.sampler.name, study.n_trials) == ("random", 20)


def test_a_grid_over_an_interval_is_refused(app):
    with pytest.raises(UsageError, match="lr is an interval"):
        app.study("lr=interval(0,1)", "hydra.sweeper.sampler=grid")


def test_a_huge_grid_is_refused(app):
    with pytest.raises(UsageError, match="1,000,000,000,000 points"):
        app.study(*HUGE)


def test_a_huge_grid_can_be_sampled(app):
    study = app.study(*HUGE, "hydra.sweeper.n_trials=20")
    assert (study.settings.sampler.name, study.n_trials) == ("random", 20)


@pytest.mark.parametrize(
    ("setting", "text"),
    [("cluster", "cluster: {groups: {cpu: {cpu: %d}}}"), ("params", "params: {lr: '0,%d'}")],
)
def test_sweeping_what_configures_the_sweep_is_refused(app, setting, text):
    app.write({"cluster/a.yaml": GLOBAL + text % 1, "cluster/b.yaml": GLOBAL + text % 2})
    ours = f"cluster would change the sweep's own {setting}"
    hydra_1_4s = "must be configured before the sweep starts"
    with pytest.raises(UsageError, match=f"{ours}|{hydra_1_4s}"):
        app.study("+cluster=a,b")


def test_a_value_that_does_not_compose_is_refused_before_any_trial(app):
    with pytest.raises(UsageError, match="model/huge"):
        app.study("model=small,huge")


def test_a_conditional_key_is_composed_only_where_it_exists(app):
    params = "params: {optimizer.momentum: {sweep: '0.5,0.9', when: {optimizer: sgd}}}"
    app.write({"study/a.yaml": GLOBAL + params})
    study = app.study("+study=a", "optimizer=adam,sgd")
    configs = map(study.compose, study.space.grid())
    assert [config.optimizer.get("momentum") for config in configs] == [None, 0.5, 0.9]
