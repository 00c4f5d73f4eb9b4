"""Tasks that start processes of their own."""

import shutil
import signal

import pytest

from tests.harness import ROOT

TRAIN = """
import json, sys, hetero

def train(x):
    context = hetero.get_context()
    done = json.loads((context.checkpoint / "done").read_text()) if context.checkpoint else []
    for step in range(context.step + 1, 5):
        done.append(step)
        save = lambda folder: (folder / "done").write_text(json.dumps(done))
        hetero.report({"loss": x, "made": len(done), "trial": context.trial}, save=save, total=4)
        if step == 2 and not context.attempt and not context.trial:
            raise RuntimeError("one crash")
    hetero.report({"best": context.best_checkpoint.name[-1]}, final=True)

if __name__ == "__main__":
    train(int(sys.argv[1]))
"""
STARTS = """
import multiprocessing, subprocess, train

def task(cfg):
    command = [sys.executable, str(HERE / "train.py"), str(cfg.x)]
    if cfg.how == "bare":
        subprocess.run(["/bin/sh", "-c", '"$@"; exit $?', "sh", *command], check=True, env={"PYTHONPATH": os.environ.get("PYTHONPATH", "")})
    elif cfg.how == "pool":
        with multiprocessing.Pool(1) as pool:
            pool.apply(train.train, (cfg.x,))
    else:
        child = multiprocessing.get_context(cfg.how).Process(target=train.train, args=(cfg.x,))
        child.start()
        child.join()
        assert child.exitcode == 0
"""
ASHA = {"name": "asha", "max_t": 4, "grace_period": 1, "reduction_factor": 2}


@pytest.mark.parametrize(
    "how",
    ["bare", *(pytest.param(how, marks=pytest.mark.slow) for how in ("fork", "spawn", "pool"))],
)
def test_a_child_reports_resumes_and_is_pruned_however_it_was_started(project, how):
    project.write("train.py", TRAIN)
    keys = {"metric": "loss", "scheduler": ASHA, "retries": 1, "checkpoint_every": 0}
    done = project.app(STARTS, {"x": 0, "how": how}, **keys).run("x=1,2").expect(0)
    assert done.column("status") == ["completed", "pruned"]
    assert [event["step"] for event in done.events("started", trial=0)] == [0, 2]
    reported = [
        (event["metrics"]["trial"], event["metrics"]["made"]) for event in done.events("reported")
    ]
    assert reported == [(0, 1), (0, 2), (0, 3), (0, 4), (1, 1)]
    assert done.events("closed")[0]["metrics"] == {"best": "1"}
    assert not done.events("warned")


def test_an_error_in_a_childs_save_is_its_own(project):
    project.write("child.py", "import hetero\nhetero.report({'loss': 1}, save=lambda f: 1 / 0)\n")
    task = """
def task(cfg):
    import subprocess
    subprocess.run([sys.executable, HERE / "child.py"], check=True)
"""
    done = project.app(task, metric="loss").run().expect(1)
    assert "ZeroDivisionError" in (done.folder / "0/stdout.log").read_text()


@pytest.mark.parametrize("edited", ["child.py", pytest.param("part.py", marks=pytest.mark.slow)])
def test_an_edit_of_a_wrapped_script_stops_the_sweep_until_it_is_undone(project, edited):
    project.write("part.py", "")
    reports = "import part, hetero; hetero.get_context()"
    project.write("child.py", reports if edited == "part.py" else "")
    before = (project.path / edited).read_text()
    task = f"""
def task(cfg):
    import subprocess
    subprocess.run([sys.executable, "child.py"], cwd=HERE)
    if cfg.x == 0:
        (HERE / "{edited}").write_text("# edited")
    return cfg.x
"""
    done = project.app(task).run("x=0,1", "hydra.sweeper.n_jobs=1").expect(2)
    assert f"{edited} from the disk, and that has changed" in done.stderr
    project.write(edited, before)
    assert project.hetero("resume", project.sweep).expect(0).column("value") == ["0.0", "1.0"]


