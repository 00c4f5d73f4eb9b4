"""Writes a folder of format 2: an interrupted freeze-thaw search, with one trial cancelled.

python -m tests.formats.write_paused tests/formats/2-paused.tar.xz
"""

import sys
import tarfile
import tempfile
from pathlib import Path

from tests.formats.write_folders import pack
from tests.harness import ROOT, Done, Project

# The total is the sum of x over all steps. A trial hangs at its start while a file names it.
TASK = """
def task(cfg):
    context = hetero.get_context()
    total = float((context.checkpoint / "total").read_text()) if context.checkpoint else 0.0
    wait_until(lambda: not (HERE / f"hold-{context.trial}").exists())
    for step in range(context.step + 1, 10):
        total += cfg.x
        hetero.report({"total": total}, save=lambda to: (to / "total").write_text(repr(total)))
"""


def write(folder):
    keys = {"metric": "total", "direction": "maximize", "n_trials": 8, "seed": 4}
    keys |= {"scheduler": {"name": "freeze_thaw", "max_t": 9}, "params": {"x": "interval(0.1,1)"}}
    project = Project(folder).app(TASK, cluster={"emulate": [{"cpu": 1}]}, **keys)
    for trial in (1, 4):
        project.write(f"hold-{trial}", "")
    sweep, record = project.start(), Done(0, "", "", project.sweep)
    sweep.until(lambda: record.events("started", trial=1))
    project.hetero("stop", project.sweep, "--trial", 1).expect(0)
    sweep.until(lambda: record.events("started", trial=4))
    project.hetero("stop", project.sweep).expect(0)
    (folder / "hold-4").unlink()
    sweep.wait().expect(130)
    journal = project.sweep / "journal.jsonl"
    journal.write_text(
        journal.read_text().replace(record.events("cancelling")[0]["by"], "user@lab")
    )
    return project.sweep


if __name__ == "__main__":
    with tarfile.open(sys.argv[1], "w:xz") as archive, tempfile.TemporaryDirectory() as temporary:
        pack(write(Path(temporary, "study")), str(ROOT), archive, "paused")
