"""The best so far, on Overview and under Compare, in a real browser."""

import math

import pytest

from hetero.views.report import write_report
from tests.views.journals import Journal
from tests.views.pages import driven
from tests.views.searches import NINE, drawn, sharing_points
from tests.views.test_page import visit

pytestmark = pytest.mark.slow


def compare(browser, report, other):
    browser.open(report, view="compare")
    browser.give_file("#other-file", other)


def marks(browser, chart):
    """How many can be seen."""
    found = f"[...document.querySelectorAll('#{chart} .scatterlayer .point')]"
    return browser.value(f"{found}.filter(mark => mark.getBBox().width > 4).length")


@pytest.mark.parametrize("status", ["completed", "pruned"])
def test_the_one_result_of_each_search_is_drawn(browser, tmp_path, status):
    searches = [{"for": {"data": name}, "n_trials": 5} for name in "abc"]
    journal = Journal(tmp_path).launch(["data"], searches=searches)
    for index, search in enumerate(searches):
        journal.run(search["for"], index + 1.0, status=status, search=index)
    browser.open(report := write_report(journal.folder))
    assert [line["y"][-1] for line in browser.traces("progress-time").values()] == [1, 2, 3]
    assert [marks(browser, f"progress-{by}") for by in ("time", "trials")] == [3, 3]
    visit(browser, "compare")
    browser.give_file("#other-file", report)
    assert [marks(browser, f"compare-{by}") for by in ("time", "trials")] == [6, 6]


def test_a_running_sweeps_best_is_the_best_so_far(browser, tmp_path):
    done, running = (Journal(tmp_path / name).launch(study_name=name) for name in ("a", "b"))
    done.run({}, 2.0)
    running.run({}, 1.0)
    with driven(running.folder):
        compare(browser, write_report(done.finish()), write_report(running.folder))
    assert [row[3] for row in browser.rows("#comparison")[1:]] == ["2", "1 so far"]
    assert list(browser.traces("compare-time")) == ["this: a", "other: b (unfinished)"]


@pytest.mark.parametrize("sign, direction", [(1, "minimize"), (-1, "maximize")])
def test_under_repeat_top_a_line_ends_at_the_tables_value(browser, tmp_path, sign, direction):
    journal = Journal(tmp_path).launch(
        ["x"], repeats=2, repeat_top=2, directions=[direction], study_name="a"
    )
    for x in (1, 2):
        journal.run({"x": x}, sign * x / 10)
    for first, value in ((0, 5.0), (0, 6.0), (1, 1.0), (1, 2.0)):
        journal.run({"x": first + 1}, sign * value, repeat_of=first)
    compare(browser, report := write_report(journal.finish()), report)
    assert float(browser.rows("#comparison")[1][3].split()[0]) == sign * 1.5
    for view, chart, name in (
        ("compare", "compare-trials", "this: a"),
        ("overview", "progress-trials", "best so far"),
    ):
        visit(browser, view)
        line = browser.traces(chart)[name]
        assert (line["x"], line["y"]) == ([1, 2, 6], [sign / 10, sign / 10, sign * 1.5])
        assert "last step is to the mean" in browser.text(f"#{chart} > p")


def test_a_best_point_that_lacks_a_seed_is_in_the_chart_as_in_the_table(browser, tmp_path):
    journal = Journal(tmp_path).launch(repeats=3, study_name="a")
    for value, status in ((1.0, "completed"), (2.0, "completed"), (math.nan, "diverged")):
        journal.run({}, value, status=status, repeat_of=0)
    compare(browser, report := write_report(journal.finish()), report)
    assert "2 of 3 seeds" in browser.rows("#comparison")[1][3]
    assert browser.traces("compare-time")["this: a"]["y"] == [1.5]


def test_of_several_objectives_the_shared_one_decides_under_a_filter(browser, tmp_path):
    both = Journal(tmp_path / "a").launch(["x"], ["size", "loss"], directions=["minimize"] * 2)
    for x, values in enumerate(((0.0, 0.0), (1.0, 5.0), (2.0, 3.0))):
        both.run({"x": x}, *values, metrics=dict(zip(("size", "loss"), values, strict=True)))
    one = Journal(tmp_path / "b").launch(["x"])
    one.run({"x": 1}, 4.0)
    browser.open(write_report(both.finish()), view="compare", filter='[["key:x", 1, null]]')
    browser.give_file("#other-file", write_report(one.finish()))
    assert [row[2:4] for row in browser.rows("#comparison")[1:]] == [["2", "3"], ["0", "4"]]


def test_many_searches_come_in_pairs_that_both_show_under_a_small_legend(browser, tmp_path):
    turned = [dict(reversed(search.items())) for search in reversed(NINE)]
    journals = (
        sharing_points(tmp_path / name, drawn(0, size=2), lambda _, point: point["lr"], searches)
        for name, searches in (("a", NINE), ("b", turned))
    )
    compare(browser, *(write_report(journal.finish()) for journal in journals))
    rows = [(row[0].split(":")[0], set(row[1].split())) for row in browser.rows("#comparison")[1:]]
    names = [{f"{key}={value}" for key, value in search.items()} for search in NINE]
    assert rows == [(side, name) for name in names for side in ("this", "other")]
    assert browser.texts("#compare-time .legendtext")[:3] == ["this", "other", "linear, wine"]
    traces = browser.traces("compare-trials")
    under = traces["this: model=mlp data=wine"]["line"]
    over = traces["other: data=wine model=mlp"]["line"]
    assert under["color"] == f"{over['color']}70" and under["width"] >= 2 * over["width"]
    for width, most in ((1200, 0.25), (380, 0.3)):
        browser.screen(width)
        browser.settle()  # which brings the resize
        browser.settle()
        legend, plot = (browser.box(f"#compare-time {part}") for part in (".legend", ".plot"))
        assert legend["height"] < most * plot["height"]
