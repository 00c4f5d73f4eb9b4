"""Follows the manual's first page, whose reader has two terminals."""

import re
import shlex

import pytest

import hetero
from tests.docs.pages import DOCS, missing, steps
from tests.harness import Done, Running

GUIDE = DOCS / "start/first-sweep.md"
COUNTS = r"\d+ trials: |hetero: \d+ trials(?!.*Resuming)| +After the search"
# The sweep must still run when the reader stops it, so two trials wait for that after a step.
LOOP = "    for _ in range(context.step, cfg.epochs):\n"
LOOP_THAT_WAITS = """\
    import time
    journal = context.folder.parent / "journal.jsonl"
    for epoch in range(context.step, cfg.epochs):
        while context.trial >= 4 and epoch == 1 and '"halting"' not in journal.read_text():
            time.sleep(0.05)
"""


def smaller(config):
    assert "n_trials: 40" in config
    return re.sub(r"rows: \d+", "rows: 32", config).replace("n_trials: 40", "n_trials: 9")


def for_the_smaller_sweep(line):
    """With 31 trials fewer, and with any progress bar and any units of time."""
    line = re.sub(r"\d+(?= trials[:,])", lambda count: str(int(count[0]) - 31), line)
    return re.sub(r"^#+-+ (.* about) .* (left,) .* (so far)", r"... \1 ... \2 ... \3", line)


@pytest.mark.slow
def test_the_first_sweep_goes_from_a_script_to_the_winners_checkpoint(project):
    script, config, start, status, stop, resume, best, loader, load = steps(GUIDE)
    assert LOOP in script.text
    project.warm().write(script.name, script.text.replace(LOOP, LOOP_THAT_WAITS))
    project.write(config.name, smaller(config.text))
    project.write(loader.name, loader.text)
    project.sweep = project.path / "runs/first"
    record = Done(0, "", "", project.sweep)
    (slots,) = project.on_slots(2)

    def check(command, done):
        printed = (done.stdout + done.stderr).replace(f" {slots}", "")
        shown = map(for_the_smaller_sweep, command.output)
        assert missing(shown, printed, COUNTS) == [], printed
        return printed

    def follow(command):
        return check(command, project.hetero(*shlex.split(command.line)[1:]).expect(0))

    sweep = Running([project.python, *shlex.split(start.line)[1:], slots], project)
    sweep.until(lambda: record.events("reported", trial=4) and record.events("reported", trial=5))
    follow(status)
    follow(stop)
    check(start, sweep.wait().expect(130))
    follow(resume)
    follow(best)
    printed = check(load, project.command(project.python, *shlex.split(load.line)[1:]).expect(0))

    assert record.events("warned") == []
    assert record.events("started", trial=4)[-1]["step"] > 0
    runs = hetero.load(project.sweep).scores.query("winner").sort_values("seed")
    assert list(runs.seed) == [1, 2, 3]
    assert printed == f"test accuracy: {runs.test_accuracy.iloc[0]:.3f}\n"
