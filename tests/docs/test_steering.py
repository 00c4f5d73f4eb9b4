"""Runs the steering guide's commands in order, against its own sweep."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import ROOT, Done, Running, alive, wait_until

GUIDE = (ROOT / "docs/guides/steering.md").read_text()
HETERO = str(Path(sys.executable).with_name("hetero"))


def console_blocks():
    """Each block's command, as words, and its lines of output."""
    for block in re.findall(r"```console\n\$ (.*?)```", GUIDE, re.DOTALL):
        command, *output = block.splitlines()
        yield shlex.split(command)[1:], output


def shape(text, project):
    """Without what differs from run to run."""
    return re.sub(r"[\d.]+", "0", text.replace(str(project.path), "...")).split()


@pytest.mark.slow
def test_the_guides_commands_do_what_it_shows(project):
    for name, text in re.findall(r'```\w+ title="(.*?)"\n(.*?)```', GUIDE, re.DOTALL):
        project.write(name, text)
    project.sweep = project.path / "runs/lr"
    record, blocks = Done(0, "", "", project.sweep), console_blocks()

    def follow_the_guide(status=0, lines=None):
        words, shown = next(blocks)
        done = project.hetero(*words).expect(status)
        said = "\n".join((done.stdout + done.stderr).splitlines()[:lines])
        assert shape(said, project) == shape("\n".join(shown), project)
        return done

    sweep = Running([sys.executable, *next(blocks)[0], *project.on_slots(2)], project)
    sweep.until(lambda: record.events("ended") and record.events("reported", trial=1, step=3))
    follow_the_guide()
    follow_the_guide(lines=3)
    follow_the_guide()
    sweep.until(lambda: record.events("reported", trial=3))
    follow_the_guide()
    sweep.until(lambda: record.events("created", trial=4))
    assert record.events("created")[-1]["params"] == {"lr": 0.04}
    follow_the_guide()
    assert sweep.wait().expect(130).column("status") == [
        "failed",
        "cancelled",
        *["interrupted"] * 3,
    ]
    follow_the_guide(status=2)

    assert "a different sweep" in project.hetero("resume", "runs/lr", "--detach", "lr=5").refusal()
    try:
        driver = int(re.search(r"process (\d+)", follow_the_guide().stdout)[1])
        assert os.getsid(driver) == driver
        wait_until(lambda: len(record.events("started")) >= 6)
        assert all(event["step"] for event in record.events("started")[4:])
    finally:
        project.hetero("stop", "runs/lr").expect(0)
    wait_until(lambda: not alive(driver))
    assert "asks the sweep to stop" in (project.sweep / "driver.log").read_text()

    script = project.path / "train.py"
    script.write_text(script.read_text().replace("loss *=", "breakpoint()\n        loss *="))
    words, shown = next(blocks)
    typed = [line.removeprefix("(Pdb) ") for line in shown if line.startswith("(Pdb) ")]
    options = {"cwd": project.path, "env": project.env, "capture_output": True, "text": True}
    debugged = subprocess.run([HETERO, *words], input="\n".join(typed), timeout=200, **options)
    assert "gained a breakpoint" in debugged.stdout and "(Pdb) 1\n" in debugged.stdout
    assert debugged.stdout.endswith(f"{shown[-1]}\n") and next(blocks, None) is None
