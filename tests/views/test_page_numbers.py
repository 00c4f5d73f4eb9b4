"""In a real browser, numbers that differ look so, and a heading is true of what stands under it."""

import csv
import json
import re

import pytest

from hetero.record.results import write_results
from hetero.record.state import read_state
from hetero.views.report import write_report
from hetero.views.table import make_table
from tests.views.journals import Journal
from tests.views.pages import driven
from tests.views.test_page import visit
from tests.views.test_page_controls import add_filter
from tests.views.test_page_winner import exported

pytestmark = pytest.mark.slow


def run_closing(journal, params, loss, **closing):
    journal.start(trial := journal.create(params))
    journal.report(trial, {"loss": loss})
    journal.note("closed", trial=trial, metrics=closing)
    journal.end(trial, loss)


def launch_searches(folder, *names, **fields):
    searches = [{"for": {"data": name}, "n_trials": 2} for name in names]
    return Journal(folder).launch(["data", "lr"], searches=searches, **fields)


def test_close_values_are_apart_and_only_the_best_is_bold(browser, tmp_path):
    journal = Journal(tmp_path).launch(["x"])
    run_closing(journal, {"x": 1}, 0.5, accuracy=0.999973)
    run_closing(journal, {"x": 2}, 0.50000012, accuracy=0.999979)
    browser.open(write_report(journal.finish()))
    assert browser.texts("#winner dd") == ["0.5", "0.999973", "1"]
    assert browser.rows("#paper")[1:] == [
        ["1", "0.5000000", "0.99997"],
        ["2", "0.5000001", "0.99998"],
    ]
    assert browser.texts("#paper td b") == ["0.5000000", "0.99998"]


@pytest.mark.parametrize("is_served", [False, True])
def test_a_mean_is_written_as_hetero_table_does_in_every_view(browser, serve, tmp_path, is_served):
    journal = Journal(tmp_path).launch(["lr"], repeats=2)
    seeds = {0.1: (0.21234, 0.31234), 0.2: (0.4001, 0.4021), 0.3: (0.5001, 0.5031)}
    for lr, values in seeds.items():
        first = journal.trials
        for value in values:
            journal.run({"lr": lr}, value, repeat_of=first)
    report = write_report(journal.finish())
    mean = "0.2623 ± 0.0707"
    assert mean in make_table(tmp_path, ["lr"])
    where = serve(tmp_path).url if is_served else report
    browser.open(where, filter=json.dumps([["key:lr", [0.1, 0.2]]]), trial=0)
    browser.until("#paper", mean)
    assert re.findall(r"0\.26\d* ± [\d.]+", browser.text("main")) == [mean] * 4
    assert browser.tip("progress-trials", 2, 0.26234)[1] == f"loss = {mean} (mean of 2 seeds)"
    visit(browser, "trial")
    assert f"loss = {mean} (mean of 2 seeds)" in browser.text("#trial")


def test_the_best_of_each_search_follows_the_filter(browser, tmp_path):
    journal = launch_searches(tmp_path, "a", "b", "c", "d")
    for search, name in enumerate("ab"):
        for lr in (1, 2):
            journal.run(
                {"data": name, "lr": lr}, 10.0 * search + abs(lr - 1 - search), search=search
            )
    journal.run({"data": "c", "lr": 2}, status="failed", search=2)
    journal.start(ahead := journal.create({"data": "d", "lr": 1}, search=3))
    journal.report(ahead, {"loss": 0.5})
    browser.open(write_report(journal.finish("interrupted")))
    assert [row[:3] for row in browser.rows("#winner")[1:]] == [["a", "0", "0"], ["b", "3", "10"]]
    assert "Ahead for data=d" in browser.text("#winner")
    add_filter(browser, "lr", "2 (3)")
    assert browser.text("#winner h2").startswith("The best of each search in the filter so far 3 s")
    a, b = browser.rows("#winner")[1:]
    assert a == ["a", "1", "1", "2", "on the trial's page"]
    assert b[:4] == ["b", "3", "10", "2"] and "train.py data=b lr=2" in b[4]
    assert "data=c has no result in the filter." in browser.text("#winner")
    assert "data=d" not in browser.text("#winner")


