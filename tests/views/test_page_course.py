"""What the Timeline, Curves and a trial's page tell of the trials' course, also on a phone."""

import pytest

from hetero.views.report import write_report
from tests.harness import wait_until
from tests.views import courses, journals
from tests.views.courses import CALLED_OFF
from tests.views.journals import Journal
from tests.views.pages import inside
from tests.views.test_page import TABS, visit

pytestmark = pytest.mark.slow

MISSED = f"it was to go to fast, but {CALLED_OFF}"
CUT_OFF = "was cut off when the sweep's driver ended"
# The text that a reader can't see whole without scrolling sideways.
OFF_THE_SCREEN = """[...document.querySelectorAll("main :is(td, dd, button, select, summary)")]
  .filter(one => one.getClientRects().length && !one.closest("#trials table"))
  .filter(one => one.getBoundingClientRect().right > screen.width)
  .map(one => one.textContent)"""


@pytest.fixture(scope="module")
def swaps(tmp_path_factory):
    return write_report(courses.swaps(tmp_path_factory.mktemp("swaps")))


@pytest.fixture(scope="module")
def mishaps(tmp_path_factory):
    return write_report(courses.mishaps(tmp_path_factory.mktemp("mishaps")))


@pytest.fixture(scope="module")
def searches(tmp_path_factory):
    return write_report(courses.searches(tmp_path_factory.mktemp("searches")))


def bar(browser, trial, time):
    """The height in the chart of the trial's first bar at that time."""
    return next(
        y
        for trace in browser.traces("timeline").values()
        if trace.get("type") == "bar"
        for number, start, length, y in zip(
            trace["customdata"], trace["base"], trace["x"], trace["y"], strict=True
        )
        if number == trial and start <= time <= start + length
    )


def tip_of(browser, trial, time):
    y = bar(browser, trial, time)
    browser.point_at(browser.place("timeline", time, y))
    browser.until("#timeline .hovertext", f"trial {trial}")
    return " ".join(browser.tip("timeline", time, y))


def endings(browser, trial):
    browser.go(view="trial", trial=trial)
    return [row[-1] for row in browser.rows("#trial-course table")[1:]]


def test_a_move_is_told_by_what_came_of_it(browser, swaps):
    browser.open(swaps, view="timeline")
    assert [row[1:] for row in browser.rows("#decisions")[1:]] == [
        ["1", "restarted in the same place: slow (1 GPU, 2 cores)", MISSED],
        ["2", "moved: bob/GTX-1080 card 0 → bob/GTX-1080 card 1", MISSED],
        ["3", "moved: slow (1 GPU, 2 cores) → fast (1 GPU, 2 cores)", "it swaps with trial 2"],
    ]
    assert browser.traces("timeline")["moved"]["customdata"] == [2, 3]
    assert tip_of(browser, 1, 25).endswith(f"steps: 1 restarted in the same place: {MISSED}")
    assert endings(browser, 0) == ["completed"]
    assert endings(browser, 1) == [f"restarted in the same place: {MISSED}", "completed"]
    assert endings(browser, 4) == [f"stopped for a move: {courses.SWAP}"]


@pytest.mark.parametrize("dark, red", [(False, "#c2352b"), (True, "#ef6257")])
def test_an_attempt_that_fails_at_once_is_red_and_has_its_error(browser, mishaps, dark, red):
    browser.screen(dark=dark)
    browser.open(mishaps, view="timeline")
    for start in (20, 30):
        where = browser.place("timeline", start, bar(browser, 0, start))
        assert browser.colour_at({**where, "x": where["x"] + 2}) == red
    assert tip_of(browser, 0, 20.2).endswith("raised an error and was retried OSError: no data")
    assert browser.traces("timeline")["failed"]["hovertext"][-1].endswith("ValueError: a bad width")


