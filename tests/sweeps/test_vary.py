"""`hetero vary` through the real command: the winners on their seeds, with something changed."""

import csv
import io
import json
import shutil
from dataclasses import replace

import pytest

import hetero
from hetero.record.history import read_history
from hetero.views.appendix import make_appendix
from hetero.views.plot import PlotOptions, make_chart
from hetero.views.table import make_table
from tests.harness import HETERO, Running

APP = """
import random

def task(cfg):
    context = hetero.get_context()
    if cfg.model.name == "wide":
        import wide
    noise = random.random() / 100  # of the global generator, which the task doesn't seed
    note("ran", seed=context.seed, lr=cfg.lr, decay=cfg.decay, model=dict(cfg.model))
    assert context.seed != cfg.bad_seed
    for step in range(context.step, cfg.epochs):
        loss = abs(cfg.lr - cfg.model.best_lr) + cfg.decay + context.seed / 10 + noise + 1 / (step + 1)
        hetero.report({"loss": loss}, save=lambda folder: None, total=cfg.epochs)
    hetero.report({"test": 2 * loss}, final=True)
"""
CONFIG = {"defaults": [{"model": "small"}], "lr": 1, "decay": 0.5, "epochs": 3, "bad_seed": -1}
SEARCH = {"metric": "loss", "for_each": ["model"], "repeats": 2, "repeat_top": 1}
MODELS = {
    "small": "{name: small, best_lr: 1, dropout: 0.1}",
    "wide": "{name: wide, best_lr: 2}",
    "huge": "{name: huge, best_lr: 3}",
}


def study(project, *arguments, app=APP, **sweeper):
    project.app(app, CONFIG, slots=2, **{**SEARCH, **sweeper})
    for name, text in MODELS.items():
        project.write(f"conf/model/{name}.yaml", text)
    for name in ("wide", "unrelated"):
        project.write(f"{name}.py", "")
    return project.run(*(arguments or ("model=small,wide", "lr=1,2,3")))


def vary(project, *words, to="varied", origin=None):
    """What the command gave, and the notes of the runs that it made."""
    before = len(project.notes("ran"))
    done = project.hetero("vary", origin or project.sweep, *words, "--to", to)
    return replace(done, folder=project.path / to), project.notes("ran")[before:]


def resume(project, done, *words):
    before = len(project.notes("ran"))
    again = project.hetero("resume", done.folder, *words)
    return replace(again, folder=done.folder), project.notes("ran")[before:]


def values(done, **wanted):
    """By seed."""
    rows = (row for row in done.rows if wanted.items() <= row.items())
    return {int(row["seed"]): float(row["value"]) for row in rows if row["repeat_of"]}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def paper(new_project):
    project = new_project()
    return project, study(project).expect(0)


@pytest.fixture(scope="module")
def ablation(paper):
    project, origin = paper
    before = contents(origin.folder)
    done, ran = vary(project, "--each", "decay=0", "model.dropout=0", "lr=5e-1,4", to="ablation")
    assert contents(origin.folder) == before
    return done.expect(0), ran


def test_each_variant_runs_on_the_winners_seeds_with_one_change(ablation):
    ran = sorted((n["model"]["name"], n["lr"], n["decay"], n["seed"]) for n in ablation[1])
    small = [(0.5, 0.5), (1, 0), (1, 0.5), (4, 0.5)]
    wide = [(0.5, 0.5), (2, 0), (4, 0.5)]
    points = [*(("small", *one) for one in small), *(("wide", *one) for one in wide)]
    assert ran == [(*point, seed) for point in points for seed in (1, 2)]


def test_base_is_the_winners_own_runs_whole(paper, ablation):
    origin, done = paper[1], ablation[0]
    for model in ("small", "wide"):
        assert values(done, variant="base", model=model) == values(origin, model=model)
    kept = ("seed", "steps", "test", "status")
    copies = [[row[key] for key in kept] for row in done.rows if row["variant"] == "base"]
    assert sorted(copies) == sorted(
        [row[key] for key in kept] for row in origin.rows if row["repeat_of"]
    )
    assert len(hetero.load(done.folder).history.query("trial == 0")) == 3


def test_a_variant_differs_from_base_by_its_change_alone(ablation):
    """Also in what the task draws from the global generators."""
    base, varied = (values(ablation[0], variant=name, model="wide") for name in ("base", "decay=0"))
    assert [base[seed] - varied[seed] for seed in (1, 2)] == pytest.approx([0.5, 0.5])


def test_variants_are_named_as_typed_and_skip_a_winner_that_lacks_the_key(ablation):
    done = ablation[0]
    assert set(done.column("variant")) == {"base", "decay=0", "model.dropout=0", "lr=5e-1", "lr=4"}
    assert "model.dropout=0 is left out for model=wide" in done.stdout
    assert not values(done, variant="model.dropout=0", model="wide")


def test_a_swept_change_is_a_line_through_the_winner(ablation):
    chart = make_chart([ablation[0].folder], PlotOptions(x="lr"))
    lines = {place.color: list(series.x) for place, series in chart.series.items()}
    assert lines == {("small",): [0.5, 1, 4], ("wide",): [0.5, 2, 4]}


