"""Importances and brushes, and the colours and counts under a filter, in a real browser."""

import itertools
import json
import random

import pytest

from hetero.views.report import page, write_report
from tests.harness import wait_until
from tests.views.journals import Journal
from tests.views.searches import drawn, sharing_points
from tests.views.test_page import visit
from tests.views.test_page_controls import add_filter, drawn_trials

pytestmark = pytest.mark.slow

# How often any key gets a bar where none matters. A key has so many values, or with 0, any.
FALSE_ALARMS = """(({ size, keys, searches, ties }) => {
  let state = 1;
  const random = () => (state = (48271 * state) % 2147483647) / 2147483647;
  const sweep = { isSearched: () => true, keys: keys.map((_, at) => ({ of: (row) => row.params[at] })) };
  const metric = { of: (row) => row.loss, sign: 1, isObjective: true };
  const alarms = Array.from({ length: 1000 }, () => {
    const losses = {};
    const points = Array.from({ length: size }, () => {
      const params = keys.map((values) => (values ? Math.floor(values * random()) : random()));
      const loss = (losses[params] ??= Math.max(ties, random()));
      return Array.from({ length: searches }, (_, search) => ({
        row: { params, loss, search, status: "completed", verdicts: [] },
      }));
    });
    return importances(sweep, points.flat(), metric).found.some(([, part]) => part > 0);
  });
  return alarms.filter(Boolean).length / alarms.length;
})"""


def bars(browser):
    names = [text.strip() for text in browser.texts("#importance .ytick")]
    return dict(zip(names, browser.texts("#importance .bartext"), strict=True))


def test_of_searches_that_share_their_points_the_key_that_matters_leads(browser, tmp_path):
    def loss_of(search, point):
        return search + 0.42 * point["lr"] + 0.02 * point["decay"]

    browser.open(write_report(sharing_points(tmp_path, drawn(1), loss_of).finish()), view="keys")
    assert list(bars(browser).items()) == [("lr", "86%"), ("decay", "within chance")]
    assert "ranking of 10 points in each of 9 searches" in browser.text("#importance > p")


def test_a_key_that_leads_ten_shared_points_by_chance_gets_no_bar(browser, tmp_path):
    def loss_of(search, point):
        noise = random.Random(point["lr"]).gauss(0, 0.2)
        return search + 0.42 * point["lr"] + 0.02 * point["decay"] + noise

    browser.open(write_report(sharing_points(tmp_path, drawn(1), loss_of).finish()), view="keys")
    assert not bars(browser)
    assert browser.text("#importance > p").startswith("Too few points: no key explains")


def test_a_point_that_was_drawn_again_counts_once(browser, tmp_path):
    journal = Journal(tmp_path).launch(["lr", "decay"])
    for point in drawn(0, size=4) * 5:
        journal.run(point, point["lr"])
    browser.open(write_report(journal.finish()), view="keys")
    assert not bars(browser)
    assert "it takes 8 different ones" in browser.text("#importance > p")


@pytest.mark.parametrize(
    "size, keys, searches, ties",
    [
        (8, [0], 1, 0),
        (10, [0, 0, 3, 2], 9, 0),
        (10, [0, 0, 0, 0, 0, 0, 2, 2, 3, 4], 1, 0),
        (40, [3, 3, 3], 1, 0),
        (24, [0, 0, 3, 5], 1, 0.7),
    ],
    ids=["few", "shared", "many keys", "drawn again", "ties"],
)
def test_chance_gives_a_bar_as_rarely_as_the_note_says(browser, size, keys, searches, ties):
    names = ("text", "columns", "importance")
    script = "".join(page._read(f"script/{name}.js") for name in names)
    design = json.dumps({"size": size, "keys": keys, "searches": searches, "ties": ties})
    assert 0.02 < browser.value(f"(() => {{ {script}; return {FALSE_ALARMS}({design}) }})()") < 0.1


@pytest.fixture(scope="module")
def ladder(tmp_path_factory):
    """Trial N has x = N and a loss of N + 1, and the first ten are small."""
    journal = Journal(tmp_path_factory.mktemp("ladder")).launch(["size", "x", "name"])
    for x in range(21):
        journal.run({"size": "small" if x < 10 else "big", "x": x, "name": f"n{x}"}, x + 1.0)
    return write_report(journal.finish())


def clauses(browser):
    return [text[:-2] for text in browser.texts("#clauses button")]


def brush(browser, chart, start, end):
    """Unlike `Browser.drag`, it may leave the address as it is."""
    start, end = (browser.place(chart, *where) for where in (start, end))
    plot = f"document.querySelector('#{chart} .plot')"
    browser.value(f"window.box = null; void {plot}.on('plotly_selected', on => box ??= on?.range)")
    browser._mouse("mousePressed", browser.point_at(start))
    for part in (0.5, 1):
        browser._mouse("mouseMoved", {a: start[a] + part * (end[a] - start[a]) for a in "xy"})
    browser._mouse("mouseReleased", end)
    wait_until(lambda: browser.value("box"))
    browser.settle()


@pytest.mark.parametrize(
    "chart, start, end",
    [("parallel", (3, 0.22), (3, 0.005)), ("scatter", (4.5, 5.5), (0.1, 1.1))],
)
def test_a_drag_that_ends_on_the_winner_keeps_it(browser, ladder, chart, start, end):
    browser.open(ladder, view="keys", against="key:x")
    brush(browser, chart, start, end)
    assert drawn_trials(browser, chart) == {0, 1, 2, 3, 4}