def test_one_process_has_all_cards_and_cores_and_none_of_torchruns_variables(project):
    task = """
def task(cfg):
    context = hetero.get_context()
    words = ("RANK", "WORLD_SIZE", "TORCHELASTIC", "MASTER_ADDR")
    note("seen", torchrun=[name for name in os.environ if any(w in name for w in words) or name == "MASTER_PORT"],
         mask=os.environ["CUDA_VISIBLE_DEVICES"], cards=list(cfg.cards), threads=os.environ["OMP_NUM_THREADS"],
         sizes=[context.workers, context.world_size, context.cpus])
"""
    project.env["RANK"] = "3"
    cluster = {"groups": {"any": {"gpu": 1, "cpu": 2}}}
    resources = {"workers": 2, "runner": "process"}
    project.app(task, {"cards": "${hetero:cards}"}, cluster=cluster, resources=resources)
    assert "on one machine" in project.run("hydra.sweeper.resources.workers=3").refusal()
    project.run().expect(0)
    [seen] = project.notes("seen")
    assert (seen["torchrun"], seen["sizes"], seen["threads"]) == ([], [2, 1, 4], "4")
    assert sorted(seen["cards"]) == ["0", "1"] and seen["mask"] == ",".join(seen["cards"])


@pytest.mark.slow
def test_ranks_from_spawn_know_their_rank_and_save_and_stop_together(project):
    task = """
def work(index):
    context = hetero.get_context()
    note("ranks", index=index, of=context.world_size, attempt=context.attempt,
         saved=sorted(path.name for path in context.checkpoint.iterdir()) if context.checkpoint else None)
    for step in range(context.step, 10**6 if not context.attempt else context.step + 1):
        save = lambda folder: (folder / str(index)).touch()
        hetero.report({"loss": index}, save=save, collective=True)
        time.sleep(0.05)
    hetero.report({"test": index}, final=True)

def task(cfg):
    import torch.multiprocessing
    torch.multiprocessing.start_processes(work, nprocs=2, start_method="fork")
"""
    project.app(task, slots=2, metric="loss", resources={"workers": 2, "runner": "process"})
    sweep = project.start()
    sweep.until(lambda: "reported" in journal(project))
    sweep.process.send_signal(signal.SIGINT)
    sweep.wait().expect(130)
    done = project.hetero("resume", project.sweep).expect(0)
    ranks = sorted(
        (n["attempt"], n["index"], n["rank"], n["of"], n["saved"]) for n in project.notes("ranks")
    )
    assert ranks == [
        (0, 0, 0, 2, None),
        (0, 1, 1, 2, None),
        (1, 0, 0, 2, ["0", "1"]),
        (1, 1, 1, 2, ["0", "1"]),
    ]
    steps = done.events("reported")
    assert [(e["step"], e["metrics"]["loss"]) for e in steps] == [
        (n + 1, 0) for n in range(len(steps))
    ]
    assert [event["metrics"] for event in done.events("closed")] == [{"test": 0}]


def journal(project):
    path = project.sweep / "journal.jsonl"
    return path.read_text() if path.exists() else ""


@pytest.mark.slow
def test_the_example_sweeps_torchrun_with_pruning(project):
    shutil.copytree(ROOT / "examples/wrapped_script", project.path, dirs_exist_ok=True)
    sweeper = (
        "resources.workers=2",
        "scheduler={name:asha,max_t:4,grace_period:2,reduction_factor:2}",
    )
    done = project.run("lr=0.1,0.001", *project.on_slots(2, *sweeper)).expect(0)
    assert (done.column("status"), done.column("steps")) == (["completed", "pruned"], ["4", "2"])
    assert not done.events("warned")


@pytest.mark.slow
def test_a_script_that_takes_rank_to_mean_ddp_is_told_of_the_runner_that_serves_it(project):
    task = """
def task(cfg):
    if "RANK" in os.environ:
        import torch.distributed
        torch.distributed.init_process_group("no such backend")
    return 1
"""
    done = (
        project.app(task)
        .run("+runner=ranks,process", "hydra.sweeper.resources.runner=${oc.select:runner,ranks}")
        .expect(1)
    )
    assert done.column("status") == ["failed", "completed"]
    assert "resources.runner=process" in done.stdout


def test_a_script_that_crashes_fails_its_trial_though_the_task_ignores_its_status(project):
    project.write(
        "script.py",
        """
        import os, sys, hetero
        hetero.report({"loss": 0.5}, total=9)
        if sys.argv[1] == "raises": raise MemoryError("no room")
        if sys.argv[1] == "killed": os.kill(os.getpid(), 9)
        sys.exit(3 if sys.argv[1] == "exits" else 0)
        """,
    )
    body = "import subprocess\ndef task(cfg): subprocess.run([sys.executable, 'script.py', cfg.x])"
    done = project.app(body, metric="loss").run("x=stops_early,raises,killed,exits").expect(1)
    assert done.column("status") == ["completed", "failed", "failed", "failed"]
    assert "sys.exit(3)" in done.rows[3]["error"]
    assert "MemoryError: no room" in done.rows[1]["error"]
    assert "killed after step 1 of 9" in done.rows[2]["error"]
