"""A paper's protocol through the real commands, on a task whose table can be worked out by hand.

The validation loss is lowest at step 2, and at the x that each model likes: 2, 3 and 1 for a, b and
c. The test error is 10 x + hardness + seed, so x=1 is always the best on test. With the fresh seeds
1, 2 and 3, a winner has 10 x + hardness + 2, with a deviation of 1.
"""

import csv
import io
import json
import shutil

import pytest

import hetero

TASK = """
LIKES, HARDNESS, BUG = {"a": 2, "b": 3, "c": 1}, {"easy": 0, "hard": 50}, 0

def task(cfg):
    context = hetero.get_context()
    note("ran", model=cfg.model, step=context.step, anew=context.scores_anew)
    likes = LIKES[cfg.model] - BUG * (cfg.model == "b")
    done = int((context.checkpoint / "step").read_text()) if context.checkpoint else 0
    for step in range(done + 1, cfg.epochs + 1):
        loss = HARDNESS[cfg.data] + (cfg.x - likes) ** 2 + context.seed / 8 + abs(step - 2)
        save = lambda folder: (folder / "step").write_text(str(step))
        hetero.report({"loss": loss, "accuracy": 1 / step}, save=save, total=cfg.epochs)
    tested = int((context.best_checkpoint / "step").read_text())
    error = 10 * cfg.x + HARDNESS[cfg.data] + context.seed + 1000 * (tested - 2)
    hetero.report({"test_error": error}, final=True)
    return {"loss": -1, "words": "no number"}
"""
CONFIG = {"x": 0, "model": "a", "data": "easy", "epochs": 3}
PROTOCOL = {"metric": "loss", "score": "best", "for_each": ["data", "model"]}
PROTOCOL |= {"repeats": 3, "repeat_top": 1, "keep_checkpoints": 1}
TABLE = ["--rows", "model", "--columns", "data", "--metric", "test_error"]


def cells(project, *options):
    """The means and deviations by model, and the note of the first cell."""
    text = project.hetero("table", project.sweep, *TABLE, "--format=csv", *options).expect(0).stdout
    _, *rows = csv.reader(io.StringIO(text))
    return {row[0]: [float(row[at]) for at in (1, 2, 5, 6)] for row in rows}, rows[0][4]


@pytest.fixture(scope="module")
def first(new_project):
    project = new_project().app(TASK, CONFIG, slots=2, **PROTOCOL)
    return project, project.run("data=hard,easy", "model=a,b", "x=1,2,3").expect(0)


@pytest.fixture
def paper(first, project):
    """A copy of the project with its finished sweep, as after a move to another folder."""
    shutil.copytree(first[0].path, project.path, dirs_exist_ok=True, symlinks=True)
    manifest = project.sweep / "manifest.json"
    manifest.write_text(manifest.read_text().replace(str(first[0].path), str(project.path)))
    (project.path / "ran.jsonl").unlink()
    return project


def test_each_cell_is_the_test_error_of_the_point_that_won_on_validation(first):
    project, done = first
    found, note = cells(project)
    assert found == {"a": [72, 1, 22, 1], "b": [82, 1, 32, 1]}
    assert "Each search had 3 trials (sampler grid)" in note and "fresh seeds 1 to 3" in note
    assert "best point by loss, over x" in note and "versions of the code" not in note
    assert "data=hard model=b: trial" in done.stdout and "test_error=82 ± 1" in done.stdout
    assert "82.0 ± 1.0" in (project.sweep / "report.html").read_text()
    assert "best_params" not in done.best
    assert [(s["for"], s["best_params"]["x"], s["best_value"]) for s in done.best["searches"]] == [
        ({"data": "hard", "model": "a"}, 2, 50.25),
        ({"data": "hard", "model": "b"}, 3, 50.25),
        ({"data": "easy", "model": "a"}, 2, 0.25),
        ({"data": "easy", "model": "b"}, 3, 0.25),
    ]


