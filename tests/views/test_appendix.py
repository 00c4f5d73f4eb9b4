"""`hetero appendix`, on journals whose hours are known."""

import csv
import io

import pytest

from hetero.views.appendix import make_appendix
from tests.views import journals
from tests.views.journals import LAB, Journal, on
from tests.views.latex import compile_latex

HOUR = 3600
IDENTITY = {
    "for_each": ["model"],
    "override model": "linear,mlp",
    "override lr": "log interval(1e-05,0.1) when model in ['mlp']",
    "override momentum": "interval(0.0,0.9) when model in ['mlp'] when opt in ['sgd', 'rms']",
    "override opt": "sgd,=a&b when model in ['mlp']",
    "override layers": "range(2, 9, 2) when model in ['mlp']",
    "override shape": '["width=64", "heads=2"],["width=128", "heads=4"] when model in [\'mlp\']',
}
POINT = {"model": "mlp", "lr": 0.0123456789, "opt": "=a&b", "layers": 4, "width": 64, "heads": 2}


def facts(*folders):
    rows = csv.DictReader(io.StringIO(make_appendix(folders, "csv")))
    return {(row["section"], row["of"], row["name"]): row["value"] for row in rows}


@pytest.fixture
def paper(tmp_path):
    hardware = [
        {"node": node, "cpu_model": "Ryzen", "cores": 16, "memory": 64 << 30, "cards": [card] * 2}
        for node, card in (
            ("ada/RTX-4090", "RTX-4090"),
            ("bob/GTX-1080", "GTX-1080"),
            ("idle", "T4"),
        )
    ]
    packages = {"python": "3.11.7", "torch": "2.13.0", "unused": "1"}
    journal = Journal(tmp_path / "paper", identity=IDENTITY, hardware=hardware, packages=packages)
    searches = [
        {"for": {"model": "linear"}, "n_trials": 3},
        {"for": {"model": "mlp"}, "n_trials": 5},
    ]
    keys = ["model", "lr", "momentum", "opt", "layers", "width", "heads"]
    plan = {
        "searches": searches,
        "repeats": 2,
        "repeat_top": 1,
        "sampler": "random",
        "cluster": LAB,
    }

    def run(params, loss, hours, place, status="completed", **created):
        trial = journal.create(params, **created)
        journal.start(trial, **place)
        journal.report(trial, {"loss": loss}, hours * HOUR)
        if status:
            journal.end(trial, loss, status=status)

    fast = {"workers": [on("ada/RTX-4090", card) for card in "01"], "gpu": 1, "cpu": 4}
    slow = {"workers": [on("bob/GTX-1080", "0")], "gpu": 0.5, "cpu": 2}
    cores = {"workers": [on("bob/GTX-1080")], "cpu": 2}
    journal.launch(keys, **plan)
    run({"model": "linear"}, 1, 1, cores)
    run(POINT, 0.5, 2, fast, search=1)
    run({**POINT, "lr": 0.1}, 0.9, 1, slow, "pruned", search=1)
    run({**POINT, "lr": 0.001}, 0.9, 3, slow, None, search=1)  # the driver is killed
    journal.now += 100 * HOUR
    journal.launch(keys, **plan, packages={**packages, "torch": "2.14.0"})
    journal.start(3, **slow)
    journal.report(3, {"loss": 0.7}, 2 * HOUR)
    journal.end(3, 0.7)
    for seed in (1, 2):
        run({"model": "linear"}, 1, 1, cores, seed=seed, repeat_of=0)
        run(POINT, 0.5, 1.5, fast, search=1, seed=seed, repeat_of=1)
    return journal.finish()


def test_hours_are_by_model_of_card_over_all_launches_with_the_repeats_apart(paper):
    hours = {key: float(value) for key, value in facts(paper).items() if key[0].endswith("hours")}
    assert {key[1:]: value for key, value in hours.items() if key[0] == "GPU hours"} == {
        ("search", "GTX-1080"): 3,
        ("search", "RTX-4090"): 4,
        ("search", "CPU"): 0,
        ("repeats", "RTX-4090"): 6,
        ("repeats", "CPU"): 0,
    }
    assert [value for key, value in hours.items() if key[0] == "core hours"] == [12, 16, 2, 24, 4]
    text = make_appendix([paper])
    assert "| total   |          | 13        | 58 " in text and "14 h in 2 launches" in text


def test_each_search_has_its_own_ranges_and_the_winners_values(paper):
    found = facts(paper)
    assert {key[1:]: value for key, value in found.items() if key[0] == "range"} == {
        ("model=mlp", "lr"): "1e-5 to 0.1, log-uniform",
        ("model=mlp", "momentum"): "0.0 to 0.9, uniform if opt is sgd or rms",
        ("model=mlp", "opt"): "sgd, =a&b",
        ("model=mlp", "layers"): "2 to 8 in steps of 2",
        ("model=mlp", "width"): "64, 128, together with heads",
        ("model=mlp", "heads"): "2, 4, together with width",
    }
    chosen = {key[2]: value for key, value in found.items() if key[0] == "chosen"}
    assert chosen == {
        "lr": "0.0123456789",
        "opt": "'=a&b",
        "layers": "4",
        "width": "64",
        "heads": "2",
    }


def test_the_budget_counts_points_and_names_the_seeds(paper):
    budget = {
        key[2]: value for key, value in facts(paper).items() if key[:2] == ("budget", "model=mlp")
    }
    assert budget == {
        "points tried": "3",
        "ran to the end": "2",
        "on seed": "0",
        "winner's seeds": "1, 2",
    }


def test_it_has_the_machines_that_ran_trials_and_every_version_that_was_used(paper):
    text = make_appendix([paper])
    assert "16 cores, 64 GiB of memory, 2 x RTX-4090" in text and "T4" not in text
    assert "| 2.13.0, 2.14.0 |" in text and "unused" not in text


def test_declared_cards_and_an_unfinished_search_are_called_what_they_are(tmp_path):
    journal = Journal(tmp_path / "cut").launch(["x"])
    journal.run({"x": 1}, 1.0)
    text = make_appendix([journals.eventful(tmp_path / "eventful"), journal.finish("interrupted")])
    assert "A (declared)" in text and "only the best so far" in text


def test_latex_compiles_and_stays_on_its_pages(paper, tmp_path):
    searches = [{"for": {"data_%": n}, "n_trials": 1} for n in range(300)]
    many = Journal(tmp_path / "many", identity={"override a_b": "1,2"})
    many.launch(["data_%", "a_b"], searches=searches)
    for n in range(300):
        many.run({"data_%": n, "a_b": 1}, 1.0, search=n)
    texts = [make_appendix([folder], "latex") for folder in (paper, many.finish())]
    log = compile_latex("\\clearpage\n".join(texts), tmp_path)
    assert "Overfull" not in log and "Float too large" not in log
    compile_latex(
        make_appendix([paper, journals.long_names(tmp_path / "long", 3)], "latex"), tmp_path
    )
