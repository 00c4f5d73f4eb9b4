import csv
import gzip
import logging
from contextlib import ExitStack
from pathlib import Path
from tempfile import NamedTemporaryFile
from types import SimpleNamespace

import pytest

from hetero.errors import UsageError
from hetero.launch.checks.script import check_script

MINE = Path("mine.txt")
SCRIPT = SimpleNamespace(command="app.py", callbacks=[])


@pytest.fixture
def held(tmp_path, monkeypatch):
    """Closes what a test holds."""
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:
        yield stack


def handler(held, mode):
    made = logging.FileHandler("mine.txt", mode)
    held.callback(made.close)
    return made


@pytest.mark.parametrize(
    "top",
    [
        lambda held: SimpleNamespace(out=held.enter_context(MINE.open("w"))),
        lambda held: held.enter_context(MINE.open("w+")),
        lambda held: csv.writer(held.enter_context(MINE.open("w"))),
        lambda held: held.enter_context(gzip.open(MINE, "wt")),  # noqa: SIM115
        lambda held: handler(held, "w"),
    ],
)
def test_a_file_that_is_held_with_mode_w_refuses_a_new_sweep_and_warns_a_resume(held, top):
    _kept = top(held)
    with pytest.raises(UsageError, match=r"mine\.txt.* with mode 'w'"):
        check_script(SCRIPT, "elsewhere", is_new=True)
    assert "mine.txt" in check_script(SCRIPT, "elsewhere", is_new=False)[0]


@pytest.mark.parametrize(
    "top",
    [
        lambda held: handler(held, "a"),
        lambda held: MINE.open("w").close(),
        lambda held: held.enter_context(NamedTemporaryFile("w", prefix=MINE.name)),  # noqa: SIM115
    ],
)
def test_files_that_no_trial_empties_pass(held, top):
    _kept = top(held)
    assert "mine.txt" not in "".join(check_script(SCRIPT, "elsewhere", is_new=False))


class Collects:
    def __init__(self):
        self.values = []

    def on_job_end(self, job_return):
        self.values.append(job_return)

    def on_multirun_end(self):
        return min(self.values, default=None)


class Counts:
    def __init__(self):
        self.jobs = 0

    def on_job_start(self):
        self.jobs += 1

    def on_multirun_end(self):
        return self.jobs


class Notifies:
    def __init__(self):
        self.people = ["me"]

    def on_job_end(self):
        return self.people

    def on_multirun_end(self):
        return self.people


@pytest.mark.parametrize(("callback", "field"), [(Collects(), "values"), (Counts(), "jobs")])
def test_only_a_callback_that_sums_up_its_job_hooks_is_refused(callback, field):
    with pytest.raises(UsageError, match=f"{type(callback).__name__} collects `{field}`"):
        check_script(SimpleNamespace(command=None, callbacks=[Notifies(), callback]), "elsewhere")
