"""Writes a folder of format 2: searches that were extended, and interrupted in a rerun.

python -m tests.formats.write_grown tests/formats/2-grown.tar.xz
"""

import sys
import tarfile
import tempfile
from pathlib import Path

from tests.formats.write_folders import pack
from tests.harness import ROOT, Project, Running

# The total is the sum of x over three steps, times the factor that the "fix" doubles.
TASK = """
FACTOR = 1

def task(cfg):
    context = hetero.get_context()
    total = float((context.checkpoint / "total").read_text()) if context.checkpoint else 0.0
    for step in range(context.step + 1, 4):
        total += cfg.x * FACTOR
        if (cfg.x, step) == (2, 2) and (HERE / "driver").exists():
            os.kill(int((HERE / "driver").read_text()), 2)
            (HERE / "driver").unlink()
            time.sleep(1)
        hetero.report({"total": total}, save=lambda to: (to / "total").write_text(repr(total)))
    return {"test": total + context.seed}
"""


def write(folder):
    keys = {"metric": "total", "direction": "maximize", "repeats": 2, "repeat_top": 1}
    keys |= {"for_each": ["model"], "cluster": {"emulate": [{"cpu": 1}]}}
    project = Project(folder).app(TASK, {"x": 0, "model": "a"}, **keys)
    project.run("model=a,b", "x=1,2").expect(0)
    project.hetero("resume", project.sweep, "--extend", "model=a,b,c").expect(0)
    app = project.path / "app.py"
    app.write_text(app.read_text().replace("FACTOR = 1", "FACTOR = 2"))
    command = [Path(sys.executable).with_name("hetero"), "resume", project.sweep, "--rerun=model=b"]
    rerun = Running(list(map(str, command)), project)
    project.write("driver", str(rerun.process.pid))
    rerun.wait().expect(130)
    return project.sweep


if __name__ == "__main__":
    with tarfile.open(sys.argv[1], "w:xz") as archive, tempfile.TemporaryDirectory() as temporary:
        pack(write(Path(temporary, "study")), str(ROOT), archive, "grown")
