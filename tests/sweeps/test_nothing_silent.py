"""No result is thrown away, no error swallowed, and no file of the user's written over."""

import shutil
import subprocess

import pytest

import hetero
from tests.harness import Project

SAVE = "def save(folder): (folder / 'state').write_text('sound')\n"


@pytest.mark.slow
def test_odd_endings_keep_their_results_and_show_their_errors(project):
    project.write(
        "calls.py",
        """
        from hydra.experimental.callback import Callback
        class Upload(Callback):
            def on_job_end(self, config, **_):
                if config.x == "callback": raise OSError("the upload failed")
    """,
    )
    project.app(
        """
import atexit

def task(cfg):
    if cfg.x == "hangs_at_exit": atexit.register(time.sleep, 300)
    if cfg.x in ("bad_save", "caught"):
        try: hetero.report({}, save=lambda folder: 1 / 0)
        except ZeroDivisionError:
            if cfg.x == "bad_save": raise
    if cfg.x == "writes": (HERE / "sweep/results.csv").write_text("the task's")
    return len(cfg.x)
""",
        {
            "x": 0,
            "hydra": {
                "callbacks": {"up": {"_target_": "calls.Upload"}},
                "sweep": {"subdir": "${x}"},
            },
        },
        slots=2,
        trial_timeout="6s",
        checkpoint_every=0,
    )
    done = project.run(f"x=hangs_at_exit,callback,bad_save,caught,writes,{'w' * 300}").expect(1)
    assert done.column("value") == ["13.0", "8.0", "", "6.0", "6.0", "300.0"]
    assert done.rows[2]["error"] == "ZeroDivisionError: division by zero"
    assert "the upload failed" in done.stdout + (done.folder / "callback/stdout.log").read_text()
    assert "A task caught this error of its save=: ZeroDivisionError" in done.stdout
    assert (done.folder / "results.yours-1.csv").read_text() == "the task's"


def test_an_error_that_the_script_is_handling_is_not_taken_for_the_sweeps(project):
    body = "try: import no_such_module\nexcept ImportError: main(lambda cfg: cfg.x)()\nsys.exit()"
    assert project.app(body).run("x=1").expect(0).events("finished")[0]["outcome"] == "done"


def test_a_first_launch_never_writes_over_the_users_files(project):
    project.app("def task(cfg): return 1").write("sweep/report.html", "mine")
    assert "has report.html, which a sweep would write over" in project.run("x=1").refusal()
    assert (project.sweep / "report.html").read_text() == "mine"


@pytest.mark.slow
def test_seeds_have_folders_of_their_own_and_a_finished_sweep_names_later_edits(project):
    project.write("model.py", "SCALE = 1")
    project.app(
        "import model\ndef task(cfg):\n    note('ran', cwd=os.getcwd())\n    return cfg.x * model.SCALE",
        {"x": 0, "hydra": {"job": {"chdir": True}, "sweep": {"subdir": "x${x}"}}},
        repeats=2,
    )
    project.run("x=1,2").expect(0)
    folders = [note["cwd"].rpartition("/")[2] for note in project.by_trial("ran")]
    assert folders == ["x1", "x1-trial1", "x2", "x2-trial3"]
    project.write("model.py", "SCALE = 100")
    for again in (project.run("x=1,2"), project.hetero("resume", project.sweep)):
        assert f"{project.path / 'model.py'} changed since these results" in again.expect(0).stdout


@pytest.mark.slow
def test_an_edit_before_a_resume_by_the_same_command_does_not_reach_trials(project):
    body = "SCALE, DATA = {}, os.getenv('DATA')\ndef task(cfg): return cfg.x * SCALE"
    project.app(body.format(1), sampler="grid").run("x=1,2", "hydra.sweeper.n_trials=1").expect(0)
    project.env["DATA"] = "other"
    done = project.app(body.format(100), sampler="grid").run("x=1,2").expect(0)
    assert done.column("value") == ["1.0", "2.0"] and "app.py changed since" in done.stdout
    assert "The project reads DATA from the environment, which has changed" in done.stdout


def test_a_restart_that_ignores_its_checkpoint_or_finds_it_damaged_begins_again(project):
    project.app(
        SAVE
        + """
def task(cfg):
    context, first = hetero.get_context(), 0
    if cfg.x != "neither": first = context.step
    if cfg.x == "damaged" and context.checkpoint:
        assert (context.checkpoint / "state").read_text() == "sound"
    for step in range(first + 1, 6):
        if step == 4 and not (context.folder / "failed").exists():
            (context.folder / "failed").touch()
            if cfg.x == "damaged": next(context.folder.glob("checkpoints/*3/state")).write_text("")
            raise OSError("once")
        hetero.report({"epoch": step}, save=save)
    return {"step": 0}.get(cfg.x, 1)
""",
        slots=3,
        retries=1,
        checkpoint_every=0,
    )
    done = project.run("x=neither,step,damaged").expect(0)
    history = hetero.load(done.folder).history
    assert list(history["step"]) == list(history["epoch"]) == [1, 2, 3, 4, 5] * 3
    assert [(e["trial"], e["ignored"]) for e in done.events("began_again")] == [(0, 3)]
    for words in (
        "read neither context.checkpoint nor context.step",
        "    if context.checkpoint:",
        "didn't load what save= had written to context.checkpoint. So no trial is moved",
        "goes again from step 0  the checkpoint of step 3 is damaged: state has 0 of its 5 bytes",
    ):
        assert done.stdout.partition("Earlier warnings:")[0].count(words) == 1, done.stdout
    assert [event["step"] for event in done.events("started", trial=1)] == [0, 3, 0]


