import json

import pytest

from hetero.config.cluster import Cluster
from hetero.config.methods import Method
from hetero.config.settings import MAX_TRIALS, Settings, read_settings
from hetero.errors import UsageError
from hetero.record.trial import Objective
from hydra_plugins.hetero_plugin.config import SWEEPER


def refusal(**keys):
    with pytest.raises(UsageError) as caught:
        read_settings(keys)
    return str(caught.value)


def test_defaults_are_the_documented_ones():
    assert read_settings({}) == Settings(
        engine="queue",
        objective=Objective((), ("minimize",), None),
        n_trials=None,
        n_jobs=None,
        seed=0,
        repeats=1,
        repeat_top=None,
        move=True,
        dry_run=False,
        speeds_from=None,
        trackers=(),
        sampler=Method("auto"),
        scheduler=Method("fifo"),
        max_t=None,
        budget_key=None,
        cluster=Cluster(),
        retries=0,
        trial_timeout=None,
        time_budget=None,
        max_failure_rate=0,
        checkpoint_every=300,
        keep_checkpoints=3,
        preload=("auto",),
        study_name=None,
        storage=None,
        for_each=(),
        enqueue=(),
        warm_start=(),
        prior="defaults",
        where=(),
    )


@pytest.mark.parametrize(
    ("key", "value", "rule"),
    [
        ("metric", True, "a name"),
        ("direction", "up", "minimize, maximize"),
        ("score", "mean", "last, best"),
        ("prior", "default", "Did you mean 'defaults'"),
        ("prior", True, "defaults, none"),
        ("n_trials", 0, "at least 1"),
        ("n_trials", MAX_TRIALS + 1, "at most 1,000,000"),
        ("n_jobs", 1.5, "whole number"),
        ("seed", -1, "at least 0"),
        ("seed", 1 << 31, "below"),
        ("sampler", "bayes", "auto, grid, random, tpe"),
        ("scheduler", "ahsa", "Did you mean 'asha'"),
        ("cluster", "lab", "a mapping"),
        ("retries", -1, "at least 0"),
        ("trial_timeout", "long", "20m"),
        ("time_budget", 0, "above 0"),
        ("max_failure_rate", 10, "between 0 and 1"),
        ("checkpoint_every", "often", "a time"),
        ("keep_checkpoints", "all", "whole number"),
        ("preload", False, "a name"),
        ("study_name", ["a"], "a name"),
    ],
)
def test_a_refusal_names_key_value_and_rule(key, value, rule):
    message = refusal(**{key: value})
    assert f"{key} is {value!r}" in message
    assert rule in message


@pytest.mark.parametrize(
    ("option", "value", "name", "rule"),
    [
        ("max_t", 0, "asha", "at least 1"),
        ("grace_period", 10, "asha", "at most max_t (9)"),
        ("reduction_factor", 1, "hyperband", "above 1"),
        ("quantile_fraction", 0.6, "pbt", "between 0 and 0.5"),
    ],
)
def test_a_bad_scheduler_option_is_refused(option, value, name, rule):
    message = refusal(metric="loss", scheduler={"name": name, "max_t": 9, option: value})
    assert f"scheduler.{option} is {value}" in message
    assert rule in message


@pytest.mark.parametrize(
    ("typed", "read"), [("Minimize", "minimize"), ("max", "maximize"), ("MAXIMISE", "maximize")]
)
def test_direction_is_read_as_people_type_it(typed, read):
    assert read_settings({"direction": typed}).objective.directions == (read,)


def test_a_mistyped_key_gets_a_suggestion():
    assert "no key 'n_trails'. Did you mean 'n_trials'?" in refusal(n_trails=3)


def test_each_metric_needs_a_direction():
    assert "one direction for each" in refusal(metric=["loss", "seconds"], direction="minimize")


