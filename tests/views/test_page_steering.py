"""The page's requests to a running sweep, whose driver is a stand-in."""

import pytest

from hetero.config.space.steering import read_changes
from tests.harness import wait_until
from tests.views.journals import Journal
from tests.views.pages import driven
from tests.views.test_page_controls import add_filter

pytestmark = pytest.mark.slow


def running(folder):
    journal = Journal(folder).launch(["lr", "model"], format=3, study_name="<b>pilot")
    for lr, model in ((0.001, "it's"), (0.01, "mlp"), (0.1, "mlp"), (None, "mlp")):
        journal.run({"lr": lr, "model": model}, 1.0 + journal.trials)
    journal.run({"lr": 0.5, "model": "mlp"}, 9.0, status="pruned")
    return journal


def confirmed(browser, inbox):
    """Says yes to the question, and gives the request that the driver gets."""
    browser.click("dialog .danger")
    found = []
    wait_until(lambda: found.extend(inbox.take()) or found)
    return found[0]


def test_the_page_adds_trials_finishes_one_and_narrows_the_search(serve, browser, tmp_path):
    journal = running(tmp_path)
    with driven(tmp_path) as inbox:
        browser.open(serve(tmp_path).url, view="trial", trial=4)
        assert not browser.texts("[data-action=narrow]")
        browser.click("[data-action=more]")
        assert browser.text("#question") == "Add trials to the sweep “<b>pilot”?"
        request = confirmed(browser, inbox)
        assert request.more == 10
        overrides = ["hydra.sweeper.n_trials=15"]
        fields = {"overrides": overrides, "n_trials": 15, "after": 5, "steering": {}}
        journal.note("steered", request=request.name, by=request.by, **fields)
        browser.until("#told", "n_trials=15. It has 15 trials in all.")
        browser.until("#tally", "5 trials of 15")
        assert "steered while it ran (n_trials changed)" in browser.text("header")

        browser.click("[data-action=finish]")
        assert "Finish trial 4 of the sweep “<b>pilot”?" in browser.text("#question")
        request = confirmed(browser, inbox)
        assert (request.finish, request.more) == (("4",), 0)
        inbox.refuse(request, "Trial 4 can't be finished.")
        browser.until("#told", "Trial 4 can't be finished.")

        add_filter(browser, "status", "completed (4)")
        add_filter(browser, "model", "it's (1)")
        browser.choose("#filter-column", "lr")
        browser.type("#filter-high", "0.01")
        browser.click("#filter-add")
        browser.type("#filter-low", "0.3")
        browser.type("#filter-high", "0.6")
        browser.click("#filter-add")
        browser.click("[data-action=narrow]")
        browser.until("dialog[open] #question", "Narrow the sweep “<b>pilot”?")
        ranges = "lr not in [None] and lr <= 0.01 or lr not in [None] and 0.3 <= lr <= 0.6"
        conditions = ['model in ["it\'s"]', ranges]
        assert browser.texts("dialog code") == conditions
        assert "Left out, since it is on no swept key: status is completed" in browser.text(
            "dialog"
        )
        request = confirmed(browser, inbox)
        assert read_changes(request.overrides) == {"where": tuple(conditions)}
        inbox.refuse(request, "No.")
        browser.until("#told", "No.")


def test_a_question_closes_when_the_reader_goes_back(serve, browser, tmp_path):
    for name in ("one", "two"):
        running(tmp_path / name)
    with driven(tmp_path / "one") as one, driven(tmp_path / "two") as two:
        browser.open(serve(tmp_path).url, sweep="one")
        browser.value("location.hash = 'view=overview&sweep=two'")
        browser.settle()
        browser.click("header .danger")
        assert "Stop the sweep “two”?" in browser.text("#question")
        browser.back()
        assert not browser.texts("dialog[open]")
        browser.click("header .danger")
        assert confirmed(browser, one).trial is None and not two.take()


def test_a_request_without_a_network_is_called_not_sent(serve, chromium, tmp_path):
    journal = running(tmp_path)

    def network(offline):
        speeds = {"latency": 0, "downloadThroughput": -1, "uploadThroughput": -1}
        chromium.call("Network.emulateNetworkConditions", offline=offline, **speeds)

    with driven(tmp_path) as inbox:
        chromium.open(serve(tmp_path).url)
        chromium.click("header .danger")
        network(offline=True)
        try:
            chromium.click("dialog .danger")
            chromium.until("#told", "The request was not sent")
        finally:
            network(offline=False)
        journal.run({"lr": 0.2, "model": "mlp"}, 0.5)
        chromium.until("#count", "6 trials")
        assert "no longer updated" not in chromium.text("body")
        assert "not sent" in chromium.text("#told") and not inbox.take()
