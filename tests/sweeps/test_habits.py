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
    handed_over = re.findall(r"The script's top gives (.*) another value", done.stdout)
    expected = {
        "the clock and chance at the top": "ARGS.began, CLASSES, DATA, RUN, SEED, STAMP, names.RUN, own",
        "an earlier stage leaves its result in variables": "STATS, WORDS, shared.Limits.most, shared.STATS",
        "chance in defaults, slots, partials and configs": "EXTRA, OTHER, SPLIT.seed, fold",
        "it changes its folder, its environment and its arguments": "FLAGS",
    }
    assert handed_over == [expected[habit]] * 1 if habit in expected else not handed_over


@pytest.mark.slow
@pytest.mark.parametrize("habit", ["a sweep for each data set", "the clock and chance at the top"])
def test_the_launcher_finds_the_same_call_and_state(project, habit):
    script = write(project, HABITS[habit])
    done, ours = run(project, script, "launcher")
    assert done.expect(0) and ours == run(project, script)[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("top", "cause"),
    [
        ("import numpy\nDATA = numpy.random.rand(10**6)", "DATA has another value here"),
        ("DATA = [0]\nif 'RANK' in os.environ: sys.exit('no')", "sys.exit('no') before the call"),
    ],
)
def test_a_trial_that_cannot_get_to_the_drivers_state_fails_with_the_cause(project, top, cause):
    script = write(project, f"{top}\nmain(lambda cfg: seen(DATA[0]))()")
    done, notes = run(project, script, "sweeper")
    assert done.expect(1).column("status") == ["failed"] * 2 and not notes
    assert cause in done.rows[0]["error"]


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
