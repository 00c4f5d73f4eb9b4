"""A trial's objective, closing metrics and kept checkpoint come from one unbroken run's weights."""

import pytest

import hetero

# Its weights are its step. Trial x is best at step x, and then overfits by x a step.
OVERFITS = """
def loss(x, step): return 1 / x + x * abs(step - x)

def task(cfg):
    context = hetero.get_context()
    for step in range(context.step + 1, 6):
        save = (lambda folder: (folder / "w").write_text(str(step))) if cfg.saves or step == 5 else None
        hetero.report({"loss": loss(cfg.x, step), "weights": step}, save=save, total=5)
    tested = int((context.best_checkpoint / "w").read_text()) if cfg.tests_best else 5
    hetero.report({"tested": tested}, final=True)
"""


def overfitting(project, **sweeper):
    config = {"x": 0, "tests_best": False, "saves": True}
    return project.app(OVERFITS, config, metric="loss", **sweeper)


@pytest.mark.parametrize(
    ("tests_best", "winner", "step", "loss"), [(True, 2, 3, 1 / 3), (False, 0, 5, 5)]
)
def test_with_score_unset_a_trial_is_scored_by_the_weights_that_it_tests(
    project, tests_best, winner, step, loss
):
    done = overfitting(project).run("x=1,2,3", f"tests_best={tests_best}").expect(0)
    sweep = hetero.load(done.folder)
    row = sweep.scores.iloc[winner]
    assert (sweep.best.trial, row["loss"]) == (winner, pytest.approx(loss))
    assert row["weights"] == row["tested"] == step
    assert done.column("weights") == done.column("tested")
    assert done.column("loss") == done.column("value")
    assert [(path / "w").read_text() for path in sweep.best.checkpoints] == [str(step)]


# It keeps its best weights, which are a step, in a file. Its best step is x.
OWN_FILE = """
def task(cfg):
    context = hetero.get_context()
    file = context.folder / "best.pt"
    best = int((context.checkpoint / "best").read_text()) if context.checkpoint else 99
    for step in range(context.step + 1, 6):
        loss = abs(step - cfg.x)
        is_best = loss < best
        best = min(best, loss)
        if is_best and cfg.writes == "before": file.write_bytes(bytes([step]))
        if cfg.writes == "always": file.write_bytes(bytes([step]))
        hetero.report({"loss": loss}, save=lambda to: (to / "best").write_text(str(best)))
        if step == cfg.fails_at and not context.attempt: raise OSError("once")
        if is_best and cfg.writes == "after": file.write_bytes(bytes([step]))
    return {"tested": file.read_bytes()[0] if cfg.writes else 5}
"""


def own_file(project, *overrides, **sweeper):
    config = {"x": 2, "writes": None, "fails_at": None}
    return project.app(OWN_FILE, config, metric="loss", **sweeper).run(*overrides)


def test_a_loop_that_tests_a_file_of_its_own_is_scored_by_the_weights_in_that(project):
    done = own_file(project, "writes=before,after,always", "x=1,4").expect(0)
    scores = hetero.load(done.folder).scores
    assert list(scores["step"]) == list(scores["tested"]) == [1, 4, 1, 4, 5, 5]
    assert not done.events("warned")


def test_a_file_of_its_own_is_followed_across_a_restart_that_may_have_spoilt_it(project):
    keys = {"retries": 1, "checkpoint_every": 0}
    done = own_file(project, "writes=before,after", "fails_at=2", **keys).expect(0)
    scores = hetero.load(done.folder).scores
    assert list(scores["step"]) == list(scores["tested"]) == [2, 2]
    starts = [[event["step"] for event in done.events("started", trial=n)] for n in (0, 1)]
    assert starts == [[0, 2], [0, 2, 0]]


def test_closing_metrics_of_weights_that_nothing_shows_get_a_warning(project):
    assert "taken to be of the last step" in own_file(project, "x=2").expect(0).stdout


def test_the_best_step_of_the_whole_search_keeps_its_checkpoint(project):
    done = overfitting(project, keep_checkpoints=1).run("x=3,1,2").expect(0)
    kept = sorted(path.name for path in done.folder.glob("*/checkpoints/*"))
    assert [name[:6] for name in kept] == ["trial0"] * 2 + ["trial1"] * 2
    assert "trial0-step000003" in kept