def test_the_cards_of_a_lost_node_are_not_idle(browser, mishaps):
    browser.open(mishaps, view="timeline")
    assert browser.texts("#timeline .ytick")[2] == "bob/GTX-1080card 0, 100% "
    y = bar(browser, 0, 20)
    shades = [browser.colour_at(browser.place("timeline", time, y)) for time in (40, 60)]
    assert shades == ["#eef1f5", "#ffffff"]
    assert endings(browser, 1) == [
        "lost its node" + "its node or the node's agent was lost" * 2,
        "completed",
    ]
    assert browser.texts("#trial-course small") == [
        "ada/RTX-4090 card 0; bob/GTX-1080 card 0",
        "ada/RTX-4090 cards 0, 1",
    ]


def test_a_clone_names_its_donor_and_a_killed_driver_leaves_nothing_running(browser, mishaps):
    browser.open(mishaps, view="timeline")
    assert tip_of(browser, 2, 10).endswith(
        "goes on from step 1 of trial 1: it was behind, and now has lr=0.12"
    )
    assert "running" not in str(browser.traces("timeline"))
    assert endings(browser, 2) == ["stopped to become a clone", CUT_OFF, CUT_OFF]
    assert browser.traces("trial-curve")["trial 2"]["y"] == [2, 1.5, 1.25]


def test_a_pruned_trial_has_its_rank_in_its_own_search_at_that_time(browser, searches):
    why = "its accuracy of 0.225 ranked 3 of the 3 that asha had seen there"
    browser.open(searches, view="timeline", **{"zoom-timeline": "35_50"})
    assert tip_of(browser, 17, 41.5).endswith(f"pruned at step 2: {why}")
    assert ["42 s", "17", "pruned at step 2", why] in browser.rows("#decisions")
    browser.go(view="trial", trial=17)
    assert browser.rows("#trial-course")[-1] == ["42 s", "pruned at step 2", why]


def test_a_pruning_is_not_put_down_to_the_task_once_the_trial_has_begun_again(tmp_path):
    journal = Journal(tmp_path).launch(scheduler="asha")
    journal.run({}, 1.0, status="pruned")
    journal.now += 1
    journal.note("finishing", trial=0, why="asked", step=1, reason="")
    journal.note("reopened", trial=0, code=0)
    journal.start(0)
    [row] = inside(write_report(tmp_path))["rows"]
    assert row["verdicts"][0][1:] == [
        "pruned at step 1",
        "that was under asha, before it was run anew",
    ]


def test_a_pruning_by_budget_or_by_the_task_has_its_reason(tmp_path):
    journal = Journal(tmp_path / "budgets").launch(budget_key="epochs", scheduler="hyperband")
    for value in (3.0, 1.0):
        journal.note("budgeted", trial=(trial := journal.create()), key="epochs", budget=4)
        journal.start(trial)
        journal.now += 1
        journal.note("scored", trial=trial, budget=4, values=[value])
        journal.stop(trial, "scored")
    journal.end(0, 3.0, status="pruned")
    alone = Journal(tmp_path / "fifo").launch()
    alone.run({}, 1.0, status="pruned")
    told = [
        verdict
        for one in (journal, alone)
        for row in inside(write_report(one.finish()))["rows"]
        for verdict in row["verdicts"]
    ]
    assert told == [
        [2, "pruned at epochs=4", "its loss of 3 ranked 2 of the 2 that hyperband had seen there"],
        [1, "pruned at step 1", "its task asked for that, as with TrialPruned"],
    ]


def test_a_double_click_on_a_bar_resets_the_zoom_and_one_click_opens_it(browser, swaps):
    browser.open(swaps, view="timeline", **{"zoom-timeline": "0_40"})
    browser.double_click_at(browser.place("timeline", 5, bar(browser, 0, 5)))
    assert browser.value("location.hash") == "#view=timeline"
    assert browser.range_of("timeline") == [0, 90]
    browser.go(view="timeline", **{"zoom-timeline": "0_40"})
    tip_of(browser, 0, 5)  # Plotly takes a click only once it has seen what is under the mouse
    browser.click_at(browser.place("timeline", 5, bar(browser, 0, 5)))
    browser.until("#trial h2", "Trial 0")


