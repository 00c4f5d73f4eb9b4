"""The page's filter, brushes, zoom, table and exports, by mouse and by keyboard."""

import csv
import io
import itertools
import json

import pytest

from hetero.views.report import write_report
from tests.views import journals
from tests.views.journals import Journal
from tests.views.test_page import VIEWS, visit

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    journal = Journal(tmp_path_factory.mktemp("grid")).launch(["lr", "dropout", "width"])
    for lr, dropout, width in itertools.product((0.001, 0.1, 0.15), (0.1, 0.2), range(1, 11)):
        journal.run({"lr": lr, "dropout": dropout, "width": width}, lr + dropout + width)
    return write_report(journal.finish())


def add_filter(browser, column, value=None, low="", high=""):
    browser.choose("#filter-column", column)
    if value:
        browser.choose("#filter-value", value)
    else:
        browser.type("#filter-low", low)
        browser.type("#filter-high", high)
    browser.click("#filter-add")


def drawn_trials(browser, chart):
    traces = browser.traces(chart).values()
    return {trial for trace in traces for trial in trace.get("customdata", ())} - {None}


def test_a_filter_by_key_and_value_or_range_counts_and_holds_in_all_views(browser, grid):
    browser.open(grid)
    add_filter(browser, "lr", "0.1 (20)")
    assert browser.text("#count") == "20 of 60 trials"
    add_filter(browser, "width", low="2", high="3")
    assert browser.texts("#clauses button") == ["lr is 0.1 \u00d7", "width from 2 up to 3 \u00d7"]
    assert browser.text("#filtered-best") == "Best in the filter: trial 21, loss = 2.2"
    passing = {21, 22, 31, 32}
    assert drawn_trials(browser, "progress-time") == passing
    for view, chart in (
        ("keys", "parallel"),
        ("keys", "scatter"),
        ("curves", "curves"),
        ("timeline", "timeline"),
    ):
        visit(browser, view)
        assert drawn_trials(browser, chart) == passing
    visit(browser, "trials")
    assert {int(row[0]) for row in browser.rows("#trials")[1:]} == passing
    add_filter(browser, "width", low="0,5")
    assert "Give a number" in browser.value(
        "document.getElementById('filter-low').validationMessage"
    )
    assert browser.text("#count") == "4 of 60 trials"


def test_a_range_takes_in_the_values_that_are_shown_as_its_ends(browser, tmp_path):
    journal = Journal(tmp_path).launch()
    for value in (0.2, 1 / 3 - 1e-6, 2 / 3, 0.7, 0.1 / 1.5, 0.9 / 1.1):
        journal.run({}, value)
    browser.open(write_report(journal.finish()), view="trials")
    add_filter(browser, "loss", low="0.066667", high="0.33333")
    assert browser.texts("#trials td:nth-child(2)") == ["0.066667", "0.2", "0.33333"]


def test_controls_and_view_agree_after_back_and_reload(browser, grid):
    def shown():
        return browser.texts("#clauses button, #count, th[aria-sort]"), browser.rows("#trials")

    browser.open(grid, view="trials")
    everything = shown()
    add_filter(browser, "dropout", "0.2")
    for _ in range(2):
        browser.click("#trials th:nth-child(2) a")
    chosen = shown()
    assert (
        chosen[0] == ["dropout is 0.2 \u00d7", "30 of 60 trials", "loss"]
        and chosen[1][1][0] == "59"
    )
    browser.click("#trials td a")
    assert browser.text("#trial h2") == "Trial 59: completed"
    browser.back()
    assert shown() == chosen
    browser.reload()
    assert shown() == chosen
    for _ in range(3):
        browser.back()
    assert shown() == everything


def test_a_brush_in_either_chart_filters_all_views(browser, grid):
    browser.open(grid, view="keys")
    browser.drag(browser.place("parallel", 1.95, 0.7), browser.place("parallel", 2.05, 1.04))
    assert browser.text("#count") == "18 of 60 trials"
    browser.drag(browser.place("parallel", 0, 0.3), browser.place("parallel", 0, 0.7))
    assert browser.texts("#clauses button")[1] == "lr is 0.1 \u00d7"
    assert not browser.texts("#parallel .selectionlayer path")
    browser.drag(browser.place("scatter", 8.5, 9), browser.place("scatter", 10.1, 10.25))
    visit(browser, "trials")
    assert [row[0] for row in browser.rows("#trials")[1:]] == ["28", "38", "29"]


