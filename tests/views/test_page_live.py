"""The served page, while a stand-in for a driver writes the journal."""

import pytest

from hetero.record.requests import announced_driver
from hetero.views.terminal.status import show_status
from tests.harness import wait_until
from tests.views.journals import Journal
from tests.views.pages import driven
from tests.views.test_page import visit
from tests.views.test_page_controls import add_filter, drawn_trials

pytestmark = pytest.mark.slow


def test_an_update_keeps_the_readers_zoom_filter_and_place(serve, browser, tmp_path):
    with driven(tmp_path):
        browser.open(serve(tmp_path).url)
        assert "The sweep is starting." in browser.text("header")
        journal = Journal(tmp_path).launch(["x"])
        for x in (1, 2, 1, 2):
            journal.run({"x": x}, 9.0 - journal.trials)
        browser.until("#count", "4 trials")
        add_filter(browser, "x", "1 (2)")
        browser.click("#progress-time [aria-label='Zoom out']")
        browser.choose("#filter-column", "loss")
        browser.type("#filter-low", "0.")
        browser.value("scrollTo(0, 150)")
        zoom = browser.range_of("progress-time")
        journal.run({"x": 1}, 1.0)
        browser.until("#winner h2", "trial 4")
        wait_until(lambda: drawn_trials(browser, "progress-time") == {0, 2, 4})
        assert browser.texts("#count, #winner h2") == ["3 of 5 trials", "Best so far: trial 4"]
        assert browser.range_of("progress-time") == zoom
        assert browser.value("[scrollY, document.activeElement.value]") == [150, "0."]
        journal.finish()
    browser.until("#winner h2", "Best: trial 4")


def test_a_log_is_followed_and_stopping_asks_first(serve, browser, tmp_path):
    journal = Journal(tmp_path).launch()
    journal.start(journal.create())
    (tmp_path / "0").mkdir()
    with driven(tmp_path) as inbox:
        browser.open(serve(tmp_path).url, view="trial", trial=0)
        (tmp_path / "0/stdout.log").write_text("epoch 1\n")
        browser.until(".log", "epoch 1")
        browser.click("header .danger")
        browser.press("Enter")
        browser.click("#trial .danger")
        browser.click("dialog .danger")
        browser.until("#told", "Asked the sweep to cancel trial 0.")
        assert [request.trial for request in inbox.take()] == [0]
    browser.until("#trial h2", "Trial 0: interrupted")
    assert "its driver died" in browser.text("header") and not browser.texts(".danger, #told")


def test_the_page_and_status_follow_a_sweep_through_a_stop_a_kill_and_resumes(
    serve, browser, tmp_path, capsys
):
    def both_say(phase, trial):
        wait_until(lambda: server.ask("sweep")["head"]["phase"] in phase)
        browser.reload()  # which spares the wait for its next question
        assert browser.texts(".phase, #tally > span") == [phase, f"1 {trial}"]
        assert ("hetero resume" in browser.text("header")) == (phase in ("stopped", "driver died"))
        show_status(tmp_path)
        assert phase in capsys.readouterr().out.splitlines()[0].removeprefix(start)

    start = f"The sweep in {tmp_path}"
    journal = Journal(tmp_path)
    with driven(tmp_path):
        journal.launch(driver=announced_driver(tmp_path).token).start(journal.create())
        server = serve(tmp_path)
        browser.open(server.url)
        both_say("running", "running")
        journal.note("halting", why="interrupted", saving=1)
        both_say("stopping", "running")
        assert not browser.texts(".danger")
        journal.stop(0, "interrupted")
        journal.finish("interrupted")
        both_say("stopped", "interrupted")
    with driven(tmp_path):
        both_say("starting", "interrupted")
        journal.launch(driver=announced_driver(tmp_path).token).start(0)
        both_say("running", "running")
    both_say("driver died", "interrupted")
    with driven(tmp_path):
        both_say("starting", "interrupted")


def test_a_folder_lists_its_sweeps_as_they_come_and_compares_two(serve, browser, tmp_path):
    browser.open(serve(tmp_path).url)
    assert "no sweep yet" in browser.text("#sweeps")
    for name, value in (("day 1/#a&b", 2.0), ("day 2/é", 1.0)):
        journal = Journal(tmp_path / name).launch(study_name=name[:5])
        journal.run({}, value)
        journal.finish()
    wait_until(lambda: len(browser.texts("#sweeps .finished")) == 2)
    browser.click("#sweeps a")
    visit(browser, "compare")
    browser.choose("[data-setting=other]", "day 2")
    browser.reload()
    lines = {name: line["y"][0] for name, line in browser.traces("compare-time").items()}
    assert lines == {"this: day 1": 2, "other: day 2": 1}
    browser.click("header a")
    assert len(browser.texts("#sweeps a")) == 2


def test_compare_is_drawn_again_only_when_a_sweep_or_its_menu_changes(serve, browser, tmp_path):
    def polls():
        return sum("api/names" in url for url in browser.requests)

    this, other = (Journal(tmp_path / name).launch(study_name=name) for name in "ab")
    this.run({}, 3.0)
    other.run({}, 2.0)
    with driven(this.folder), driven(other.folder):
        browser.open(serve(tmp_path).url, sweep="a", view="compare", other="b")
        browser.until("#comparison", "2 so far")
        browser.value(
            "document.querySelector('#comparison').replaceChildren()"
        )  # a draw would bring it back
        before = polls()
        wait_until(lambda: polls() >= before + 2)
        assert not browser.rows("#comparison")
        other.run({}, 1.0)
        browser.until("#comparison", "1 so far")
        Journal(tmp_path / "c").launch(study_name="c").finish()
        wait_until(
            lambda: browser.value("document.querySelector('#other-choice select').length") == 3
        )


def test_a_page_whose_server_is_gone_says_so_and_keeps_what_it_has(serve, chromium, tmp_path):
    journal = Journal(tmp_path).launch()
    journal.run({}, 1.0)
    server = serve(journal.finish(), "--port", 0)  # another test may take over the usual one
    chromium.open(server.url)
    server.close()
    chromium.until("#trouble", "no longer updated")
    assert chromium.text("#winner h2") == "Best: trial 0"
