"""Each habit runs under Hydra's basic sweeper and under hetero, and both must see the same."""

import json
import random
import re
import textwrap
import zipapp

import pytest

from tests.harness import Done, read_lines
from tests.sweeps.habits import HABITS, RIG

QUICK = ("two mains with one name",)
SLOW = [pytest.param(name, marks=pytest.mark.slow) for name in HABITS if name not in QUICK]


def write(project, files):
    """Gives the script."""
    files = files if isinstance(files, dict) else {"app.py": files}
    home = "z/" * ("__main__.py" in files)
    project.write("rig.py" if not home else "z/rig.py", RIG)
    for name, text in files.items():
        head = "from rig import *\n" * (name in ("app.py", "__main__.py"))
        project.write(home + name, head + textwrap.dedent(text))
    if home:
        zipapp.create_archive(project.path / home, project.path / "app.pyz")
    return "app.pyz" if home else "app.py"


def run(project, script, plugin=None):
    """The command, and its notes with the values that its driver drew taken out."""
    name = plugin or "basic"
    project.sweep, project.env["NOTES"] = project.path / name, str(project.path / f"{name}-notes")
    keys = ["preload=[]", "n_jobs=1", f"cluster.address='{project.address}'"]
    keys += ["cluster.groups={cpu:{slots:1,labels:{room:attic}}}"]
    ours = [f"hydra/{plugin}=hetero", *(f"hydra.{plugin}.{key}" for key in keys)] * bool(plugin)
    done = project.start("+x=1,2", *ours, script=(script,)).wait()
    notes = read_lines(project.path / f"{name}-notes")
    text = json.dumps([note for note in notes if note[0] != "drew"])
    for index, drawn in enumerate(v for kind, values in notes if kind == "drew" for v in values):
        text = text.replace(json.dumps(drawn), f'"drawn {index}"')
    return done, json.loads(text)


@pytest.mark.parametrize("habit", [*QUICK, *SLOW])
def test_tasks_see_and_the_driver_gets_what_they_do_under_the_basic_sweeper(project, habit):
    script = write(project, HABITS[habit])
    (basic, theirs), (done, ours) = run(project, script), run(project, script, "sweeper")
    basic.expect(0), done.expect(0)
    assert ours == theirs
    folders = [done.folder] if done.folder.exists() else sorted(project.path.glob("sweeper-*0"))
    values = [float(value) for f in folders for value in Done(0, "", "", f).column("value")]
    assert values == [seen[0] for kind, seen in theirs if kind == "seen"] != []
    warnings = done.stdout.partition("Earlier warnings:")[0]
    handed_over = re.findall(r"The script's top gives (.*) another value", warnings)
    expected = {
        "the clock and chance at the top": "ARGS.began, CLASSES, RUN, SEED, STAMP, names.RUN, own",
        "an earlier stage leaves its result in variables": "STATS, WORDS, shared.Limits.most",
        "chance in defaults, slots, partials and configs": "EXTRA, OTHER, SPLIT.seed, fold",
        "it changes its folder, its environment and its arguments": "FLAGS",
        "the names of variables mean nothing": "DEVICE_SPLIT, RUN, SETTINGS.id",
    }
    assert handed_over == ([expected[habit]] if habit in expected else [])


@pytest.mark.slow
@pytest.mark.parametrize("habit", ["a sweep for each data set", "the clock and chance at the top"])
def test_the_launcher_finds_the_same_call_and_state(project, habit):
    script = write(project, HABITS[habit])
    done, ours = run(project, script, "launcher")
    assert done.expect(0) and ours == run(project, script)[1]


@pytest.mark.slow
def test_a_trial_that_cannot_get_to_the_call_fails_with_the_cause(project):
    top = "DATA = [0]\nif 'RANK' in os.environ: sys.exit('no')"
    script = write(project, f"{top}\nmain(lambda cfg: seen(DATA[0]))()")
    done, notes = run(project, script, "sweeper")
    assert done.expect(1).column("status") == ["failed"] * 2 and not notes
    assert "sys.exit('no') before the call" in done.rows[0]["error"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("numpy.random.default_rng().random(10**6)", "up to 4 MiB"),
        ("collections.UserList(random.Random().sample(range(99), 30))", "only plain data"),
        ("[random.random() + os.getpid()]", "both from chance"),
    ],
)
def test_a_value_that_is_neither_equal_nor_of_the_place_stops_the_sweep(project, value, cause):
    top = f"import collections, random, numpy\nDATA = {value}"
    script = write(project, f"{top}\nmain(lambda cfg: seen(DATA[0]))()")
    done, notes = run(project, script, "sweeper")
    assert "DATA has another value" in done.expect(2).stderr and cause in done.stderr
    assert not notes


@pytest.mark.slow
@pytest.mark.parametrize(
    "rows", ["random.sample(range(99), 99)", "list(map(int, set(map(str, range(99)))))"]
)
def test_both_halves_of_a_split_are_the_trials_own_if_one_cannot_be_handed_over(project, rows):
    body = f"""
import collections, random
ROWS = {rows}
HELD, REST = ROWS[:9], collections.UserList(ROWS[9:])

def task(cfg):
    note("saw", held=HELD, rest=list(REST))
"""
    assert "the driver has drawn another" in project.app(body).run("x=0,1").expect(0).stdout
    one, two = project.notes("saw")
    assert one["held"] == two["held"] and sorted(one["held"] + one["rest"]) == list(range(99))


