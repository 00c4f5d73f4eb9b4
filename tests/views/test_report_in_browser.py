import pytest

from hetero.views.report import write_report
from tests.views import journals
from tests.views.browser import CHROMIUM, Browser
from tests.views.journals import Journal, group, node, on

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium: apt-get install chromium")


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture(scope="module")
def ten(tmp_path_factory):
    return write_report(journals.search(tmp_path_factory.mktemp("ten"), 10))


def test_the_browser_notices_errors_and_requests(browser, tmp_path):
    (tmp_path / "bad.html").write_text('<img src="gone.png"><script>missing()</script>')
    browser.open(tmp_path / "bad.html")
    assert "missing is not defined" in str(browser.complaints)
    assert (tmp_path / "gone.png").as_uri() in browser.requests


@pytest.mark.slow
def test_a_thousand_trials_open_without_errors_and_fetch_nothing(browser, tmp_path):
    report = write_report(journals.search(tmp_path, 1000, max_t=8))
    browser.open(report)
    browser.click("#trials th.trial")
    assert browser.texts("#trials td:first-child") == list(map(str, range(1000)))
    assert (browser.complaints, browser.requests) == ([], [report.as_uri()])
    assert browser.value("document.documentElement.scrollWidth <= innerWidth")
    assert report.stat().st_size < 2 << 20


def test_an_eventful_sweep_opens_without_errors_and_fits_a_phone(browser, tmp_path):
    report = write_report(journals.eventful(tmp_path))
    browser.open(report)
    size = {"width": 400, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.call("Emulation.setDeviceMetricsOverride", **size)
    width = browser.value("document.documentElement.scrollWidth")
    browser.call("Emulation.clearDeviceMetricsOverride")
    assert width <= 400
    assert (browser.complaints, browser.requests) == ([], [report.as_uri()])


def test_a_column_sorts_by_number_both_ways_with_gaps_last(browser, tmp_path):
    journal = Journal(tmp_path).launch(["name"])
    for name, value in (("b10", 10.0), ("b9", 2e-5), ("a", -3.0), ("c", 9.0)):
        journal.run({"name": name}, value)
    journal.run({}, float("nan"), status="diverged")
    browser.open(write_report(journal.finish()))
    browser.click("#trials th.objective")
    assert browser.texts("#trials td:nth-child(3)") == ["-3", "2e-5", "9", "10", "nan"]
    browser.click("#trials th.objective")
    assert browser.texts("#trials td:nth-child(3)") == ["10", "9", "2e-5", "-3", "nan"]
    browser.click("#trials th.param")
    assert browser.texts("#trials td:nth-child(4)") == ["a", "b9", "b10", "c", ""]
    assert browser.texts("#trials th[aria-sort=ascending]") == ["name"]


def test_the_filter_keeps_matching_trials_until_a_chart_points_at_another(browser, ten):
    browser.open(ten)
    browser.click("#trials input")
    browser.call("Input.insertText", text="FAILED slow")
    assert browser.texts("#trials td:first-child") == ["4"]
    browser.click("#timeline .bar[data-trial='0']")
    assert browser.texts("#trials tr:target td:first-child") == ["0"]


def test_pointing_at_a_bar_names_its_trial_and_lights_its_curves(browser, ten):
    browser.open(ten)
    browser.hover("#timeline .bar[data-trial='0']")
    [tip] = browser.texts("#tip")
    assert tip.startswith("trial 0, completed\n") and "on fast (1 GPU, 4 cores)" in tip
    assert "model = mlp" in tip
    assert len(browser.texts("#curves .lit[data-trial='0']")) == 2


def test_the_legend_hides_pruned_curves_and_copy_selects_the_command(browser, ten):
    browser.open(ten)
    assert browser.texts("#curves .mark.pruned")
    browser.click("#curves label:has([value=pruned])")
    assert not browser.texts("#curves .mark.pruned") and browser.texts("#curves .mark.completed")
    browser.click("#winner button")
    assert browser.value("String(getSelection())").startswith("python train.py model=")
    assert browser.complaints == []


def test_markup_in_any_of_the_users_texts_is_shown_as_text(browser, tmp_path):
    text = "\"'></script></style></title></svg><u>{{ 7 * 7 }}&amp;"
    hardware = [{"node": text, "cpu_model": text, "cards": [text]}]
    git = {"commit": text, "branch": text}
    journal = Journal(tmp_path, git=git, hardware=hardware, packages={text: text})
    cluster = {"nodes": [node(text, [text])], "groups": [group(text, 1, text)]}
    journal.launch([text], [text], cluster, study_name=text, sampler=text)
    for status in ("completed", "failed"):
        trial = journal.create({text: text})
        for why in ("retry", "moved"):
            journal.start(trial, text, [on(text, text)], gpu=1)
            journal.note("moving", trial=trial, reason=text)
            journal.stop(trial, why, text)
        journal.start(trial, text, [on(text, text)], gpu=1)
        for value in (2.0, 1.0):
            journal.report(trial, {text: value, "note": text})
        journal.end(trial, 1.0, status=status, error=f"{text}\n{text}")
    journal.note("node_lost", node=text)
    journal.note("measured", speeds=[{"group": text, "seconds_per_step": 1.0}])
    report = write_report(journal.finish())
    browser.open(report)
    browser.hover("#timeline .bar.best[data-note*=completed]")
    assert f"{text} = {text}" in browser.texts("#tip")[0]
    assert browser.texts("h1") == browser.texts("#trials th.param") == [text]
    assert "<u>" not in report.read_text() and not browser.value("document.querySelector('u')")
    assert (browser.complaints, browser.requests) == ([], [report.as_uri()])
