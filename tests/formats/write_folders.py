"""Has a release write the named folders into one archive. `WRITERS` has the names.

python -m tests.formats.write_folders COMMIT tests/formats/FORMAT-COMMIT.tar.xz NAME...
"""

import json
import re
import sys
import tarfile
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

from tests.harness import Done, Project, Running
from tests.release import check_out

STEPS = 9
TRIALS = 6
SCHEDULERS = {
    "fifo": {"name": "fifo"},
    "asha": {"name": "asha", "max_t": STEPS},
    "median": {"name": "median", "max_t": STEPS, "min_samples_required": 2},
    "hyperband": {"name": "hyperband", "max_t": STEPS},
    "pbt": {"name": "pbt", "max_t": STEPS, "perturbation_interval": 2, "quantile_fraction": 0.5},
}
# The total is the sum of x over all steps, so a lost or repeated step shows in the result.
_SCHEDULED = f"""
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


def write_scheduled(project, scheduler, interrupted):
    keys = {"metric": "total", "direction": "maximize", "n_trials": TRIALS, "seed": 4}
    params = {"x": "interval(0.1,1)"}
    cluster = {"emulate": [{"cpu": 2}]}
    at = {"hyperband": [5, 2], "pbt": [3, 5]}.get(scheduler["name"], [2, 3])
    config = {"x": 0, "interrupt_at": at}
    project.app(_SCHEDULED, config, scheduler=scheduler, params=params, cluster=cluster, **keys)
    sweep = project.start()
    if interrupted:
        project.write("driver", str(sweep.process.pid))
    sweep.wait().expect(130 if interrupted else 0)


# The total is the sum of x over three steps, times the factor that the "fix" doubles.
_GROWN = """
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


def write_grown(project):
    """Searches that were extended, and interrupted in a rerun."""
    keys = {"metric": "total", "direction": "maximize", "repeats": 2, "repeat_top": 1}
    keys |= {"for_each": ["model"], "cluster": {"emulate": [{"cpu": 1}]}}
    project.app(_GROWN, {"x": 0, "model": "a"}, **keys)
    project.run("model=a,b", "x=1,2").expect(0)
    project.hetero("resume", project.sweep, "--extend", "model=a,b,c").expect(0)
    app = project.path / "app.py"
    app.write_text(app.read_text().replace("FACTOR = 1", "FACTOR = 2"))
    command = [Path(sys.executable).with_name("hetero"), "resume", project.sweep, "--rerun=model=b"]
    rerun = Running(list(map(str, command)), project)
    project.write("driver", str(rerun.process.pid))
    rerun.wait().expect(130)


# The total is the sum of x over all steps. A trial hangs at its start while a file names it.
_PAUSED = """
def task(cfg):
    context = hetero.get_context()
    total = float((context.checkpoint / "total").read_text()) if context.checkpoint else 0.0
    wait_until(lambda: not (HERE / f"hold-{context.trial}").exists())
    for step in range(context.step + 1, 10):
        total += cfg.x
        hetero.report({"total": total}, save=lambda to: (to / "total").write_text(repr(total)))
"""


def write_paused(project):
    """An interrupted freeze-thaw search, with one trial cancelled."""
    keys = {"metric": "total", "direction": "maximize", "n_trials": 8, "seed": 4}
    keys |= {"scheduler": {"name": "freeze_thaw", "max_t": 9}, "params": {"x": "interval(0.1,1)"}}
    project.app(_PAUSED, cluster={"emulate": [{"cpu": 1}]}, **keys)
    for trial in (1, 4):
        project.write(f"hold-{trial}", "")
    sweep = project.start()
    record = Done(0, "", "", project.sweep)
    sweep.until(lambda: record.events("started", trial=1))
    project.hetero("stop", project.sweep, "--trial", 1).expect(0)
    sweep.until(lambda: record.events("started", trial=4))
    project.hetero("stop", project.sweep).expect(0)
    (project.path / "hold-4").unlink()
    sweep.wait().expect(130)


