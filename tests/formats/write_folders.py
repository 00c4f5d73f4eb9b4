"""Has a release write a finished and an interrupted folder under each scheduler, into one archive.

python -m tests.formats.write_folders CHECKOUT_OF_THE_RELEASE tests/formats/N-schedulers.tar.xz
"""

import json
import os
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.harness import Project

STEPS, TRIALS = 9, 6
SCHEDULERS = {
    "fifo": {"name": "fifo"},
    "asha": {"name": "asha", "max_t": STEPS},
    "median": {"name": "median", "max_t": STEPS, "min_samples_required": 2},
    "hyperband": {"name": "hyperband", "max_t": STEPS},
    "pbt": {"name": "pbt", "max_t": STEPS, "perturbation_interval": 2, "quantile_fraction": 0.5},
}
# The total is the sum of x over all steps, so a lost or repeated step shows in the result.
TASK = f"""
def task(cfg):
    context = hetero.get_context()
    total = float((context.checkpoint / "total").read_text()) if context.checkpoint else 0.0
    for step in range(context.step + 1, {STEPS} + 1):
        total += cfg.x
        if [context.trial, step] == cfg.interrupt_at and (HERE / "driver").exists():
            os.kill(int((HERE / "driver").read_text()), 2)
            (HERE / "driver").unlink()
            time.sleep(1)
        hetero.report({{"total": total}}, save=lambda to: (to / "total").write_text(repr(total)))
"""


def write(folder, release, scheduler, interrupted):
    project = Project(folder)
    project.env["PYTHONPATH"] = f"{release}:{release}/plugins"
    keys = {"metric": "total", "direction": "maximize", "n_trials": TRIALS, "seed": 4}
    params, cluster = {"x": "interval(0.1,1)"}, {"emulate": [{"cpu": 2}]}
    at = {"hyperband": [5, 2], "pbt": [3, 5]}.get(scheduler["name"], [2, 3])
    config = {"x": 0, "interrupt_at": at}
    project.app(TASK, config, scheduler=scheduler, params=params, cluster=cluster, **keys)
    sweep = project.start()
    if interrupted:
        project.write("driver", str(sweep.process.pid))
    sweep.wait().expect(130 if interrupted else 0)
    return project.sweep


def pack(sweep, release, archive, name):
    """Without this machine's paths, the release's own source, and the list of packages."""
    manifest = json.loads((sweep / "manifest.json").read_text())
    project = str(sweep.parent)
    manifest["code"] = [{project: entry[project]} for entry in manifest["code"]]
    manifest["command"]["sys_path"] = [project]
    kept = ("python", "hetero", "hydra-core", "omegaconf", "ray")
    manifest["packages"] = {name: manifest["packages"][name] for name in kept}
    (sweep / "manifest.json").write_text(json.dumps(manifest, indent=2))
    own = [sweep / entry[project] for entry in manifest["code"]]
    for file in sorted(filter(Path.is_file, sweep.rglob("*"))):
        is_code = file.relative_to(sweep).parts[0].startswith("code")
        foreign = is_code and not any(map(file.is_relative_to, own))
        if not foreign and file.name not in ("report.html", "ray.log"):
            text = file.read_text().replace(project, "/lab/study").replace(release, "/lab/hetero")
            file.write_text(text)
            archive.add(file, f"{name}/{file.relative_to(sweep)}", filter=anonymous)


def anonymous(member):
    member.uname = member.gname = ""
    return member


if __name__ == "__main__":
    release = os.path.abspath(sys.argv[1])
    with tarfile.open(sys.argv[2], "w:xz") as archive:
        for name, scheduler in SCHEDULERS.items():
            for how in ("finished", "interrupted"):
                with tempfile.TemporaryDirectory() as folder:
                    sweep = write(Path(folder, "study"), release, scheduler, how == "interrupted")
                    pack(sweep, release, archive, f"{name}-{how}")