def test_a_second_range_joins_the_first_and_the_axis_shows_both(browser, ladder):
    browser.open(ladder, view="keys")
    brush(browser, "parallel", (1, 0.125), (1, 0.225))
    brush(browser, "parallel", (1, 0.925), (1, 1.04))
    assert drawn_trials(browser, "parallel") == {3, 4, 19, 20}
    assert [text.split(" from ")[0] for text in clauses(browser)] == ["x", "or x"]
    shown = browser.traces("parallel")["filter"]
    assert shown["x"] == [1, 1, None] * 2
    assert shown["y"] == pytest.approx([0.125, 0.225, None, 0.925, 1, None], abs=0.02)
    brush(browser, "parallel", (1, 0.175), (1, 0.275))
    assert drawn_trials(browser, "parallel") == {4, 5, 19, 20}


def test_a_second_value_joins_the_first_on_an_axis_of_names(browser, ladder):
    browser.open(ladder, view="keys")
    for place in (2, 12):
        brush(browser, "parallel", *((2, (place + 0.3 + side) / 20.6) for side in (-0.6, 0.6)))
    assert clauses(browser) == ["name is n2 or n12"]
    assert browser.traces("parallel")["filter"]["x"] == [2, 2, None] * 2


def test_from_and_then_up_to_are_one_range(browser, ladder):
    browser.open(ladder, view="trials")
    add_filter(browser, "x", low="3")
    add_filter(browser, "x", high="5")
    assert clauses(browser) == ["x from 3 up to 5"]


def test_a_stray_drag_leaves_the_filter_as_it_is(browser, ladder):
    browser.open(ladder, view="keys", against="key:size", filter='[["key:name", ["n3", "n15"]]]')
    for chart, start, end in (
        ("parallel", (0, 0.4), (0, 0.6)),  # between two values
        ("parallel", (1.45, 0.1), (1.55, 0.9)),  # between two axes
        ("parallel", (1, -0.04), (1, 1.04)),  # over a whole axis
        ("parallel", (1, 0.4), (1, 0.6)),  # where no trial is left
        ("scatter", (0.4, 6), (0.6, 12)),
        ("scatter", (-0.2, 6), (0.2, 10)),
    ):
        brush(browser, chart, start, end)
        assert clauses(browser) == ["name is n3 or n15"], (chart, start)


def test_each_label_of_an_axis_shows_and_covers_no_other(browser, tmp_path):
    keys = ["WARMUP_SCHEDULE_MODE", "MOMENTUM_WARMUP_MODE", "lr"]
    journal = Journal(tmp_path, identity={"override lr": "log interval(0.001,0.03)"}).launch(keys)
    for n in range(14):
        values = [f"MEDIUM_WARMUP_{n:03}", n % 2, 0.00101 + 0.00223 * n]
        journal.run(dict(zip(keys, values, strict=True)), float(n))
    browser.screen(640)
    browser.open(write_report(journal.finish()), view="keys", against="key:lr")
    assert browser.texts("#parallel .xtick text") == [*keys, "loss"]
    for labels in ("#parallel :is(.textpoint, .xtick) text", "#scatter .xtick text"):
        found = f"[...document.querySelectorAll('{labels}')]"
        boxes = browser.value(f"{found}.map(label => label.getBoundingClientRect().toJSON())")
        assert len(boxes) > 3
        for a, b in itertools.combinations(boxes, 2):
            beside = a["right"] <= b["left"] or b["right"] <= a["left"]
            assert beside or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]


def test_the_counts_of_values_follow_the_other_columns_clauses(browser, ladder):
    browser.open(ladder, view="trials", filter='[["key:x", 8, 12], ["key:size", ["big"]]]')
    offered = "[...document.getElementById('filter-value').options].slice(1).map(o => o.text)"
    assert browser.value(offered) == ["big (3)", "small (2)"]
    browser.choose("#filter-column", "name")
    assert browser.value(offered) == ["n10 (1)", "n11 (1)", "n12 (1)"]


def test_colours_tell_apart_the_values_in_the_filter(browser, ladder):
    browser.open(ladder, view="curves", colour="key:name", filter='[["key:x", 18, null]]')
    assert list(browser.traces("curves")) == ["n18", "n19", "n20"]
    browser.choose("[data-setting=colour]", "loss")
    traces = browser.traces("curves")
    assert list(traces) == ["19", "20", "21"]
    assert len({trace["line"]["color"] for trace in traces.values()}) == 3


def test_on_a_phone_no_note_says_to_drag_and_a_swipe_opens_no_trial(browser, ladder):
    browser.screen(380, 700, phone=True)
    browser.open(ladder, against="key:x")
    for view, chart, x, y in (
        ("overview", "progress-trials", 11, 11),
        ("keys", "scatter", 10, 11),
        ("keys", "parallel", 1, 0.5),
    ):
        visit(browser, view)
        assert "drag" not in browser.text("main").lower()
        start = browser.place(chart, x, y)
        before = browser.value("scrollY")
        browser.touch(start, by=(0, 90))
        assert browser.value("scrollY") < before and "trial=" not in browser.value("location.hash")