@pytest.mark.parametrize("keys", [{"scheduler": "asha"}, {"score": "best"}])
def test_pruning_and_best_score_need_a_metric(keys):
    assert "one reported metric" in refusal(**keys)


def test_scheduler_options_fill_up_with_defaults():
    settings = read_settings({"metric": "loss", "scheduler": {"name": "ASHA", "max_t": "27"}})
    options = {"max_t": 27, "grace_period": 1, "reduction_factor": 3}
    assert (settings.scheduler, settings.max_t) == (Method("asha", options), 27)


@pytest.mark.parametrize(
    ("scheduler", "message"),
    [
        ({"name": "pbt", "max_t": 9}, "population-based"),
        ({"_target_": "ray.tune.schedulers.PopulationBasedTraining"}, "population-based"),
        ({"name": "fifo", "max_t": 9}, "prunes nothing"),
        ({"name": "asha"}, "needs max_t: the value of epochs"),
    ],
)
def test_a_scheduler_that_cant_use_budgets_is_refused(scheduler, message):
    assert message in refusal(scheduler={**scheduler, "budget_key": "epochs"})


def test_freeze_thaw_needs_max_t_only_for_budgets():
    assert read_settings({"metric": "loss", "scheduler": "freeze_thaw"}).max_t is None
    assert "needs max_t" in refusal(scheduler={"name": "freeze_thaw", "budget_key": "epochs"})


@pytest.mark.parametrize("spelling", [None, "none", "None", "null"])
def test_a_null_prior_is_none_and_not_the_default(spelling):
    assert read_settings({"prior": spelling}).prior == "none"


def test_budgets_need_one_objective():
    scheduler = {"name": "freeze_thaw", "max_t": 9, "budget_key": "epochs"}
    assert "by one value" in refusal(direction=["min", "max"], scheduler=scheduler)


def test_an_option_of_another_scheduler_is_refused():
    assert "no key 'mutate'" in refusal(metric="loss", scheduler={"name": "asha", "mutate": "lr"})


def test_zero_and_empty_are_values_and_not_defaults():
    settings = read_settings({"checkpoint_every": 0, "keep_checkpoints": 0, "preload": []})
    assert (settings.checkpoint_every, settings.keep_checkpoints, settings.preload) == (0, 0, ())


def test_an_optuna_sweeper_config_is_accepted():
    target = "optuna.samplers.TPESampler"
    settings = read_settings(
        {
            "_target_": "hydra_plugins.hetero_plugin.sweeper.HeteroSweeper",
            "direction": "maximize",
            "n_trials": 20,
            "n_jobs": -1,
            "params": {"x": "1,2"},
            "sampler": {"_target_": target, "seed": 123, "gamma": None},
            "max_failure_rate": 0.5,
            "study_name": "sphere",
            "storage": None,
        }
    )
    assert settings.sampler == Method("target", {"seed": 123}, target)
    assert (settings.n_trials, settings.n_jobs, settings.study_name) == (20, None, "sphere")


def test_sampler_options_without_a_name_mean_tpe_as_in_the_optuna_sweeper():
    assert read_settings({"sampler": {"seed": 1}}).sampler == Method("tpe", {"seed": 1})


@pytest.mark.parametrize(
    ("key", "instead"),
    [
        ("search_space", "under params"),
        ("custom_search_space", "when:"),
        ("max_batch_size", "n_jobs"),
    ],
)
def test_an_unsupported_key_is_refused_with_what_to_use(key, instead):
    message = refusal(**{key: "x"})
    assert f"hydra.sweeper.{key} is not supported" in message
    assert instead in message


def test_settings_made_in_code_have_the_defaults_of_a_config():
    assert Settings() == read_settings({}) == read_settings(Settings.defaults())


def test_hydra_gets_every_declared_key_with_its_default_in_order():
    registered = {key: value for key, value in SWEEPER.items() if not key.startswith("_")}
    del registered["defaults"]
    assert json.dumps(registered) == json.dumps(Settings.defaults())