@pytest.mark.slow
def test_easy_mistakes_are_named_once_and_the_sweep_runs(project):
    project.write("conf/experiment/a.yaml", "# my experiment\n# @package experiment\nx: 5\n")
    project.write("keys.py", "api_key = 'abcd1234efgh'")
    project.write(
        "calls.py",
        """
        from hydra.experimental.callback import Callback
        class Mean(Callback):
            def on_job_end(self, config, **_): pass
            def on_multirun_end(self, config, **_): pass
    """,
    )
    project.app(
        """
def task(cfg):
    for _ in range(9): hetero.report({"val_acc": cfg.x}, total=9)
""",
        {
            "x": 0,
            "y": 0,
            "data": {"path": "???"},
            "hydra": {"callbacks": {"m": {"_target_": "calls.Mean"}}},
        },
        slots=2,
        metric="val_acc",
        direction="minimize",
        scheduler={"name": "asha", "max_t": 2, "grace_period": 2},
    )
    done = project.run("x=1,2", "y=1,2", "+experiment=a").expect(0)
    early, _, late = done.stdout.partition("hetero: 4 trials")
    late, _, repeated = late.partition("Earlier warnings:")
    for words in (
        "??? at data.path",
        "experiment/a.yaml, line 2",
        "val_acc is minimized",
        "callback Mean",
        "keys.py",
    ):
        assert early.count(words) == 1 and words not in late, done.stdout
    assert "keys.py" in repeated
    for words in ("All values of y gave", "max_t is 2, which cuts"):
        assert late.count(words) == 1, done.stdout


@pytest.mark.parametrize(
    ("file", "text", "words"),
    [
        (
            "config",
            b"defaults:\n - override hydra/sweeper: hetero\nx: [1\n",
            'config.yaml", line 3',
        ),
        ("cluster/a", b"a: 1\nb: caf\xe9\n", "a.yaml, line 2: this is not UTF-8"),
        ("cluster/a", b"a: 1\n\tb: 2\n", 'a.yaml", line 2'),
        (
            "experiment/e",
            b"defaults:\n - override /hydra/sweeper: hetero\n x: 1\n",
            'e.yaml", line 3',
        ),
        ("config", b"hydra:\n  sweeper:\n    _target_: optuna.Sweeper\n", "config.yaml, line 3"),
    ],
    ids=["primary", "encoding", "tab", "experiment", "target"],
)
def test_a_broken_config_is_refused_with_its_file_and_line(tmp_path, file, text, words):

    project = Project(tmp_path).app("def task(cfg): pass")
    project.write("conf/config.yaml", "x: 0")
    project.write("conf/cluster/a.yaml", "a: 1")
    project.write(
        "conf/experiment/e.yaml", "# @package _global_\ndefaults: [override /hydra/sweeper: hetero]"
    )
    (tmp_path / f"conf/{file}.yaml").write_bytes(text)
    assert words in project.run("+experiment=e", "+cluster=a").refusal()


def can_mount(folder):
    probe = ["unshare", "--mount", "mount", "-t", "tmpfs", "none", str(folder)]
    return shutil.which("unshare") and subprocess.run(probe, capture_output=True).returncode == 0


@pytest.mark.slow
def test_a_checkpoint_that_is_larger_than_the_disk_fails_its_trial_alone(desktop):
    if not can_mount(desktop.path):
        pytest.skip("no disk can be mounted here")
    save = "lambda folder: (folder / 'w').write_bytes(bytes(60_000_000 if cfg.x == 1 else 9))"
    desktop.app(f"def task(cfg): hetero.report({{'loss': cfg.x}}, save={save})", metric="loss")
    script = 'mkdir disk; mount -t tmpfs -o size=40m none disk; "$@"; cp -r disk/sweep .'
    sweep = [desktop.python, "app.py", "-m", "x=0,1,2,3", "hydra.sweep.dir=disk/sweep"]
    done = desktop.cold().command("unshare", "--mount", "bash", "-c", script, "-", *sweep)
    assert done.column("status") == ["completed", "failed", "completed", "completed"]
    assert "the checkpoint needs more than" in done.rows[1]["error"]
