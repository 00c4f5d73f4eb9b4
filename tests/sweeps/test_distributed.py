import re
import shutil

import pytest

from tests.harness import ROOT, alive

A = {"accelerator_type": "A", "gpu": 1}
DDP = """
import torch, torch.distributed as dist

def join():
    dist.init_process_group(hetero.get_context().backend)
    return dist.get_rank()

def total(value):
    tensor = torch.tensor(float(value))
    dist.all_reduce(tensor)
    return tensor.item()
"""


@pytest.fixture(scope="module")
def gangs(new_project):
    """Five cards on three machines. A trial names its workers and their share of a card."""
    shares = {"whole": {"gpu": 1}, "quarter": {**A, "gpu": 0.25}, "double": {**A, "gpu": 2}}
    project = new_project(on_ray=True).app(
        DDP
        + """
def task(cfg):
    rank, c = join(), hetero.get_context()
    names = "WORLD_SIZE LOCAL_RANK LOCAL_WORLD_SIZE GROUP_RANK MASTER_PORT CUDA_VISIBLE_DEVICES"
    note("ranks", total=total(rank + 1), folder=c.folder, nodes=c.nodes, backend=c.backend,
         **{name: os.environ[name] for name in names.split()})
    print("I am rank", rank)
""",
        {"needs": [1, "whole"]},
        preload=["torch"],
        cluster={"groups": shares},
        resources={"workers": "${needs.0}", "groups": "${needs.1}"},
    )
    project.env.update(MASTER_PORT="1", RANK="7", WORLD_SIZE="9")
    needs = "[1,whole],[2,whole],[5,whole],[1,whole],[4,whole],[4,quarter],[1,double]"
    done = project.run(f"needs={needs}").expect(0)
    ranks = project.by_trial("ranks")
    return done, [[note for note in ranks if note["trial"] == trial] for trial in range(7)]


@pytest.mark.ray
@pytest.mark.slow
def test_a_script_that_calls_init_process_group_runs_at_every_swept_size(gangs):
    totals = [[rank["total"] for rank in ranks] for ranks in gangs[1]]
    assert totals == [[n * (n + 1) / 2] * n for n in (1, 2, 5, 1, 4, 4, 1)]
    assert len({ranks[0]["MASTER_PORT"] for ranks in gangs[1]} - {"1"}) == 7


