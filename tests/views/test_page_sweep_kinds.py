"""Each view of a sweep that maximises, meets faults, has several objectives, or clones trials."""

import pytest

from hetero.views.report import write_report
from tests.views import journals
from tests.views.test_page import visit
from tests.views.test_page_controls import add_filter, drawn_trials

pytestmark = pytest.mark.slow


def columns(browser, selector):
    """A table's cells, by heading."""
    return {name: list(cells) for name, *cells in zip(*browser.rows(selector), strict=True)}


def compared_with_itself(browser, report):
    """The cells of this sweep's line, and the values of its best so far."""
    visit(browser, "compare")
    browser.give_file("#other-file", report)
    return browser.rows("#comparison")[1], next(iter(browser.traces("compare-time").values()))["y"]


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    return write_report(journals.troubled(tmp_path_factory.mktemp("troubled")))


def test_the_highest_wins_but_neither_a_diverged_nor_a_failed_trial(browser, troubled):
    browser.open(troubled)
    assert browser.text("#winner").startswith("Best: trial 2 accuracy, highest 0.9 lr 2")
    assert browser.traces("progress-time")["best so far"]["y"] == [0.7, 0.9, 0.9]
    assert browser.texts("#paper td b") == ["0.9000"]
    assert "1 diverged, 1 failed" in browser.text("#paper")
    visit(browser, "keys")
    assert drawn_trials(browser, "scatter") == drawn_trials(browser, "parallel") == {0, 2, 3}
    visit(browser, "curves")
    assert [value for value in browser.traces("curves")["diverged"]["y"] if value] == [0.6]
    visit(browser, "trials")
    table = columns(browser, "#trials")
    assert table["accuracy"] == ["0.9", "0.7", "0.6", "inf", "0.99"]
    assert table["status"] == [*["completed"] * 3, "diverged", "failed"]
    line, course = compared_with_itself(browser, troubled)
    assert "0.9" in line and course == [0.7, 0.9, 0.9]
    visit(browser, "overview")
    add_filter(browser, "lr", low="3")
    assert browser.text("#filtered-best") == "Best in the filter: trial 3, accuracy = 0.6"


def test_workers_retries_and_a_lost_node_are_told_and_no_lost_step_counts(browser, troubled):
    browser.open(troubled, trial=2)
    assert browser.texts(".failure > p:first-child") == [
        "1 trial failed KeyError: 'x'",
        "1 trial diverged The objective was NaN or infinite.",
        "1 trial raised an error and was retried OSError: no data",
        "1 trial lost its node the node bob/GTX-1080 was lost",
        "1 trial raised an error and was retried KeyError: 'x'",
    ]
    visit(browser, "curves")
    traces = browser.traces("curves")
    assert traces["best"]["y"] == [0.4, 0.8, 0.9, None]
    assert sorted(filter(None, traces["completed"]["y"])) == [0.35, 0.5, 0.5, 0.6, 0.6, 0.7]
    visit(browser, "timeline")
    traces = browser.traces("timeline")
    assert sorted(traces["completed"]["customdata"]) == [0, 0, 3]
    assert sorted(traces["failed"]["customdata"]) == [2, 3, 4, 4]
    assert ["8 s", "bob/GTX-1080 lost"] in browser.rows("#decisions")
    assert columns(browser, "#groups")["held"][0] == "79%"
    visit(browser, "trials")
    table = columns(browser, "#trials")
    assert (table["trial"], table["workers"]) == (list("20314"), list("12111"))
    assert (table["seconds"][:3], table["ran on"][2]) == (["7", "3", "13"], "slow → fast")
    visit(browser, "trial")
    assert columns(browser, "#trial-course")["steps"] == ["1 to 2", "2 to 3"]
    assert "OSError: no data" in browser.text("#trial-course")


def test_several_objectives_have_a_front_of_means_that_follows_the_filter(browser, tmp_path):
    report = write_report(journals.trade_off(tmp_path))
    browser.open(report, trial=2)
    assert "3 points that no other with all its seeds beats" in browser.text("#winner h2")
    front = columns(browser, "#winner")
    assert (front["size"], front["speed"]) == (list("421"), ["2 ± 0", "6 ± 0", "9 ± 0"])
    assert front["loss"] == ["1.00 ± 0.35", "2.00 ± 0.35", "4.00 ± 0.35"]
    assert browser.texts("#paper td b") == ["9 ± 0", "1.00 ± 0.35"]
    assert columns(browser, "#repeats")["mean of"][-1] == "1 of 2 seeds"
    browser.choose("[data-setting=objective]", "speed")
    assert browser.traces("progress-time")["best so far"]["y"] == [9, 9]
    visit(browser, "keys")
    best = browser.traces("scatter")["best"]
    assert (best["x"], best["y"]) == ([2, 6, 9], [1, 2, 4])
    visit(browser, "curves")
    assert sorted(filter(None, browser.traces("curves")["best"]["y"])) == [1, 2, 4]
    visit(browser, "timeline")
    assert sorted(browser.traces("timeline")["best"]["customdata"]) == [0, 1, 2, 3, 6, 7]
    visit(browser, "trials")
    assert "the Pareto front first, then by loss" in browser.text("#trials h2")
    assert columns(browser, "#trials")["trial"] == list("6723014589")
    visit(browser, "trial")
    assert browser.text("#trial h2") == "Trial 2: completed its point is on the Pareto front"
    line, _ = compared_with_itself(browser, report)
    assert "1.00 ± 0.35 (mean of 2 seeds)" in line
    visit(browser, "overview")
    add_filter(browser, "size", low="2")
    assert browser.text("#winner h2").startswith("Pareto front in the filter 2 points")
    assert columns(browser, "#winner")["size"] == ["4", "2"]
    add_filter(browser, "speed", low="5", high="5")
    assert columns(browser, "#winner")["size"] == ["3"]


def test_a_clone_has_its_donors_course_and_its_own_last_values(browser, tmp_path):
    report = write_report(journals.population(tmp_path))
    browser.open(report, trial=1)
    winner = browser.text("#winner")
    assert winner.startswith("Best: trial 1 loss, lowest 1 lr 0.12") and "python" not in winner
    assert not browser.texts("#failures h2")
    visit(browser, "keys")
    assert browser.traces("scatter")["best"]["y"] == [1]
    visit(browser, "curves")
    assert browser.traces("curves")["best"]["y"] == [4, 3, 1.5, 1, None]
    visit(browser, "timeline")
    assert browser.traces("timeline")["best"]["customdata"] == [1, 1]
    assert "goes on from step 2 of trial 0" in str(browser.rows("#decisions"))
    visit(browser, "trials")
    table = columns(browser, "#trials")
    assert (table["lr"], table["steps"]) == (["0.12", "0.1", "0.3"], ["4"] * 3)
    visit(browser, "trial")
    assert "from step 0: lr=0.1 from step 2: lr=0.12" in browser.text("#trial")
    assert compared_with_itself(browser, report)[1] == [2, 1, 1]