def test_the_suggested_table_tests_each_variant_against_base(paper, ablation):
    done = ablation[0]
    [command] = [line for line in done.stdout.splitlines() if line.startswith("Table: hetero ")]
    printed = paper[0].hetero(*command.split()[2:], "--format", "csv").expect(0).stdout
    rows = {row["variant"]: row for row in csv.DictReader(io.StringIO(printed))}
    assert float(rows["lr=4"]["model=wide difference"]) == pytest.approx(4)


def test_a_copied_run_is_refused_in_one_cell_with_its_original(paper, ablation):
    table = paper[0].hetero("table", paper[1].folder, ablation[0].folder, "--rows", "model")
    assert "one training would count twice" in table.refusal()


def test_the_appendix_counts_no_time_for_a_copied_run(paper, ablation):
    history = read_history(ablation[0].folder)
    assert len(history.attempts) == len(ablation[1])
    assert "variants" in paper[0].hetero("appendix", ablation[0].folder).expect(0).stdout


@pytest.mark.parametrize("variant", ["base", "lr=4"])
def test_a_copy_and_a_variant_reproduce(paper, ablation, variant):
    done = paper[0].hetero("reproduce", ablation[0].folder, "model=wide", f"variant={variant}")
    assert "reproduced bit for bit: 4 values" in done.expect(0).stdout


def test_overrides_apply_together_without_each_and_only_chooses_the_winner(paper):
    done, ran = vary(paper[0], "decay=0", "lr=7,8", "--only", "model=wide", to="together")
    assert set(done.expect(0).column("variant")) == {"base", "decay=0 lr=7", "decay=0 lr=8"}
    assert {(n["model"]["name"], n["lr"], n["decay"]) for n in ran} == {
        ("wide", 7, 0),
        ("wide", 8, 0),
    }


def test_an_extension_runs_only_the_new_variants_and_seeds(paper):
    project = paper[0]
    done, _ = vary(project, "decay=0", "--only", "model=wide", to="extended")
    assert "holds a different sweep" in resume(project, done, "decay=1")[0].refusal()
    done, ran = resume(project, done, "--extend", "decay=1", "hydra.sweeper.repeats=3")
    assert sorted((n["decay"], n["seed"]) for n in ran) == [
        (0, 3),
        (0.5, 3),
        (1, 1),
        (1, 2),
        (1, 3),
    ]
    assert len(done.expect(0).rows) == 9
    first = f"1. hetero vary {project.sweep} decay=0 --only model=wide --to {done.folder}\n"
    second = f"2. hetero resume {done.folder} decay=1 hydra.sweeper.repeats=3  # with --extend\n"
    assert first in done.stdout and second in done.stdout
    again, ran = resume(project, done)
    assert "nothing to run" in again.expect(0).stdout and not ran