def test_the_frames_have_the_numbers_of_the_table(first):
    sweep = hetero.load(first[0].sweep)
    winners = sweep.scores.query("winner").groupby(["data", "model"])
    assert winners["test_error"].mean().tolist() == [22, 32, 72, 82]
    assert set(sweep.scores["accuracy"]) == set(sweep.results["accuracy"]) == {1 / 2}
    assert set(sweep.scores["final/loss"]) == {-1} and sweep.best is None
    assert sweep.searches["test_error"].tolist() == [72, 82, 22, 32]
    for checkpoints in sweep.searches["checkpoints"]:
        assert [(path / "step").read_text() for path in checkpoints] == ["2"] * 3


def test_a_reviewers_method_runs_alone(paper):
    refused = paper.hetero("resume", paper.sweep, "model=a,b,c").refusal()
    assert "--extend" in refused
    assert "leaves out" in paper.hetero("resume", paper.sweep, "--extend", "model=a,c").refusal()
    paper.hetero("resume", paper.sweep, "--extend", "model=a,b,c").expect(0)
    assert [note["model"] for note in paper.notes("ran")] == ["c"] * 12
    found, note = cells(paper)
    assert found == {"a": [72, 1, 22, 1], "b": [82, 1, 32, 1], "c": [62, 1, 12, 1]}
    assert "versions of the code" not in note
    assert "nothing to run" in paper.hetero("resume", paper.sweep).expect(0).stdout


@pytest.mark.slow
def test_more_seeds_run_only_for_the_winners(paper):
    paper.hetero("resume", paper.sweep, "--extend", "hydra.sweeper.repeats=5").expect(0)
    assert len(paper.notes("ran")) == 4 * 2
    assert cells(paper)[0]["a"][::2] == [73, 23]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("epochs=4", "epochs"),
        ("hydra.sweeper.repeats=2", "can only be raised"),
        ("hydra.sweeper.for_each=[data]", "would join searches"),
        ("hydra.sweeper.metric=accuracy", "metric"),
    ],
)
def test_an_extension_that_would_make_the_kept_results_wrong_is_refused(paper, override, words):
    journal = (paper.sweep / "journal.jsonl").read_bytes()
    assert words in paper.hetero("resume", paper.sweep, "--extend", override).refusal()
    assert journal == (paper.sweep / "journal.jsonl").read_bytes()
    assert not (paper.sweep / "code-1").exists()


@pytest.mark.slow
def test_an_extension_after_an_edit_of_the_config_is_refused(paper):
    config = paper.path / "conf/config.yaml"
    config.write_text(config.read_text().replace("epochs: 3", "epochs: 4"))
    refused = paper.hetero("resume", paper.sweep, "--extend", "model=a,b,c").refusal()
    assert "ran with epochs=3, but today's configs give it 4" in refused


def test_a_rerun_replaces_the_results_of_one_method_and_the_table_names_the_mixed_code(paper):
    app = paper.path / "app.py"
    app.write_text(app.read_text().replace('"hard": 50}, 0', '"hard": 50}, 2'))
    done = paper.hetero("resume", paper.sweep, "--rerun", "model=b").expect(0)
    assert [(note["model"], note["step"]) for note in paper.notes("ran")] == [("b", 0)] * 12
    found, note = cells(paper)
    assert found == {"a": [72, 1, 22, 1], "b": [62, 1, 12, 1]}
    assert "2 versions of the code, which differ in app.py" in note
    assert "other configs" not in done.stdout and "old results of 12 trials" in done.stdout
    assert {(row["model"], row["code"]) for row in done.rows} == {("a", "0"), ("b", "1")}
    assert len(done.rows) == 24 and len(done.events("ended")) == 36
    assert len(hetero.load(paper.sweep).history) == 24 * 3


def test_a_rerun_after_an_edit_of_the_config_records_the_values_that_differ(paper):
    config = paper.path / "conf/config.yaml"
    config.write_text(config.read_text().replace("epochs: 3", "epochs: 4"))
    rerun = ("--rerun", "data=easy", "model=b", "x=1")
    words = "other configs than today's: epochs was 3 and is 4. "
    assert words in paper.hetero("resume", paper.sweep, *rerun).refusal()
    accept = "hydra.sweeper.accept_changes=epochs"
    done = paper.hetero("resume", paper.sweep, accept, *rerun).expect(0)
    assert words in done.stdout and words in done.events("launched")[-1]["warnings"][0]


