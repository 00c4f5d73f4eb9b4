import pytest

from tests.harness import alive

LEAKY = """
import atexit, logging, random, subprocess, threading
import numpy, threadpoolctl, torch
counter = []

def task(cfg):
    counter.append(1)
    daemon = "import os, time; os.setsid(); os.fork() and os._exit(0); print(os.getpid()); " \\
             "os.close(1); time.sleep(300)"
    child = subprocess.Popen([sys.executable, "-uc", daemon], stdout=subprocess.PIPE)
    note("seen", leak=os.environ.get("LEAK"), shell=os.environ.get("FROM_SHELL"),
         counter=len(counter), handlers=len(logging.getLogger().handlers),
         draws=[random.random(), numpy.random.rand(), torch.rand(1).item()],
         survivors=[n["child"] for n in notes("seen") if os.path.exists(f"/proc/{n['child']}")],
         child=int(child.stdout.readline()), seed=cfg.seed, cpus=cfg.cpus,
         threads=[torch.get_num_threads(), *(p["num_threads"] for p in threadpoolctl.threadpool_info())],
         main_thread=threading.current_thread() is threading.main_thread(),
         warm="torch._dynamo" in sys.modules, ray="ray" in sys.modules)
    os.environ["LEAK"] = "yes"
    logging.getLogger().addHandler(logging.NullHandler())
    atexit.register(note, "exited")
    threading.Timer(0.1, note, ["joined"]).start()
    global left_open
    left_open = open(hetero.get_context().folder / "open.txt", "w")
    left_open.write("flushed")
    print("hello from", cfg.x)
    return cfg.x
"""


@pytest.fixture(scope="module")
def leaky(new_project):
    config = {"x": 0, "seed": "${hetero:seed}", "cpus": "${hetero:cpus}"}
    project = new_project().app(LEAKY, config, preload="auto", seed=7, resources={"cpu": 2})
    project.cold().env["FROM_SHELL"] = "exported"
    return project, project.run("x=3,0,2").expect(0), project.by_trial("seen")


def test_no_variable_global_or_log_handler_passes_to_the_next_trial(leaky):
    seen = leaky[2]
    assert len({note["pid"] for note in seen}) == 3
    assert [(n["leak"], n["counter"], n["handlers"]) for n in seen] == [(None, 1, 2)] * 3
    assert {note["shell"] for note in seen} == {"exported"}


def test_a_detached_child_is_gone_before_the_next_trial_starts(leaky):
    assert [note["survivors"] for note in leaky[2]] == [[]] * 3
    assert not any(alive(note["child"]) for note in leaky[2])


def test_trials_are_forked_warm_on_their_main_thread_without_ray(leaky):
    assert {(n["warm"], n["main_thread"], n["ray"]) for n in leaky[2]} == {(True, True, False)}


def test_thread_counts_follow_the_workers_cores(leaky):
    assert {count for note in leaky[2] for count in [*note["threads"], note["cpus"]]} == {2}


TRANSFORMERS = """
{top}
import transformers

def task(cfg):
    from huggingface_hub import constants
    note("seen", was_there="transformers.trainer" in sys.modules, home=constants.HF_HOME)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("top", "is_preloaded"),
    [
        ("os.environ['TOKENIZERS_PARALLELISM'] = 'false'", True),
        ("os.environ.update(json.loads((HERE / 'variables.json').read_text()))", False),
    ],
)
def test_auto_preloads_transformers_unless_the_top_sets_what_that_reads(project, top, is_preloaded):
    project.write("variables.json", '{"HF_HOME": "/models"}')
    project.app(TRANSFORMERS.format(top=top), preload="auto").cold().run("x=0").expect(0)
    [seen] = project.notes("seen")
    assert (seen["was_there"], seen["home"] == "/models") == (is_preloaded, not is_preloaded)


# Each makes a CPU build of torch act as a CUDA build does, and then looks at the cards.
COUNTS_CARDS = """
import torch
torch.cuda._is_compiled, torch.cuda._raw_device_count_nvml = lambda: True, lambda: 2
torch.cuda.device_count()
"""
STARTS_THE_DRIVER = """
import ctypes, types
load, driver = ctypes.CDLL, types.SimpleNamespace(cuDeviceGetCount=lambda count: {status})
ctypes.CDLL = lambda name, *rest: driver if name == "libcuda.so.1" else load(name, *rest)
"""
SPOILS_FORKS = """
import os, torch
torch.cuda._is_in_bad_fork = lambda pid=os.getpid(): os.getpid() != pid
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "is_preloaded"),
    [
        (STARTS_THE_DRIVER.format(status=0), False),
        (SPOILS_FORKS + STARTS_THE_DRIVER.format(status=100), False),
        (STARTS_THE_DRIVER.format(status=3), True),
    ],
    ids=["started", "found no card", "only loaded"],
)
def test_a_module_that_has_started_the_driver_is_left_to_the_trials(project, source, is_preloaded):
    project.write("site-packages/devices.py", source)
    project.app(
        'def task(cfg): note("seen", was_there="devices" in sys.modules)', preload="devices"
    )
    done = project.on_path(project.path / "site-packages").cold().run("x=0").expect(0)
    assert project.notes("seen")[0]["was_there"] == is_preloaded
    assert ("'devices' looks at the cards" in done.stdout) != is_preloaded


