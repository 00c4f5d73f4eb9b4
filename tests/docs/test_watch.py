"""The commands of the guide to the page, with its sweep made short."""

import re
import shlex

import pytest

from tests.docs.pages import DOCS, missing, steps
from tests.views.test_page import TABS, visit

GUIDE = DOCS / "guides/watch.md"


@pytest.mark.slow
def test_the_guide_to_watching(desktop, serve, browser, monkeypatch):
    start, one, both, report = steps(GUIDE)
    desktop.warm().hetero("init", ".").expect(0)
    monkeypatch.chdir(desktop.path)
    shorter = ["hydra.sweeper.n_trials=3", "trainer.epochs=3"]
    words = [word for word in shlex.split(start.line)[1:] if "n_trials" not in word]
    desktop.command(desktop.python, *words, *shorter).expect(0)

    server = serve(*shlex.split(one.line)[2:])
    printed = [server.url, *(server.process.stdout.readline() for _ in one.output[1:])]
    assert missing(one.output, "\n".join(printed)) == []
    browser.open(server.url, trial=0)
    assert re.match(r"Best: trial \d val_loss, lowest", browser.text("#winner"))
    for tab in TABS:
        visit(browser, tab)
    assert "optimizer.weight_decay" in browser.text("#trial-config")

    browser.open(serve(*shlex.split(both.line)[2:]).url)
    assert browser.rows("#sweeps")[1][:2] == ["digits", "finished"]
    assert missing(report.output, desktop.hetero(*shlex.split(report.line)[1:]).stdout) == []