def test_a_winner_is_trained_on_from_its_checkpoint(paper):
    assert "Each search has a winner" in paper.hetero("continue", paper.sweep).refusal()
    longer, search = paper.path / "longer", ["data=hard", "model=b"]
    done = paper.hetero("continue", paper.sweep, *search, "epochs=5", "--to", longer).expect(0)
    assert [(note["step"], note["anew"]) for note in paper.notes("ran")] == [(3, False)]
    assert "The result is that of step 2" in done.stdout
    with pytest.warns(UserWarning, match="that of step 2"):
        [row] = hetero.load(longer).scores.to_dict("records")
    assert (row["steps"], row["step"], row["seed"], row["test_error"]) == (5, 2, 1, 81)
    assert json.loads((longer / "manifest.json").read_text())["continues"]["steps"] == [2, 3]
    assert "nothing to run" in paper.hetero("resume", longer).expect(0).stdout


def test_a_trial_that_goes_on_with_another_swept_value_is_scored_by_its_new_steps(paper):
    scores, harder = hetero.load(paper.sweep).scores, paper.path / "harder"
    [trial] = scores.query("winner and data == 'easy' and model == 'b' and seed == 1")["trial"]
    overrides = ["data=hard", "x=3.0", "epochs=5"]
    done = paper.hetero("continue", paper.sweep, str(trial), *overrides, "--to", harder).expect(0)
    assert "with another data, x, so only those after step 3 count" in done.stdout
    assert [(note["step"], note["anew"]) for note in paper.notes("ran")] == [(3, True)]
    [row] = hetero.load(harder).scores.to_dict("records")
    assert (row["step"], row["value"], row["test_error"]) == (4, 52.125, 2081)


@pytest.mark.slow
def test_one_cell_is_reproduced_with_its_closing_metrics(paper):
    done = paper.hetero("reproduce", paper.sweep, "data=easy", "model=b").expect(0)
    assert "bit for bit: 8 values" in done.stdout  # two at each of three steps, and two after
    assert [note["model"] for note in paper.notes("ran")] == ["b"]


@pytest.mark.slow
def test_the_plan_shows_each_search(project):
    project.app(TASK, CONFIG, **PROTOCOL, dry_run=True)
    plan = project.run("data=hard,easy", "model=a,b", "x=1,2,3").expect(0).stdout
    assert "4 searches:" in plan and "data=easy model=b: 6 trials" in plan


@pytest.mark.slow
def test_one_scheduler_over_two_data_sets_is_warned_of(project):
    project.app(TASK, CONFIG, metric="loss", scheduler={"name": "asha", "max_t": 3})
    done = project.run("data=easy,hard", "x=1,2,3").expect(0)
    assert "Pruning left no trial with data=hard" in done.stdout
    assert "hydra.sweeper.for_each=[data]" in done.stdout


CLOSING = """
import optuna

def task(cfg):
    if cfg.x == 3:
        hetero.report({"other": 1})
        raise optuna.TrialPruned
    if cfg.x == 2:
        hetero.report({"loss": 20})
    return {"loss": 10 + cfg.x, "test": {"f1": cfg.x}}
"""


@pytest.mark.parametrize(
    "engine", ["queue", pytest.param("tuner", marks=[pytest.mark.slow, pytest.mark.ray])]
)
def test_a_closing_metric_scores_only_a_trial_whose_steps_lack_it(project, engine):
    done = project.app(CLOSING, metric="loss", engine=engine).run("x=1,2,3").expect(0)
    assert done.column("status") == ["completed", "completed", "pruned"]
    assert done.column("value") == ["11.0", "20.0", ""]
    assert done.column("final/loss") == ["", "12", ""] and done.column("test/f1") == ["1", "2", ""]
