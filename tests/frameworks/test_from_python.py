"""Sweeps that no command line starts: `hydra_zen.launch` in a script, and a Jupyter kernel."""

import json
import sys

import pytest
from jupyter_client import KernelManager

from tests.harness import ROOT, alive, read_lines, wait_until

pytestmark = pytest.mark.slow

SCRIPT = """
import sys
from dataclasses import dataclass
from hydra_zen import builds, launch, make_config, zen

@dataclass
class Model:
    width: int

def train(model):
    if model.width == 0:
        raise KeyError("no width")
    return model

def sweep(*overrides):
    config = make_config(model=builds(Model, width=1))
    return launch(config, zen(train), [*sys.argv[1:], *overrides], multirun=True, version_base="1.3")

for _ in range(2):  # the second finds it finished
    (jobs,) = sweep("model.width=1,2", "hydra.sweep.dir=sweep")
    assert [job.return_value for job in jobs] == [Model(1), Model(2)], jobs
    assert [(job.cfg.model.width, job.overrides[-1]) for job in jobs] == [(1, "model.width=1"), (2, "model.width=2")]
try:
    sweep("model.width=0,1", "hydra.sweep.dir=failing")
except KeyError as error:
    print("raised", error)
"""


def test_launch_returns_the_jobs_or_raises_as_under_the_basic_sweeper(project):
    project.write("api.py", SCRIPT)
    overrides = ("hydra/sweeper=hetero", *project.on_slots(2, "preload=[]"))
    done = project.command(project.python, "api.py", *overrides).expect(0)
    assert "raised 'no width'" in done.stdout and "python api.py" not in done.stdout
    assert "Warning" not in done.stdout
    for old, new, named in [
        ("return model", "return None", "task"),
        ("width: int", "width: int = 2", "Model"),
        ("width=1))", "width=1), depth=2)", "depth"),
    ]:
        project.write("api.py", SCRIPT.replace(old, new))
        refusal = project.command(project.python, "api.py", *overrides).refusal()
        assert f"isn't the same: {named} changed since the sweep" in refusal
    accept = "hydra.sweeper.accept_changes=depth"
    done = project.command(project.python, "api.py", *overrides, accept).expect(0)
    assert "The old results are kept, although depth changed" in done.stdout


class Kernel:
    def __init__(self, project):
        self.manager = KernelManager(transport="ipc", ip=str(project.path / "kernel"))
        self.manager.kernel_spec.argv[0] = sys.executable
        self.manager.start_kernel(
            cwd=project.path, env={**project.env, "IPYTHONDIR": str(project.path / ".ipython")}
        )
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(120)

    def start(self, code):
        self.client.execute(code)

    def output(self):
        """Of the cell that was started, once it has ended."""
        parts, began = [], False
        while True:
            content = self.client.get_iopub_msg(timeout=300)["content"]
            began |= "code" in content
            if began and content.get("execution_state") == "idle":
                return "".join(parts)
            parts += [content.get("text", ""), content.get("data", {}).get("text/plain", "")]
            parts += (
                [f"raised {content['ename']}: {content['evalue']}"] if "ename" in content else []
            )

    def run(self, code):
        self.start(code)
        return self.output()


@pytest.fixture
def kernel(alone):
    started = Kernel(alone)
    yield started
    started.client.stop_channels()
    started.manager.shutdown_kernel(now=True)


STALLS = """
import os, time
def stalls(cfg):
    context = hetero.get_context()
    context.checkpoint
    for step in range(context.step, 2 if context.attempt else 10**6):
        hetero.report({"loss": Parabola(3).centre, "pid": os.getpid()}, save=lambda folder: None)
        time.sleep(0.05)
    return "done"
keys = ["hydra/sweeper=hetero", "hydra.sweep.dir=sweep", "hydra.sweeper.metric=loss", "hydra.sweeper.preload=[]"]
go = lambda: launch(Config, stalls, list(keys), multirun=True, version_base="1.3")
"""


def test_a_kernel_runs_the_example_and_then_a_sweep_that_is_interrupted_and_resumed(alone, kernel):
    cells = json.loads((ROOT / "examples/notebook/sweep.ipynb").read_text())["cells"]
    shown = [kernel.run("".join(cell["source"])) for cell in cells]
    assert shown[1].endswith("[1.0, 0.0, 1.0]") and "raised" not in "".join(shown), shown
    assert "python " not in shown[1]

    kernel.start(STALLS + "go()")
    journal = alone.sweep / "journal.jsonl"
    [first, *_] = wait_until(lambda: [e for e in read_lines(journal) if e["event"] == "reported"])
    kernel.manager.interrupt_kernel()
    stopped = kernel.output()
    assert "raised KeyboardInterrupt" in stopped and "hetero resume" not in stopped
    assert read_lines(journal)[-1]["outcome"] == "interrupted" and not alive(
        first["metrics"]["pid"]
    )
    assert kernel.run("import psutil; psutil.Process().children()") == "[]"
    assert "task changed since" in kernel.run(STALLS.replace("0.05", "0.01") + "go()")
    assert kernel.run(STALLS + "go()[0][0].return_value").endswith("'done'")