def test_a_best_step_without_a_checkpoint_stops_the_sweep(project):
    done = overfitting(project).run("x=1,2", "tests_best=true", "saves=false")
    assert "Pass save= with every report" in done.refusal()
    assert not done.events("ended") and done.events("finished")[0]["outcome"] == "refused"


def test_a_running_best_that_a_restart_has_lost_is_made_again(project):
    project.app(
        """
def task(cfg):
    context, best = hetero.get_context(), 99
    if context.checkpoint and cfg.x == "keeps":
        best = int((context.checkpoint / "best").read_text())
    for step in range(context.step, 5):
        if step == 3 and not context.attempt: raise OSError("once")
        loss = [5, 1, 4, 2, 3][step]
        best = min(best, loss)
        hetero.report({"loss": loss}, save=lambda folder: (folder / "best").write_text(str(best)))
    return best
""",
        retries=1,
        checkpoint_every=0,
    )
    done = project.run("x=keeps,loses").expect(0)
    assert done.column("value") == ["1.0", "1.0"]
    starts = [[event["step"] for event in done.events("started", trial=n)] for n in (0, 1)]
    assert starts == [[0, 3], [0, 3, 0]]


CATCHES = """
def task(cfg):
    for step, loss in enumerate([2, 1, 3], 1):
        try: hetero.report({"loss": loss}, save=lambda folder: 1 / (step - cfg.x), total=3)
        except ZeroDivisionError: pass
"""


@pytest.mark.parametrize(("score", "scored_at"), [("last", 3), ("best", 2)])
def test_a_task_that_catches_an_error_of_its_save_fails_if_its_model_is_lost(
    project, score, scored_at
):
    done = project.app(CATCHES, metric="loss", score=score).run("x=1,2,3").expect(1)
    errors = dict(enumerate(done.column("error"), 1))
    assert f"The checkpoint of step {scored_at} is lost" in errors.pop(scored_at)
    assert not any(errors.values())
    assert "Earlier warnings:\n  A task caught this error of its save=: ZeroDiv" in done.stdout


def test_a_clone_tests_the_best_step_from_before_its_cloning(project):
    project.app(
        """
def task(cfg):
    context = hetero.get_context()
    for step in range(context.step + 1, 7):
        # Trial 0 offers step 2, and has a new best by the time that trial 1 is cloned from that.
        if (context.trial, step) == (0, 2): wait_until(lambda: notes("judged"))
        if (context.trial, step) == (0, 4): note("on"); wait_until(lambda: notes("cloned"))
        if (context.trial, step) == (1, 3): note("judged"); wait_until(lambda: notes("on"))
        if context.checkpoint: note("cloned")
        loss = {1: 1, 3: 0.5}.get(step, 2) if context.trial == 0 else 9
        hetero.report({"loss": loss}, save=lambda folder: (folder / "w").write_text(str(loss)))
    hetero.report({"tested": float((context.best_checkpoint / "w").read_text())}, final=True)
""",
        slots=2,
        metric="loss",
        n_trials=2,
        scheduler={"name": "pbt", "max_t": 6, "perturbation_interval": 2, "quantile_fraction": 0.5},
    )
    done = project.run("x=interval(0,1)").expect(0)
    assert done.events("cloned")[0]["step"] == 2
    assert done.column("value") == done.column("tested")


def test_a_restart_keeps_the_time_that_the_config_has_read(project):
    project.app(
        """
def task(cfg):
    context = hetero.get_context()
    note("ran", checkpoint=context.checkpoint, read=[cfg.out, cfg.seeds[0]])
    if not context.checkpoint:
        hetero.report({}, save=lambda folder: None)
        raise OSError("once")
""",
        {"x": 0, "out": "runs/${now:%S.%f}", "seeds": ['${now:"%f %j"}']},
        retries=1,
        checkpoint_every=0,
    )
    project.run("x=1,2").expect(0)
    first, restart, second, its_restart = (note["read"] for note in project.by_trial("ran"))
    assert first == restart != second == its_restart