@pytest.mark.slow
def test_every_later_launch_has_the_first_ones_chance_and_clock(project):
    body = """
import random, uuid, numpy
STAMP, RUN, ORDER = time.time(), uuid.uuid4().hex, list({f"w{n}" for n in range(20)})
SPLIT = list(range(30))
random.shuffle(SPLIT)
LARGE, STREAM = numpy.random.rand(10**6), numpy.random.default_rng()
os.environ["GROUP"] = f"g{time.time_ns()}"
SHELL = os.environ.get("SLURM_JOB_ID")

def task(cfg):
    same = [STAMP, RUN, ORDER, SPLIT, LARGE.sum(), os.environ["GROUP"]]
    note("saw", same=same, job=SHELL, own=[random.random(), numpy.random.rand()], fresh=STREAM.random())
    hetero.report({"loss": cfg.x}, save=lambda folder: (folder / "state").touch())
"""
    project.app(body, metric="loss", sampler="grid").run("x=0,1,2", "hydra.sweeper.n_trials=1")
    project.env["SLURM_JOB_ID"] = "7"
    project.run("x=0,1,2", "hydra.sweeper.n_trials=2").expect(0)
    project.hetero("resume", project.sweep, "hydra.sweeper.n_trials=3").expect(0)
    project.hetero("reproduce", project.sweep).expect(0)
    project.hetero("reproduce", project.sweep, "--here").expect(0)
    project.hetero("continue", project.sweep).expect(0)
    notes = project.notes("saw")
    assert [note["same"] for note in notes] == [notes[0]["same"]] * 6
    assert [note["job"] for note in notes] == [None, *["7"] * 5]
    assert len({draw for note in notes[:3] for draw in note["own"]}) == 6
    assert len({note["fresh"] for note in notes}) == 6
    assert notes[0]["own"] == notes[3]["own"] == notes[4]["own"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "seeding", ["", "random.seed(0); numpy.random.seed(0); torch.manual_seed(0)"]
)
def test_a_model_from_the_top_is_one_and_streams_are_own_unless_the_top_seeds(project, seeding):
    body = f"""
import random, numpy, torch
{seeding}
MODEL = torch.nn.Linear(3, 3)
note("top", weights=MODEL.weight.tolist())

def task(cfg):
    note("drew", draws=[random.random(), numpy.random.rand(), torch.rand(1).item()])
    return MODEL.weight.sum().item()
"""
    done = project.warm().app(body).run("x=0,1").expect(0)
    driver, *trials = (note["weights"] for note in project.notes("top"))
    assert trials == [driver] * 2 and not done.events("warned")
    one, two = (note["draws"] for note in project.notes("drew"))
    assert [a == b for a, b in zip(one, two, strict=True)] == [bool(seeding)] * 3


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["a", "r"])
def test_a_file_that_the_top_writes_anew_stops_the_sweep_only_if_a_task_uses_it(project, mode):
    body = f"""
(HERE / "rows.csv").write_text("x")

def task(cfg):
    if cfg.x:
        open(HERE / "rows.csv", "{mode}").close()
    note("ran", x=cfg.x)
"""
    done = project.app(body).run("x=0,1").expect(2)
    assert "rows.csv with mode 'w'" in done.stderr
    assert [note["x"] for note in project.notes("ran")] == [0]


@pytest.mark.slow
def test_a_file_outside_the_snapshot_stays_as_first_imported_unless_the_task_writes_it(project):
    project.write("my-lib/late.py", "X = 5")
    body = """
def task(cfg):
    sys.path.append(str(HERE / "my-lib"))
    sys.dont_write_bytecode = True
    (HERE / "my-lib/made.py").write_text(f"X = {cfg.x}")
    import late, made
    (HERE / "my-lib/late.py").write_text("X = 50")
    return late.X + made.X
"""
    done = project.app(body).run("x=0,1", "hydra.sweeper.n_jobs=1").expect(0)
    assert done.column("value") == ["5.0", "6.0"]
    assert "made.py, which is not in" in done.stdout and "late.py" not in done.stdout


@pytest.mark.slow
def test_a_top_that_seeds_itself_from_the_context_keeps_each_seeds_own_draw(project):
    body = "import random\nrandom.seed(abs(hetero.get_context().seed))\nDRAW = random.random()\n"
    done = project.app(body + "def task(cfg): return DRAW", repeats=2).run("x=0").expect(0)
    assert done.column("value") == [str(random.Random(seed).random()) for seed in (0, 1)]


@pytest.mark.slow
def test_a_resume_carries_on_the_sweep_that_is_meant_of_several_in_one_script(project):
    script = write(
        project,
        """
        for size in (10, 100):
            os.environ["INTO"] = f"{os.environ['NOTES']}-{size}"
            main(lambda cfg: seen(cfg.x * size))()
        """,
    )
    keys = ["preload=[]", f"cluster.address='{project.address}'", "n_trials=1", "sampler=grid"]
    ours = ["hydra/sweeper=hetero", *(f"hydra.sweeper.{key}" for key in keys)]
    project.env["NOTES"], project.sweep = str(project.path / "n"), project.path / "n-100"
    project.command(project.python, script, "-m", "+x=1,2", *ours, "hydra.sweep.dir=${oc.env:INTO}")
    done = project.hetero("resume", project.sweep, "hydra.sweeper.n_trials=2").expect(0)
    assert done.column("value") == ["100.0", "200.0"]
    assert "bit for bit" in project.hetero("reproduce", project.sweep).expect(0).stdout