def test_a_trial_opens_at_its_top_and_back_finds_the_place(browser, searches):
    browser.screen(height=400)
    browser.open(searches, view="timeline")
    browser.click("#decisions summary")
    link = browser.hover("#decisions tr:last-child a")
    left_at = browser.value("scrollY")
    browser.click_at(link)
    assert left_at > 600 and browser.value("scrollY") == 0
    browser.back()
    assert browser.value("scrollY") == left_at
    tip_of(browser, 0, 1)
    browser.click_at(browser.place("timeline", 1, bar(browser, 0, 1)))
    assert browser.texts("#tabs [aria-current]") == ["Trial 0"] and browser.value("scrollY") == 0


def test_bands_lie_over_faint_single_trials_and_name_their_search(browser, searches):
    browser.open(searches, view="curves")
    assert browser.texts("#curves .legendtext") == [
        f"data={data} optimizer={optimizer}"
        for data in ("mnist", "cifar")
        for optimizer in ("sgd", "adam")
    ]
    drawn = browser.value("document.querySelector('#curves .plot').data")
    assert [(trace.get("fill"), trace.get("opacity", 1)) for trace in drawn] == [
        *[(None, 0.25)] * 4,
        *[("toself", 0.25)] * 4,
        *[(None, 1)] * 4,
    ]
    tip = browser.tip("curves", 5, drawn[-1]["y"][4])
    assert tip[:2] == ["data=cifar optimizer=adam: the seeds of trial 45", "lr = 0.006"]


def test_a_zoom_ends_with_its_trial_or_its_metric(browser, tmp_path):
    report = write_report(journals.long_names(tmp_path, 3))
    browser.open(report, view="trial", trial=0, **{"zoom-trial-curve": "40_50_7_8"})
    visit(browser, "trials")
    browser.click("#trials tbody tr:last-child a")
    assert browser.range_of("trial-curve")[0] < 1 and browser.range_of("trial-curve", "y")[0] < 1
    browser.go(view="trial", trial=0, **{"zoom-curves": "40_50_7_8"})
    browser.choose("#trial-learning select", "train/loss")
    visit(browser, "curves")
    assert browser.range_of("curves", "y")[0] < 1


def test_on_a_phone_a_swipe_scrolls_and_a_tap_opens_a_trial(browser, searches):
    browser.screen(375, 700, phone=True)
    browser.open(searches, view="timeline")
    browser.touch(browser.place("timeline", 1, bar(browser, 0, 1)))
    assert browser.texts("#tabs [aria-current]") == ["Trial 0"]
    for view, chart in (("keys", "scatter"), ("keys", "parallel"), ("curves", "curves")):
        browser.go(view=view)
        marks = [trace for trace in browser.traces(chart).values() if "customdata" in trace][-1]
        where = browser.place(chart, marks["x"][0], marks["y"][0])
        before = browser.value("scrollY")
        browser.touch(where, by=(0, 60))
        assert browser.value("location.hash") == f"#view={view}"
        wait_until(lambda before=before: browser.value("scrollY") < before)
    browser.go(view="timeline", **{"zoom-timeline": "0_9"})
    for _ in range(2):
        browser.touch(browser.place("timeline", 1, bar(browser, 0, 1)), by=(0, 60))
    assert browser.value("location.hash") == "#view=timeline&zoom-timeline=0_9"


def test_on_a_phone_all_is_on_the_screen_and_nothing_is_to_be_dragged(browser, searches, swaps):
    browser.screen(375, 700, phone=True)
    for report in (searches, swaps):
        browser.open(report, view="compare", trial=2)
        browser.give_file("#other-file", report)
        for view in TABS:
            visit(browser, view)
            browser.value("document.querySelectorAll('details').forEach(one => one.open = true)")
            assert not browser.value(OFF_THE_SCREEN), view
            assert browser.value("document.documentElement.scrollWidth") == 375
            assert "drag" not in browser.text("main").lower()
    heading = "getComputedStyle(document.querySelector('#trial-course td'), '::before').content"
    assert browser.value(heading) == '"from"'
