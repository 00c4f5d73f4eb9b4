"""One demanding app runs under Hydra's basic sweeper and under hetero, and must see the same."""

import pytest
import yaml

APP = """
import enum, logging, multiprocessing, signal, threading
from dataclasses import dataclass, field
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

sys.path.insert(0, str(HERE.parent / "extra"))
import sideways
LOCK = threading.Lock()
log = logging.getLogger("app")

class Color(enum.Enum):
    red = 1
    blue = 2

@dataclass
class Paint:
    color: Color = Color.red
    coats: list[int] = field(default_factory=lambda: [1])

ConfigStore.instance().store(group="paint", name="base", node=Paint)
OmegaConf.register_new_resolver("double", lambda x: 2 * x)

def square(x):
    return x * x

def task(cfg):
    job = HydraConfig.get()
    caught = []
    signal.signal(signal.SIGUSR2, lambda *_: caught.append(True))
    signal.raise_signal(signal.SIGUSR2)
    squares = []
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            squares += pool.map(square, [cfg.x])
    Path(f"relative{job.job.num}.txt").write_text("here")
    log.info("logged %s", cfg.x)
    note("seen", config=OmegaConf.to_container(cfg, resolve=True, enum_to_str=True),
         typed=isinstance(OmegaConf.to_object(cfg.paint), Paint) and cfg.paint.color is Color.blue,
         job=[job.job.num, job.job.id, job.job.name, job.job.override_dirname, str(job.mode)],
         overrides=list(job.overrides.task), folder=Path(job.runtime.output_dir).name,
         choices=job.runtime.choices.paint, sources=[s.path for s in job.runtime.config_sources],
         in_folder=os.getcwd() == job.runtime.output_dir, original=hydra.utils.get_original_cwd(),
         absolute=hydra.utils.to_absolute_path("data"), variable=os.environ["JOB"],
         caught=caught, squares=squares, sideways=sideways.WORD, name=__name__, file=__file__,
         composed=hydra.compose("config", ["x=9"]).x)
"""
CONFIG = {
    "defaults": [{"paint": "base"}],
    "x": 0,
    "twice": "${double:${x}}",
    "number": "${hydra:job.num}",
    "home": "${oc.env:JOB}",
    "year": "${now:%Y}",
    "hydra": {
        "job": {"env_set": {"JOB": "job-${hydra.job.num}"}},
        "sweep": {"subdir": "${hydra.job.num}_x${x}_${hydra:runtime.choices.paint}"},
    },
}
CALLBACK = """
from hydra.experimental.callback import Callback

class Log(Callback):
    def write(self, *words):
        with open("calls.txt", "a") as file:
            print(*words, file=file)
    def on_multirun_start(self, config, **_):
        self.study = "shared"
        self.write("sweep start")
    def on_multirun_end(self, config, **_): self.write("sweep end")
    def on_job_start(self, config, **_): self.write("job start", config.x, self.study)
    def on_job_end(self, config, job_return, **_): self.write("job end", config.x, job_return.status.name)
"""


@pytest.mark.parametrize(
    "hydra, script, chdir",
    [("pinned", ("package/app.py",), True), ("next", ("-m", "package.app"), False)],
)
def test_a_task_sees_what_it_sees_under_the_basic_launcher(new_project, hydra, script, chdir):
    project = new_project(hydra).app(APP, CONFIG)
    project.write("extra/sideways.py", "WORD = 'found'")
    project.write("package/__init__.py", "")
    for name in ("app.py", "conf"):
        (project.path / name).rename(project.path / "package" / name)
    config = project.path / "package/conf/config.yaml"
    arguments = ("x=2,3", "paint.color=blue", "paint.coats=[1,2]", f"hydra.job.chdir={chdir}")
    done = project.run(*arguments, script=script).expect(0)
    folder = done.folder / "1_x3_base"
    assert "logged 3" in (folder / "app.log").read_text()
    assert ((folder if chdir else project.path) / "relative1.txt").exists()

    basic = yaml.safe_load(config.read_text())
    del basic["defaults"][-1], basic["hydra"]["sweeper"]
    config.write_text(yaml.safe_dump(basic))
    project.sweep = project.path / "basic"
    project.run(*arguments, script=script).expect(0)
    ours, theirs = ([], [])
    for index, note in enumerate(project.notes("package/seen")):
        (ours if index < 2 else theirs).append({**note, "pid": None})
    assert ours == theirs
    assert ours[1]["typed"] and ours[1]["config"]["twice"] == 6


@pytest.mark.parametrize("hydra", ["pinned", "next"])
def test_callbacks_fire_once_an_attempt_and_once_a_sweep_however_trials_end(new_project, hydra):
    project = new_project(hydra)
    project.write("calls.py", CALLBACK)
    project.app(
        """
def task(cfg):
    if cfg.x == 2: raise ValueError("bad")
    if cfg.x == 3: sys.exit(3)
    for _ in range(3): hetero.report({"loss": cfg.x})
""",
        {"x": 0, "hydra": {"callbacks": {"log": {"_target_": "calls.Log"}}}},
        metric="loss",
        scheduler="asha",
        retries=1,
    )
    project.run("x=0,1,2,3").expect(1)
    ends = [(0, "COMPLETED"), (1, "COMPLETED"), *[(2, "FAILED")] * 2, *[(3, "FAILED")] * 2]
    jobs = [line for x, end in ends for line in (f"job start {x} shared", f"job end {x} {end}")]
    calls = (project.path / "calls.txt").read_text().splitlines()
    assert calls == ["sweep start", *jobs, "sweep end"]


@pytest.mark.slow
def test_data_loaders_with_workers_run_and_tune_report_is_never_dropped(project):
    project.app(
        """
import torch

def task(cfg):
    from ray import tune
    data = torch.utils.data.TensorDataset(torch.arange(4.0))
    loader = torch.utils.data.DataLoader(data, num_workers=1, multiprocessing_context=cfg.x)
    total = sum(batch[0].item() for batch in loader)
    tune.report({"total": total})
    if cfg.x == "spawn":
        tune.report({"total": total}, checkpoint=tune.Checkpoint.from_directory("."))
""",
        slots=2,
        preload=["torch"],
        metric="total",
        direction="minimize",
    )
    done = project.run("x=fork,spawn").expect(1)
    assert done.column("total") == ["6.0", "6.0"]
    assert done.column("status") == ["completed", "failed"]
    assert "hetero.report" in done.rows[1]["error"]