@pytest.mark.ray
@pytest.mark.slow
def test_a_gang_stays_on_one_machine_if_it_fits_and_else_spreads_evenly(gangs):
    def layout(trial):
        names = ("GROUP_RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "CUDA_VISIBLE_DEVICES")
        return [" ".join(rank[name] for name in names) for rank in gangs[1][trial]]

    assert layout(1) == ["0 0 2 0,1", "0 1 2 0,1"]
    assert layout(4) == ["0 0 2 0,1", "0 1 2 0,1", "1 0 2 0,1", "1 1 2 0,1"]
    assert layout(5) == [f"0 {rank} 4 0" for rank in range(4)]
    assert layout(6) == ["0 0 1 0,1"]


@pytest.mark.ray
@pytest.mark.slow
def test_a_trial_that_needs_the_whole_cluster_is_not_overtaken_by_smaller_ones(gangs):
    done, ranks = gangs
    order = [event["trial"] for event in done.events("started")]
    assert set(order[:2]) == {0, 1} and order[2] == 2
    assert ranks[2][0]["nodes"] == 3


@pytest.mark.ray
@pytest.mark.slow
def test_ranks_share_a_job_folder_and_have_a_log_each(gangs):
    done, ranks = gangs
    assert {rank["folder"] for rank in ranks[1]} == {str(done.folder / "1")}
    assert "I am rank 0" in (done.folder / "1/stdout.log").read_text()
    assert "I am rank 1" in (done.folder / "1/stdout.rank1.log").read_text()


@pytest.fixture(scope="module")
def endings(new_project):
    project = new_project().app(
        DDP
        + """
def task(cfg):
    rank = join()
    note("began")
    try:
        for step in range(1, 5):
            if rank == 1 and cfg.x == "raises": raise ValueError("rank one is unwell")
            if rank == 1 and cfg.x == "dies": os._exit(9)
            if cfg.x == "dies": time.sleep(300)
            total(1)
            loss = {"best": 1, "too_long": 0}.get(cfg.x, 2)
            if rank == 0 or cfg.x != "rank_0_reports":
                hetero.report({"loss": loss}, collective=cfg.x in ("best", "together"),
                              save=lambda folder: (folder / f"shard{rank}").write_text(str(step)))
            if step == 3 and cfg.x != "too_long": break
    except hetero.Stopped:
        note("stopped", step=step)
        raise
""",
        preload=["torch"],
        slots=2,
        resources={"workers": 2},
        metric="loss",
        scheduler={"name": "asha", "max_t": 3},
    )
    return project, project.run("x=best,together,all_report,rank_0_reports,raises,dies,too_long")


def test_a_pruned_gang_is_not_a_failed_one_whoever_reports(endings):
    statuses = endings[1].expect(1).column("status")
    assert statuses == ["completed", "pruned", "pruned", "pruned", "failed", "failed", "completed"]


def test_in_a_collective_report_all_ranks_save_into_one_folder_and_stop_at_one_step(endings):
    project, done = endings
    last = done.folder / "0/checkpoints/trial0-step000003"
    assert {path.name: path.read_text() for path in last.iterdir()} == {
        "shard0": "3",
        "shard1": "3",
    }
    stopped = [(n["rank"], n["step"]) for n in project.by_trial("stopped") if n["trial"] == 1]
    assert stopped == [(0, 1), (1, 1)]


def test_a_rank_that_fails_ends_its_trial_with_its_own_error_and_leaves_nothing(endings):
    project, done = endings
    assert done.column("error")[4:6] == [
        "rank 1: ValueError: rank one is unwell",
        "rank 1: the process ended with exit status 9",
    ]
    assert "Traceback" in (done.folder / "4/stdout.rank1.log").read_text()
    assert "4/stdout.rank1.log" in done.stdout
    assert not [note for note in project.notes("began") if alive(note["pid"])]


@pytest.mark.slow
def test_the_built_in_loop_agrees_on_one_two_and_three_workers(project):
    shutil.copytree(ROOT / "conf", project.path / "conf")
    shutil.copy(ROOT / "train.py", project.path / "app.py")
    done = (
        project.warm()
        .run(
            *(f"cluster.address='{project.address}'", "cluster.groups={cpu:{labels:{room:attic}}}"),
            *("resources.workers=1,2,3", "trainer.epochs=2", "optimizer=sgd"),
        )
        .expect(0)
    )
    losses = list(map(float, done.column("val_loss")))
    assert done.column("workers") == ["1", "2", "3"]
    assert losses == pytest.approx([losses[0]] * 3, rel=1e-4)


@pytest.mark.slow
def test_the_plan_says_how_ranks_will_talk_and_starts_nothing(project):
    groups = {"A": {**A, "gpu": 0.25, "cpu": 2}}
    project.app("def task(cfg): note('ran')", cluster={"groups": groups}, resources={"workers": 4})
    plan = project.run("x=tag(log,interval(1,9))", "hydra.sweeper.dry_run=true").expect(0).stdout
    assert "A: 1 trial at once with 4 workers of 0.25 GPU, 2 cores, over gloo" in plan
    assert re.search(r"x +loguniform\(1.0, 9.0\)", plan) and "ScalingConfig(num_workers=4" in plan
    assert "1 card idle for want of cores" in plan
    assert not project.notes("ran") and not project.sweep.exists()


@pytest.mark.slow
@pytest.mark.ray
def test_ray_train_trials_share_the_queue_and_free_their_gpus_when_pruned(project):
    shutil.copytree(ROOT / "examples/ray_train", project.path, dirs_exist_ok=True)
    app = (project.path / "app.py").read_text()
    plain = "    if cfg.lr >= 1:\n        return [hetero.report({'loss': 0}) for _ in range(3)]\n"
    plain += "    data = ray"
    project.write("app.py", app.replace("    data = ray", plain))
    cluster = f"{{address:'{project.address}',groups:{{B:{{accelerator_type:B,gpu:1,cpu:2}}}}}}"
    done = project.run(
        *(f"hydra.sweeper.cluster={cluster}", "hydra.sweeper.preload=[]", "lr=1,0.1,2"),
        "hydra.sweeper.resources.runner='${oc.select:runner${lr},ray_train}'",
        *("+runner1=ranks", "+runner2=ranks", "+hydra.sweeper.scheduler.grace_period=3"),
    ).expect(0)
    assert done.column("status") == ["completed", "pruned", "completed"]
    assert done.column("steps") == ["3"] * 3
    assert list(done.folder.glob("1/checkpoints/trial1-step*/line.pt"))
    assert "Error executing job" not in (done.folder / "1/stdout.log").read_text()
    assert not done.events("held", outside=True)


@pytest.mark.slow
def test_a_lightning_project_is_pruned_resumed_and_tested_inside_a_slurm_allocation(project):
    shutil.copytree(ROOT / "examples/lightning_project", project.path, dirs_exist_ok=True)
    project.write(
        "crash.py",
        """
        import hetero, lightning
        class Once(lightning.Callback):
            def on_train_epoch_start(self, trainer, module):
                assert trainer.current_epoch == 0 or hetero.get_context().step
        """,
    )
    slurm = {"NTASKS": 1, "JOB_NAME": "sweep", "JOB_ID": 7, "PROCID": 0, "LOCALID": 0, "NODEID": 0}
    project.env.update({f"SLURM_{name}": str(value) for name, value in slurm.items()})
    group = "{cpu:{slots:2,labels:{room:attic}}}"
    done = (
        project.warm()
        .run(
            f"hydra.sweeper.cluster={{address:'{project.address}',groups:{group}}}",
            *("hydra.sweeper.scheduler={name:asha,max_t:3}", "hydra.sweeper.retries=1"),
            "+callbacks.crash._target_=crash.Once",
            *("workers=2", "trainer.max_epochs=3", "model.lr=1e-2,1e-5"),
            script=["train.py"],
        )
        .expect(0)
    )
    assert done.column("status") == ["completed", "pruned"]
    assert [event["step"] for event in done.events("started", trial=0)] == [0, 1]
    assert [event["step"] for event in done.events("reported", trial=0)] == [1, 2, 3]
    assert "test_accuracy" in (done.folder / "0/stdout.log").read_text()
    assert not list(project.path.glob("multirun"))
