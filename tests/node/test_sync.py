"""Whole sweeps on a node that is told that it doesn't see the sweep's folder.

tests/hosts has machines that really don't.
"""

from hetero.node.transfer import BATCH_BYTES

ON_COPIES = """
if "RANK" not in os.environ:
    from hetero.node import agent, info
    agent.sees_sweep = info.sees_sweep = lambda spec: False
"""


def test_a_restart_gets_its_last_and_its_best_checkpoint(project):
    body = """
def task(cfg):
    context = hetero.get_context()
    assert not context.folder.is_relative_to(HERE)
    loaded = context.checkpoint and int((context.checkpoint / "step").read_text())
    for step in range(context.step + 1, 5):
        assert step < 4 or context.attempt
        hetero.report({"loss": step}, save=lambda folder: (folder / "step").write_text(str(step)))
    return {"loaded": loaded, "best": int((context.best_checkpoint / "step").read_text())}
"""
    project.app(ON_COPIES + body, metric="loss", retries=1, checkpoint_every=0)
    done = project.run().expect(0)
    assert [event["step"] for event in done.events("started")] == [0, 3]
    assert (done.column("loaded"), done.column("best")) == (["3"], ["1"])


def test_a_log_comes_home_while_it_runs_and_a_large_file_at_its_end(project):
    body = f"""
def task(cfg):
    log = HERE / "sweep/0/stdout.log"
    (hetero.get_context().folder / "large").write_bytes(bytes({BATCH_BYTES + 1}))
    print("one")
    wait_until(lambda: log.exists() and "one" in log.read_text())
    assert not log.with_name("large").exists()
    print("two")
"""
    done = project.app(ON_COPIES + body).run().expect(0)
    assert (done.folder / "0/stdout.log").read_text() == "one\ntwo\n"
    assert (done.folder / "0/large").stat().st_size == BATCH_BYTES + 1