# Its jobs are of each kind that pickles in its own way. The last waits while a file says so.
_FROM_PYTHON = """
import enum, os, sys, time
from dataclasses import dataclass
from hydra_zen import launch, make_config

@dataclass
class Model:
    kind: str

def make_enum():
    class Speed(enum.Enum):
        FAST = 1
    return Speed

SPEED = make_enum()
HOLD = os.path.abspath("hold")

def task(cfg):
    if cfg.kind == "raises":
        raise KeyError("no such kind")
    if cfg.kind == "exits":
        sys.exit(3)
    while cfg.kind == "last" and os.path.exists(HOLD):
        time.sleep(0.05)
    return (Model(cfg.kind), SPEED.FAST) if cfg.kind == "nameless" else Model(cfg.kind)

overrides = ["hydra/sweeper=hetero", "hydra.sweep.dir=sweep", "kind=named,nameless,raises,exits,last"]
keys = ["preload=[]", "for_each=[kind]", "max_failure_rate=1"]
overrides += [f"hydra.sweeper.{key}" for key in keys] + sys.argv[1:]
[jobs] = launch(make_config(kind=""), task, overrides, multirun=True, version_base="1.3")
for job in jobs:
    try:
        print("returned", job.cfg.kind, repr(job.return_value))
    except Exception as error:
        print("raised", job.cfg.kind, repr(error))
"""


def write_jobs(project):
    """A sweep from Python, which keeps each job as a pickle. It is interrupted in its last."""
    project.write("api.py", _FROM_PYTHON)
    project.write("hold", "")
    sweep = Running([sys.executable, "api.py", "hydra.sweeper.cluster.emulate=[{cpu:1}]"], project)
    record = Done(0, "", "", project.sweep)
    sweep.until(lambda: record.events("started", trial=4))
    project.hetero("stop", project.sweep).expect(0)
    sweep.wait().expect(130)


WRITERS = {
    **{
        f"{name}-{how}": partial(write_scheduled, scheduler=keys, interrupted=how == "interrupted")
        for name, keys in SCHEDULERS.items()
        for how in ("finished", "interrupted")
    },
    "grown": write_grown,
    "paused": write_paused,
    "jobs": write_jobs,
}


def pack(sweep, release, archive, name):
    """Without this machine's paths and names, the release's own source, and the list of packages."""
    manifest = json.loads((sweep / "manifest.json").read_text())
    project = str(sweep.parent)
    manifest["code"] = [{project: entry[project]} for entry in manifest["code"]]
    if manifest["command"]:
        manifest["command"]["sys_path"] = [project]
    kept = ("python", "hetero", "hydra-core", "omegaconf", "ray")
    manifest["packages"] = {name: manifest["packages"][name] for name in kept}
    (sweep / "manifest.json").write_text(json.dumps(manifest, indent=2))
    journal = sweep / "journal.jsonl"
    journal.write_text(re.sub(r'"by": "[^"]+"', '"by": "user@lab"', journal.read_text()))
    own = [sweep / entry[project] for entry in manifest["code"]]
    for file in sorted(filter(Path.is_file, sweep.rglob("*"))):
        is_code = file.relative_to(sweep).parts[0].startswith("code")
        foreign = is_code and not any(map(file.is_relative_to, own))
        if not foreign and file.name not in ("report.html", "ray.log"):
            _replace_path(file, project, "/lab/study")
            _replace_path(file, str(release), "/lab/hetero")
            _replace_path(file, sys.prefix, "/lab/venv")
            archive.add(file, f"{name}/{file.relative_to(sweep)}", filter=_anonymous)


def _replace_path(file, old, new):
    if file.suffix == ".pickle":
        new = new.rjust(len(old), "/")  # a pickle states the length of each string
    file.write_bytes(file.read_bytes().replace(old.encode(), new.encode()))


def _anonymous(member):
    member.uname = member.gname = ""
    return member


def main(commit, path, *names):
    with tarfile.open(path, "w:xz") as archive:
        for name in names:
            with tempfile.TemporaryDirectory() as folder:
                release = Path(folder, "release")
                assert check_out(release, commit), f"this checkout lacks the commit {commit}"
                with closing(Project(Path(folder, "study"))) as project:
                    project.env["PYTHONPATH"] = f"{release}:{release}/plugins"
                    WRITERS[name](project)
                pack(project.sweep, release, archive, name)


if __name__ == "__main__":
    main(*sys.argv[1:])
