"""The page in a real browser, against a real sweep."""

import signal

from tests.harness import wait_until
from tests.views.test_page import visit

APP = """
def task(cfg):
    print("working on", cfg.x, flush=True)
    hetero.report({"loss": float(cfg.x)})
    while cfg.x > 1:
        time.sleep(0.2)
        hetero.report({"loss": float(cfg.x)})
"""


def test_a_trial_is_cancelled_and_the_sweep_stopped_by_clicking(project, serve, browser):
    sweep = project.app(APP, metric="loss").start("x=1,2,3,4")
    sweep.until((project.sweep / "journal.jsonl").exists)
    browser.open(serve(project.sweep).url, view="trial", trial=1)
    browser.until(".log", "working on 2")
    browser.click("#trial .danger")
    browser.click("dialog .danger")
    browser.until("#trial h2", "Trial 1: cancelled")
    visit(browser, "trials")
    wait_until(lambda: ["2", "3", "running"] in [row[:3] for row in browser.rows("#trials")])
    browser.click("header .danger")
    browser.click("dialog .danger")
    assert sweep.wait().column("status")[:3] == ["completed", "cancelled", "interrupted"]
    browser.until("header", "The sweep was interrupted. To carry on: hetero resume")

    resumed = project.start("x=1,2,3,4")
    browser.until("#tally", "1 running")
    resumed.process.send_signal(signal.SIGKILL)
    browser.until("header", "its driver died")
    assert "running" not in browser.text("#tally")
    assert "This page is outdated" in (project.sweep / "report.html").read_text()