def test_variants_can_be_varied_in_turn(paper, ablation):
    only = ("--only", "variant=lr=4", "--only", "model=wide")
    done, ran = vary(paper[0], "decay=0", *only, origin=ablation[0].folder, to="twice")
    assert {(n["lr"], n["decay"]) for n in ran} == {(4, 0)}
    assert set(done.expect(0).column("origin.variant")) == {"lr=4"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["deccay=0"], "Did you mean 'decay'?"),
        (["--each", "decay=0", "nothing=1"], "Could not override 'nothing'"),
        (["model=gigantic"], "Could not find 'model/gigantic'"),
        (["lr=interval(0,1)"], "too many values"),
        (["7"], "is not an override"),
        (["hydra.sweeper.n_jobs=1"], "needs an override of the app's config"),
        (["decay=0", "hydra.sweeper.seed=4"], "can't be set for variants"),
        (["decay=0", "--only", "model=huge"], "has no such search"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(paper, words, message):
    done, ran = vary(paper[0], *words, to="refused")
    assert message in done.refusal()
    assert not ran and not done.folder.exists()


def test_an_unfinished_sweep_is_refused(paper, tmp_path):
    shutil.copytree(paper[1].folder, tmp_path / "cut")
    journal = tmp_path / "cut/journal.jsonl"
    journal.write_text("".join(journal.read_text().splitlines(keepends=True)[:20]))
    done, _ = vary(paper[0], "decay=0", origin=tmp_path / "cut", to="refused")
    assert "is unfinished" in done.refusal() and "hetero resume" in done.stderr


def test_another_option_of_a_group_runs_without_the_tuned_keys_that_it_lacks(project):
    study(project, "lr=1,2", "model.dropout=0.2,0.3", for_each=[]).expect(0)
    done, ran = vary(project, "model=huge")
    assert [(n["model"], n["lr"]) for n in ran] == [({"name": "huge", "best_lr": 3}, 1)] * 2
    assert "runs without the winner's model.dropout" in done.expect(0).stdout


def test_base_runs_again_only_where_what_it_used_has_changed(project):
    study(project).expect(0)

    def rerun_models(to):
        done, ran = vary(project, "lr=9", to=to)
        table = project.hetero("table", done.expect(0).folder, "--rows", "variant", "model")
        assert "versions of the code" not in table.expect(0).stdout
        return {note["model"]["name"] for note in ran if note["lr"] != 9}, done.stdout

    project.write("unrelated.py", "changed = True")
    project.write("conf/model/huge.yaml", "{name: changed}")
    assert rerun_models("a")[0] == set()
    project.write("wide.py", "changed = True")
    models, said = rerun_models("b")
    assert models == {"wide"} and "since wide.py has changed" in said
    project.write("conf/model/small.yaml", MODELS["small"].replace("0.1", "0.2"))
    models, said = rerun_models("c")
    assert models == {"small", "wide"} and "since model.dropout has changed" in said


def test_an_extension_on_other_code_is_refused_until_the_old_runs_run_again(project):
    study(project).expect(0)
    done, _ = vary(project, "--each", "lr=9")
    project.write("unrelated.py", "changed = True")
    resume(project, done, "--extend", "lr=8")[0].expect(0)
    project.write("wide.py", "changed = True")
    refusal = resume(project, done, "--extend", "lr=7")[0].refusal()
    assert "wide.py has changed" in refusal
    done, ran = resume(project, done, "--extend", "lr=7", *refusal.split()[-2:])
    runs = {(note["model"]["name"], note["lr"]) for note in ran}
    assert runs == {("small", 7), ("wide", 7), ("wide", 8), ("wide", 9), ("wide", 2)}
    assert "versions of the code" not in make_table(done.expect(0).folder, ["variant", "model"])


def test_an_extension_may_have_the_winners_own_value(paper):
    project = paper[0]
    done, _ = vary(project, "lr=1", "--only", "model=wide", to="own value")
    done, _ = resume(project, done, "--extend", "lr=1,2,3")
    assert sorted(done.expect(0).column("lr")) == ["", "", "1", "1", "2", "2", "3", "3"]
    text = make_appendix([paper[1].folder, done.folder], "markdown")
    assert "They are base; lr=1; lr=2; lr=3. The seeds are 1, 2." in text


def test_a_tuned_value_that_replaces_an_options_own_is_named(project):
    study(project, "model.best_lr=1,1.5", for_each=[]).expect(0)
    done, ran = vary(project, "model=huge")
    assert {note["model"]["best_lr"] for note in ran} == {1}
    assert "runs with the winner's model.best_lr, and not with its own 3" in done.expect(0).stdout


def test_base_runs_again_after_an_upgrade_of_a_package_that_it_imports(paper, tmp_path):
    shutil.copytree(paper[1].folder, tmp_path / "old")
    manifest = json.loads((tmp_path / "old/manifest.json").read_text())
    manifest["packages"].update({"hydra-core": "1.0", "pytest": "1.0"})
    (tmp_path / "old/manifest.json").write_text(json.dumps(manifest))
    done, ran = vary(
        paper[0], "lr=9", "--only", "model=wide", origin=tmp_path / "old", to="upgraded"
    )
    assert sorted(note["lr"] for note in ran) == [2, 2, 9, 9]
    assert "hydra-core was 1.0" in done.expect(0).stdout and "pytest was" not in done.stdout


def test_a_longer_variant_is_not_cut_at_the_searchs_max_t(project):
    study(project, "lr=1,2", for_each=[], scheduler={"name": "asha", "max_t": 3}).expect(0)
    done, _ = vary(project, "epochs=5")
    assert done.expect(0).column("steps") == ["3", "3", "5", "5"]


def test_a_task_that_max_t_has_ended_keeps_that_length(project):
    endless = APP.replace(", total=cfg.epochs", "").replace("cfg.epochs", "10**9")
    study(project, "lr=1,2", app=endless, for_each=[], scheduler={"name": "asha", "max_t": 3})
    done, _ = vary(project, "decay=0")
    assert done.expect(0).column("steps") == ["3"] * 4


def test_a_failed_seed_of_the_winner_stays_failed_in_base(project):
    study(project, "lr=1", "bad_seed=2", for_each=[]).expect(1)
    done, _ = vary(project, "bad_seed=-1")
    assert done.expect(0).column("status") == ["completed", "failed", "completed", "completed"]


@pytest.mark.ray
def test_a_variation_that_was_killed_resumes_on_ray_without_its_origin(project):
    waiting = APP.replace(
        "    assert context.seed",
        "    wait_until(lambda: cfg.lr < 9 or notes('go'))\n    assert context.seed",
    )
    origin = study(project, "lr=1,2", app=waiting, for_each=[]).expect(0)
    running = Running([HETERO, "vary", "sweep", "lr=9", "--to", "varied"], project)
    running.until(lambda: any(note["lr"] == 9 for note in project.notes("ran")))
    running.process.kill()
    running.wait()
    expected = values(origin)
    shutil.rmtree(origin.folder)
    project.write("go.jsonl", "{}\n")
    done, ran = resume(project, replace(origin, folder=project.path / "varied"))
    assert values(done.expect(0), variant="base") == expected
    assert len(values(done, variant="lr=9")) == 2 and {note["lr"] for note in ran} == {9}
