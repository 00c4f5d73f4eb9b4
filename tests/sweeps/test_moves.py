import pytest

FAST = {"accelerator_type": "B", "gpu": 1, "slots": 1}
SLOW = {"accelerator_type": "A", "gpu": 1, "slots": 1}
# Trial 0 is short and takes the fast slot. Trial 1 crawls until it has been moved.
CRAWLER = """
def task(cfg):
    context = hetero.get_context()
    done = json.loads((context.checkpoint / "done").read_text()) if context.checkpoint else []
    total = 60 if context.trial else 6
    for step in range(context.step + 1, total + 1):
        time.sleep(0.02 if context.group == "fast" or (HERE / "hurry").exists() else 0.4)
        done.append(step)
        save = (lambda f: (f / "done").write_text(json.dumps(done))) if step % cfg.every == 0 else None
        hetero.report({"loss": 1 / step}, save=save, total=total)
    note("finished", done=done)
"""


def crawler(project, **keys):
    groups = {"fast": FAST, "slow": SLOW}
    return project.app(
        CRAWLER, {"x": 0, "every": 1}, cluster={"groups": groups}, metric="loss", **keys
    )


def test_the_last_trial_moves_to_the_faster_group_and_makes_each_step_once(project):
    done = crawler(project).run("x=0,1", "every=3").expect(0)
    first, second = done.events("started", trial=1)
    assert (first["group"], second["group"]) == ("slow", "fast")
    assert second["step"] > 0 and second["step"] % 3 == 0
    assert project.by_trial("finished")[1]["done"] == list(range(1, 61))
    assert [event["step"] for event in done.events("reported", trial=1)] == list(range(1, 61))
    assert [event["why"] for event in done.events("stopped")] == ["moved"]
    assert "fast" in done.events("moving")[0]["reason"] and "moves from slow" in done.stdout
    speeds = {row.get("group"): row for row in done.events("measured")[-1]["speeds"]}
    assert speeds["fast"]["seconds_per_step"] < speeds["slow"]["seconds_per_step"]

    keys = ("hydra.sweeper.dry_run=true", f"hydra.sweeper.speeds_from={project.sweep}")
    project.sweep = project.path / "plan"
    plan = project.run("x=range(9)", *keys).expect(0).stdout
    assert "Makespan for 9 trials of 33 steps" in plan
    assert "4 workers a trial: no group holds it" in plan


@pytest.mark.slow
@pytest.mark.ray
def test_a_trial_that_fails_where_it_was_moved_goes_back_and_completes(project):
    crawler(project)
    unfit = """    if context.trial and context.group == "fast":
        (HERE / "hurry").touch()
        raise RuntimeError("CUDA out of memory")
    total ="""
    project.write("app.py", (project.path / "app.py").read_text().replace("    total =", unfit))
    done = project.run("x=0,1").expect(0)
    assert [event["group"] for event in done.events("started", trial=1)] == ["slow", "fast", "slow"]
    assert [event["why"] for event in done.events("stopped")] == ["moved", "move_undone"]
    assert project.by_trial("finished")[1]["done"] == list(range(1, 61))


@pytest.mark.slow
def test_with_move_off_a_trial_ends_where_it_started(project):
    sweep = crawler(project, move=False).start("x=0,1")
    sweep.until(lambda: project.notes("finished") and '"step": 7' in journal(project))
    project.write("hurry", "")
    done = sweep.wait().expect(0)
    assert done.column("group") == ["fast", "slow"] and not done.events("moving")


def journal(project):
    return (project.sweep / "journal.jsonl").read_text()


def test_a_survivor_grows_from_one_rank_to_two_and_four(project):
    project.app(
        """
def task(cfg):
    context = hetero.get_context()
    for step in range(context.step + 1, 121):
        time.sleep(0.02 if context.world_size == 4 else 0.4 / context.world_size)
        hetero.report({"loss": 1}, save=lambda folder: None, total=120, collective=True)
""",
        slots=4,
        metric="loss",
        resources={"max_workers": 4},
    )
    done = project.run().expect(0)
    sizes = [len(event["workers"]) for event in done.events("started")]
    assert sizes[0] == 1 and sizes[-1] == 4 and sizes == sorted(set(sizes))
    assert [event["step"] for event in done.events("reported")] == list(range(1, 121))


@pytest.mark.slow
@pytest.mark.ray
def test_trials_are_packed_by_memory_and_one_that_runs_out_gets_more(project):
    small = {"accelerator_type": "B", "gpu": 1, "card_memory": "4GiB"}
    large = {"accelerator_type": "A", "gpu": 1, "card_memory": "12GiB"}
    project.app(
        """
def task(cfg):
    context = hetero.get_context()
    meet(8, card=context.group + os.environ["CUDA_VISIBLE_DEVICES"])
    share = len([seen for seen in notes("met") if seen["trial"] == context.trial])
    if cfg.x == 7 or (cfg.x == 6 and share == 1):
        raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
    return 1
""",
        cluster={"groups": {"small": small, "large": large}},
        resources={"gpu_memory": "4GiB"},
    )
    done = project.run("x=range(8)").expect(1)
    cards = [note["card"] for note in project.notes("met")[:8]]
    assert sorted(cards) == ["large0"] * 3 + ["large1"] * 3 + ["small0", "small1"]
    assert done.column("status") == ["completed"] * 7 + ["failed"]
    assert done.events("started", trial=6)[-1]["gpu"] > 0.5
    assert "GiB of GPU memory" in done.events("stopped", trial=6, why="out_of_memory")[0]["reason"]
    assert 2 <= len(done.events("started", trial=7)) <= 4