def test_a_zoom_is_in_the_address_and_works_by_keyboard(browser, grid):
    browser.open(grid, view="timeline")
    browser.drag(browser.place("timeline", 10, 10), browser.place("timeline", 20, 20))
    browser.reload()
    assert browser.range_of("timeline") == pytest.approx([10, 20], abs=0.2)
    assert drawn_trials(browser, "timeline") <= set(range(8, 22))
    browser.value("document.querySelector('#timeline .plot').focus()")
    for key, wanted in (("+", [12.5, 17.5]), ("ArrowRight", [13.75, 18.75]), ("0", [0, 60])):
        browser.press(key)
        assert browser.range_of("timeline") == pytest.approx(wanted, abs=0.2)


def test_tabs_and_the_filter_are_reached_by_keyboard(browser, grid):
    browser.open(grid)
    for key in ["Tab"] * 5 + ["Enter"]:
        browser.press(key)
    assert browser.texts("#tabs [aria-current]") == ["Trials"]
    for key in ["Tab"] * 5 + ["0", "Tab", "Enter"]:
        browser.press(key)
    assert browser.text("#count") == "0 of 60 trials"
    browser.press("Tab")
    browser.press("Enter")
    assert browser.text("#count") == "60 trials"


def test_a_column_sorts_by_number_both_ways_with_gaps_last(browser, tmp_path):
    journal = Journal(tmp_path).launch(["name"])
    for name, value in (("b10", 10.0), ("b9", 2e-5), ("a", -3.0), ("c", 9.0)):
        journal.run({"name": name}, value)
    journal.run({}, float("nan"), status="diverged")
    browser.open(write_report(journal.finish()), view="trials")
    for column, wanted in ((2, "-3 2e-5 9 10 nan"), (2, "10 9 2e-5 -3 nan"), (4, "a b9 b10 c ")):
        browser.click(f"#trials th:nth-child({column}) a")
        assert browser.texts(f"#trials td:nth-child({column})") == wanted.split(" ")


def test_the_export_has_the_filtered_rows_unrounded_and_no_formula(browser, tmp_path):
    journal = Journal(tmp_path).launch(["=name"])
    for name, value in (("=1+1", -1 / 3), ('é, "x"', 2.0), ("left out", 9.0)):
        journal.run({"=name": name}, value)
    browser.open(
        write_report(journal.finish()), view="trials", filter=json.dumps([["metric:loss", None, 5]])
    )
    saved = browser.download("[data-action=export]", tmp_path / "saved/trials.csv")
    lines = csv.reader(io.StringIO(saved.decode("utf-8-sig")))
    rows = [[line[0], line[-1], line[1], line[-2]] for line in lines]
    assert rows == [
        ["trial", "loss", "status", "'=name"],
        ["0", repr(-1 / 3), "completed", "'=1+1"],
        ["1", "2.0", "completed", 'é, "x"'],
    ]


def test_charts_and_the_papers_table_can_be_saved(browser, grid, tmp_path):
    browser.open(grid)
    assert (
        browser.download("#progress-time [data-format=png]", tmp_path / "progress-time.png")[1:4]
        == b"PNG"
    )
    assert b"best so far" in browser.download(
        "#progress-time [data-format=svg]", tmp_path / "progress-time.svg"
    )
    assert b"\\toprule" in browser.download("#paper [data-format=latex]", tmp_path / "table.tex")


def test_an_address_that_makes_no_sense_gives_the_plain_view(browser, grid):
    odd = {
        "filter": "[[",
        "sort": "gone",
        "page": "-3",
        "zoom-progress-time": "a_b",
        "objective": "x",
    }
    browser.open(grid, view="constructor", **odd)
    assert browser.texts("#tabs [aria-current], #count") == ["Overview", "60 trials"]
    visit(browser, "trials")
    browser.click("[data-action=page]:last-child")
    assert len(browser.rows("#trials")) == 1 + 10


@pytest.mark.slow
def test_a_thousand_trials_are_drawn_in_part_and_the_page_says_so(browser, tmp_path):
    browser.open(write_report(journals.search(tmp_path, 1000, max_t=8)))
    for view in VIEWS:
        visit(browser, view)
        assert browser.value("document.documentElement.scrollWidth <= innerWidth")
    visit(browser, "curves")
    assert "200 of 1,000 curves are drawn" in browser.text("#curves > p")
    visit(browser, "timeline")
    assert "held" in browser.traces("timeline") and not drawn_trials(browser, "timeline")
    for _ in range(2):
        browser.click("#timeline [aria-label='Zoom in']")
    assert len(drawn_trials(browser, "timeline")) > 100