@pytest.mark.slow
@pytest.mark.parametrize("source", [COUNTS_CARDS, "raise OSError"], ids=["counts", "fails"])
def test_what_auto_cannot_preload_safely_is_left_to_the_trials(project, source):
    project.write("site-packages/transformers/__init__.py", "")
    project.write("site-packages/transformers/trainer.py", source)
    body = """
    import transformers
    def task(cfg): note("seen", was_there=[n in sys.modules for n in ("torch", "transformers.trainer")])
    """
    project.app(body, preload="auto").on_path(project.path / "site-packages").cold()
    project.run("x=0").expect(0)
    assert project.notes("seen")[0]["was_there"] == [True, False]


@pytest.mark.slow
def test_random_generators_differ_by_trial_and_repeat_without_preloading(leaky):
    project, _, seen = leaky
    assert len({draw for note in seen for draw in note["draws"]}) == 9
    assert {note["seed"] for note in seen} == {7}
    project.sweep = project.path / "again"
    project.run("x=3", "hydra.sweeper.preload=[]").expect(0)
    assert project.notes("seen")[-1]["draws"] == seen[0]["draws"]


def test_a_trial_joins_its_threads_runs_its_exit_handlers_and_flushes_its_files(leaky):
    project, done, _ = leaky
    assert len(project.notes("exited")) >= 3 and len(project.notes("joined")) >= 3
    assert (done.folder / "1/open.txt").read_text() == "flushed"


def test_the_return_value_is_the_objective_and_the_record_is_whole(leaky):
    done = leaky[1]
    assert done.column("value") == ["3.0", "0.0", "2.0"]
    assert done.best == {
        "name": "hetero",
        "best_params": {"x": 0},
        "best_value": 0,
        "best_trial": 1,
        "finished": True,
    }
    assert (done.folder / "1/stdout.log").read_text() == "hello from 0\n"
    for name in ("multirun.yaml", "manifest.json", "2/.hydra/config.yaml", "2/app.log"):
        assert (done.folder / name).is_file()


def test_the_terminal_gets_a_line_a_trial_and_a_summary(leaky):
    done = leaky[1]
    lines = [line for line in done.stdout.splitlines() if line and "Measured:" not in line]
    assert [line.split()[0] for line in lines] == [
        *("hetero:", "cpu", "trial", "trial", "trial"),
        *("3", "Best:", "python", "Results:", "Report:"),
    ]
    assert lines[-3].strip() == "python app.py hydra.sweeper.seed=7 x=0"
    assert done.stderr == ""


def test_trials_get_the_code_and_configs_of_the_launch_whatever_is_edited_meanwhile(project):
    project.write("library/helper.py", "WORD = 'launch'")
    project.write("gone.py", "WORD = 'launch'")
    project.write("data.txt", "launch")
    for name in "ab":
        project.write(f"conf/model/{name}.yaml", "word: launch")
    project.app(
        """
import multiprocessing

def words():
    import gone
    from library import helper
    return [helper.WORD, gone.WORD, "launch"]

def task(cfg):
    if hetero.get_context().trial == 0:
        (HERE / "library/helper.py").write_text("WORD = 'edited'")
        (HERE / "gone.py").unlink()
        (HERE / "conf/model/b.yaml").write_text("word: edited")
        (HERE / "conf/config.yaml").write_text("[broken")
        (HERE / "app.py").write_text("raise SystemExit('edited')")
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        spawned = pool.apply(words)
    note("seen", words=[*words(), *spawned, cfg.model.word, (HERE / "data.txt").read_text()])
""",
        {"x": 0, "defaults": [{"model": "a"}]},
    )
    project.run("model=a,b", "x=1,2").expect(0)
    assert [note["words"] for note in project.notes("seen")] == [["launch"] * 8] * 4
