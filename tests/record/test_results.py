import csv

import pytest
import yaml

from hetero.record.results import write_results


def rows(sweep):
    write_results(sweep.folder, sweep.state)
    with (sweep.folder / "results.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def best(sweep):
    write_results(sweep.folder, sweep.state)
    return yaml.safe_load((sweep.folder / "optimization_results.yaml").read_text("utf-8"))


def test_columns_are_the_fixed_ones_then_keys_then_metrics(sweep):
    sweep.launch(keys=["+lr"])
    sweep.whole_trial("completed", 0.0, params={"+lr": -1}, metrics={"loss": 0.0})
    (row,) = rows(sweep)
    assert ",".join(row) == "trial,status,value,steps,group,workers,seconds,seed,error,lr,loss"
    assert (row["value"], row["lr"], row["group"]) == ("0.0", "-1", "A")


def test_names_that_collide_keep_their_own_columns(sweep):
    sweep.launch(keys=["seed", "lr", "gpus"])
    params, metrics = {"seed": 1, "lr": 2, "gpus": 3}, {"lr": 4, "status": 5}
    sweep.whole_trial("completed", 1, params=params, metrics=metrics, declared=True)
    (row,) = rows(sweep)
    names = ["seed", "param.seed", "lr", "param.gpus", "metric.lr", "metric.status", "gpus"]
    assert [row[name] for name in names] == ["0", "1", "2", "3", "4", "5", "declared"]


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-A1", "@SUM(A1)", " =1", "\t=1", "\0=1"])
def test_text_is_never_a_formula(sweep, text):
    sweep.launch(keys=["x"])
    sweep.whole_trial("failed", params={"x": text}, error=text)
    (row,) = rows(sweep)
    assert row["x"] == row["error"] == "'" + text.replace("\0", "")


def test_null_an_inactive_key_and_odd_text_stay_apart(sweep):
    sweep.launch(keys=["x"])
    for params in ({"x": None}, {}, {"x": [1, "é"]}, {"x": 'a,"b"\nc'}):
        sweep.whole_trial("completed", 1, params=params)
    assert [row["x"] for row in rows(sweep)] == ["null", "", '[1, "é"]', 'a,"b"\nc']


def test_an_unfinished_trial_is_interrupted_once_the_sweep_has_ended(sweep):
    sweep.launch()
    sweep.start(sweep.create())
    assert rows(sweep)[0]["status"] == "running"
    sweep.append("finished", outcome="out_of_time")
    assert rows(sweep)[0]["status"] == "interrupted"


def test_the_winner_is_written_as_by_the_optuna_sweeper(sweep):
    sweep.launch()
    assert best(sweep)["best_value"] is None
    sweep.whole_trial("completed", 0.0, params={"lr": 1e-5})
    expected = {"name": "hetero", "best_params": {"lr": 1e-5}, "best_value": 0.0, "best_trial": 0}
    assert best(sweep) == {**expected, "finished": False}
    sweep.append("finished", outcome="done")
    assert best(sweep) == {**expected, "finished": True}


def test_several_objectives_are_written_as_solutions(sweep):
    sweep.launch([], ["minimize", "minimize"])
    sweep.whole_trial("completed", 1, 2)
    assert best(sweep)["solutions"] == [{"values": [1, 2], "params": {}, "trial": 0}]
