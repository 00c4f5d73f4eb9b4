"""In a real browser, nothing passes for the winner, for a whole run, or for another value."""

import csv
import io
import json
import math

import pytest

from hetero.views.report import write_report
from tests.views import test_same_winner as sweeps
from tests.views.journals import Journal
from tests.views.test_page import visit
from tests.views.test_page_controls import add_filter
from tests.views.test_plot import train

pytestmark = pytest.mark.slow


def exported(browser, folder):
    saved = browser.download("[data-action=export]", folder / "saved/trials.csv")
    return list(csv.DictReader(io.StringIO(saved.decode("utf-8-sig"))))


def test_an_unfinished_sweep_has_no_winner_here_or_under_compare(browser, tmp_path):
    report = write_report(sweeps.with_a_loser_pruned(tmp_path).finish("out_of_time"))
    browser.open(report)
    assert browser.text("#winner h2") == "No winner so far"
    assert browser.text("#ahead").endswith("trial 0, interrupted at step 1, loss = 0.5")
    visit(browser, "compare")
    browser.give_file("#other-file", report)
    _, _, other = browser.rows("#comparison")
    assert other[0].endswith("(unfinished)") and other[2] == "0, interrupted at step 1"
    assert all("(unfinished)" in name for name in browser.traces("compare-trials"))


def test_a_point_whose_seeds_all_diverged_is_not_the_best_in_a_filter(browser, tmp_path):
    report = write_report(sweeps.with_a_point_ruled_out(tmp_path))
    browser.open(report, filter=json.dumps([["key:model", ["unstable"]]]))
    assert "No trial in the filter has a result" in browser.text("#winner")


def test_a_run_that_max_t_ended_says_so_as_the_winner_and_in_the_export(browser, tmp_path):
    browser.open(write_report(sweeps.with_a_run_ended_by_max_t(tmp_path)))
    words = "ended by max_t at step 1 of 20"
    assert browser.text("#winner h2") == f"Best: trial 0, {words}"
    visit(browser, "trials")
    assert [row["cut_short"] for row in exported(browser, tmp_path)] == [words, ""]


def test_a_band_ends_with_the_first_seed_that_diverges(browser, tmp_path):
    journal = Journal(tmp_path).launch(repeats=2)
    train(journal, {}, 4, 2, 1, repeat_of=0)
    train(journal, {}, 6, math.nan, status="diverged", repeat_of=0)
    browser.open(write_report(journal.finish()), view="curves")
    assert browser.traces("curves")["best"]["y"] == [5, None]


def test_one_and_one_point_zero_stay_apart_in_the_filter_and_the_export(browser, tmp_path):
    browser.open(write_report(sweeps.of_values(tmp_path, 1, 0.3, 1.0, True)), view="trials")
    assert [row["k"] for row in exported(browser, tmp_path)] == ["1", "0.3", "1.0", "True"]
    add_filter(browser, "k", low="0.5", high="1")
    assert browser.texts("#trials td:first-child") == ["0", "2"]
    add_filter(browser, "k", "1.0 (1)")
    assert browser.texts("#trials td:first-child") == ["2"]