def test_a_filter_reaches_repeated_points_beyond_the_first_twenty(browser, tmp_path):
    journal = Journal(tmp_path).launch(["x"], repeats=2)
    for x in range(23):
        for value in (x, x + 1):
            journal.run({"x": x}, float(value), repeat_of=2 * x)
    browser.open(write_report(journal.finish()))
    assert "And 3 more" in browser.text("#repeats")
    add_filter(browser, "x", "22 (2)")
    assert browser.rows("#repeats")[1:] == [["44", "22.50 ± 0.71", "2 seeds", "22"]]
    assert "more" not in browser.text("#repeats")
    assert (
        browser.text("#winner h2") == "Best: trial 0 of the whole sweep; the filter leaves it out"
    )


def test_of_several_searches_the_best_comes_first_and_the_heading_has_the_order(browser, tmp_path):
    journal = launch_searches(tmp_path, "a", "b", "c")
    for search, losses in enumerate([(5.0, 6.0), (9.0, 3.0), (1.0, 2.0)]):
        for lr, loss in enumerate(losses):
            journal.run({"data": "abc"[search], "lr": lr}, loss, search=search)
    browser.open(write_report(journal.finish()), view="trials")
    assert browser.texts("#trials td:nth-child(2)") == ["1", "3", "5", "2", "6", "9"]
    assert "each search's best first, then each one's next" in browser.text("#trials h2")


@pytest.mark.parametrize("is_served", [False, True])
def test_the_export_has_the_lines_of_results_csv(browser, serve, tmp_path, is_served):
    journal = Journal(tmp_path / "sweep").launch(["seed", "name"], score="best")
    for name, losses in (("@a", (3.0, 1 / 3, 2.0)), (None, (0.25, 4.0))):
        journal.start(trial := journal.create({"seed": 7, "name": name}, seed=42))
        for loss in losses:
            journal.report(trial, {"loss": loss, "steps": 100 * loss}, seconds=1.2345)
        journal.end(trial, min(losses))
    journal.run({"seed": 8, "name": [1, 2]}, status="timed_out", error="=too\nslow")
    folder = journal.finish()
    write_results(folder, read_state(folder))
    browser.open(serve(folder).url if is_served else write_report(folder), view="trials")
    rows = exported(browser, tmp_path)
    with (folder / "results.csv").open(newline="") as file:
        results = list(csv.DictReader(file))
    assert rows == [results[1], results[0], results[2]]
    wanted = {"seconds": "2.469", "seed": "42", "param.seed": "7", "steps": "2", "loss": "0.25"}
    assert rows[0].items() >= wanted.items()
    assert (rows[1]["name"], rows[2]["error"]) == ("'@a", "'=too\nslow")


def test_what_is_unfolded_stays_its_own_when_others_come_before_it(browser, serve, tmp_path):
    journal = launch_searches(tmp_path, "a", "b")
    journal.run({"data": "b", "lr": 1}, 2.0, search=1)
    journal.run({"data": "b", "lr": 2}, status="failed", error="rare\nfirst", search=1)
    with driven(tmp_path):
        browser.open(serve(tmp_path).url)
        browser.click("#winner summary")
        browser.click("#failures summary")
        for lr in (2, 3):
            journal.run({"data": "a", "lr": lr}, status="failed", error="common\nsecond")
        run_closing(journal, {"data": "a", "lr": 1}, 1.0, accuracy=0.5)
        browser.until("#winner td", "train.py data=a")
    assert browser.texts("#failures [open] pre") == ["rare\nfirst"]
    assert browser.texts("#winner [open] code") == ["python train.py data=b lr=1"]
    browser.click("#winner [open] button")
    assert browser.value("String(getSelection())") == "python train.py data=b lr=1"
