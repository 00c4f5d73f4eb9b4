"""hetero as a user gets it: installed outside the checkout, with the libraries that are here."""

import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.harness import ROOT


def run(*command, cwd=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of what the checkout would commit."""
    copy = tmp_path_factory.mktemp("source")
    listed = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in filter(lambda name: (ROOT / name).is_file(), listed.splitlines()):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name)
    who = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    for step in (("init",), ("add", "."), (*who, "commit", "--no-gpg-sign", "-m", "all")):
        run("git", *step, cwd=copy)
    return copy


def install(what, folder):
    """Into a new environment. A path in a .pth file brings the libraries, but not our checkout."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    [site] = folder.glob("lib/*/site-packages")
    options = ("--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed")
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    run(folder / "bin/python", "-m", "pip", "install", *options, what)
    found = run(folder / "bin/python", "-c", "import hetero; print(hetero.__file__)", cwd=folder)
    assert Path(found.strip()).is_relative_to(folder)
    return folder / "bin"


@pytest.mark.slow
def test_the_demo_runs_from_a_wheel_reaches_97_percent_and_its_winner_reruns(alone, source):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", alone.path / "dist", source)
    scripts = install(next(alone.path.glob("dist/*.whl")), alone.path / "env")
    alone.command(scripts / "hetero", "init", "my study").expect(0)
    alone.path /= "my study"
    done = alone.command(scripts / "python", "train.py", "-m", "experiment=demo").expect(0)
    [done.folder] = alone.path.glob("outputs/*/*")
    assert done.best["best_value"] >= 0.97
    assert set(done.column("group")) == {"A", "B", "cpu"}
    assert set(done.column("status")) == {"completed", "pruned"}
    [rerun] = [line for line in done.stdout.splitlines() if line.startswith("  python train.py")]
    alone.env["OMP_NUM_THREADS"] = "1"
    again = alone.command(scripts / "python", *shlex.split(rerun)[1:]).expect(0)
    assert f"{done.best['best_value']:.4f}" in again.stdout.splitlines()[-1]


@pytest.mark.slow
def test_init_from_a_git_url_writes_a_project_that_composes_and_overwrites_nothing(desktop, source):
    scripts = install(f"git+file://{source}", desktop.path / "env")
    desktop.command(scripts / "hetero", "init", ".").expect(0)
    assert (desktop.path / "train.py").read_text() == (ROOT / "train.py").read_text()
    shown = desktop.command(scripts / "python", "train.py", "experiment=demo", "--cfg", "hydra")
    assert "HeteroSweeper" in shown.expect(0).stdout
    desktop.write("train.py", "mine")
    assert "already has train.py" in desktop.command(scripts / "hetero", "init", ".").refusal()
    assert (desktop.path / "train.py").read_text() == "mine"
