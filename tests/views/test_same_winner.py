"""Tables, figures, frames and the page name the summary's winner, and no other."""

import csv
import io
import math

import pytest

import hetero
from hetero.errors import UsageError
from hetero.views.report import write_report
from hetero.views.table import FORMATS, Style, make_table
from tests.views.journals import Journal
from tests.views.pages import inside
from tests.views.test_plot import drawn, plotted, train
from tests.views.test_table import repeat


def bold_table(*folders, rows=("model",), metric=None, select="auto", words=()):
    """The last column of the table, and its caption."""
    text = make_table(folders, rows, (), metric, "markdown", select, Style(bold=words))
    body, caption = text.split("\n\n")
    return [line.split("|")[-2].strip() for line in body.splitlines()[2:]], caption


def tuned(folder, last="pruned", **launch):
    """Tuned, big reaches 0.1 and small 0.3. On average, small is better."""
    journal = Journal(folder).launch(["model", "lr"], **launch)
    for model, losses in {"big": (0.9, 0.1, 0.8), "small": (0.36, 0.3, 0.4)}.items():
        train(journal, {"model": model, "lr": 1}, losses[0])
        train(journal, {"model": model, "lr": 2}, losses[1])
        if last:
            train(journal, {"model": model, "lr": 3}, losses[2], status=last)
        else:
            journal.start(journal.create({"model": model, "lr": 3}))
    return journal.finish("done" if last else "interrupted")


@pytest.mark.parametrize(
    "how",
    [
        {"scheduler": "asha"},
        {"scheduler": "hyperband", "last": None},
        {"sampler": "tpe", "last": "completed"},
    ],
    ids=["pruned", "paused", "adaptive"],
)
def test_where_results_chose_the_runs_a_cell_line_or_mark_is_the_best_point(tmp_path, how):
    folder = tuned(tmp_path, **how)
    assert bold_table(folder)[0] == ["**0.1000**", "0.3000"]
    assert tuple(plotted(folder, x="model")[0][""].mean) == (0.1, 0.3)
    lines = plotted(folder, color=["model"])[0]
    assert (lines["big"].mean[-1], lines["small"].mean[-1]) == (0.1, 0.3)


def test_a_scheduler_that_pruned_nothing_leaves_a_grid_its_means(tmp_path):
    cells, caption = bold_table(tuned(tmp_path, "completed", scheduler="asha"))
    assert cells == ["0.600 ± 0.436", "**0.353 ± 0.050**"]
    assert "The best single point is in another cell" in caption


def test_a_sweep_beside_a_pruned_one_shows_its_best_point_too(tmp_path):
    folders = tuned(tmp_path / "a", scheduler="asha"), tuned(tmp_path / "b", "completed")
    assert bold_table(*folders, rows=["sweep"])[0] == ["**0.1000**"] * 2


def test_a_mean_of_survivors_has_to_be_asked_for_and_is_never_ranked(tmp_path):
    folder = tuned(tmp_path, scheduler="asha")
    text = make_table(folder, ["model"], select="mean")
    assert "0.500 ± 0.566 (2/3)" in text and "pruning has left flatters" in text
    with pytest.raises(UsageError, match="Leave out --select mean, or --bold"):
        bold_table(folder, select="mean")


def test_bold_cannot_reverse_the_direction_that_chose_the_cells(tmp_path):
    with pytest.raises(UsageError, match="highest loss, but each cell is its point with the low"):
        bold_table(tuned(tmp_path, scheduler="asha"), words=["max"])


@pytest.mark.parametrize("lucky", [0.1, 0.5])
def test_a_cell_that_lacks_a_seed_is_not_bold_even_if_it_is_better_or_ties(tmp_path, lucky):
    journal = Journal(tmp_path).launch(["model"], repeats=2)
    repeat(journal, {"model": "lucky"}, lucky, math.nan)
    repeat(journal, {"model": "steady"}, 0.4, 0.6)
    cells, caption = bold_table(journal.finish())
    assert cells == [f"{lucky:.2f} (1/2)", "**0.50 ± 0.14**"]
    assert ("A cell that lacks runs" in caption) == (lucky < 0.5)


def with_a_point_ruled_out(folder):
    """Trial 0 is best in the search, and diverges on fresh seeds. Trial 1 wins."""
    journal = Journal(folder).launch(["model"], repeats=2, repeat_top=1)
    for model, loss in (("unstable", 0.1), ("sound", 0.2), ("third", 0.3)):
        journal.run({"model": model}, loss)
    repeat(journal, {"model": "unstable"}, math.nan, math.nan, of=0)
    repeat(journal, {"model": "sound"}, 0.4, 0.6, of=1)
    return journal.finish()


def test_a_searchs_own_run_beats_no_fresh_seeds_in_any_view(tmp_path):
    folder = with_a_point_ruled_out(tmp_path)
    assert bold_table(folder)[0] == ["\N{EN DASH} (0/2)", "**0.50 ± 0.14**", "0.30†"]
    assert hetero.load(folder).best.trial == 1
    rows = inside(write_report(folder))["rows"]
    assert [row["number"] for row in rows] == [5, 6, 1, 2, 3, 4, 0]


def test_among_sweeps_a_run_that_was_not_repeated_loses_to_fresh_seeds(tmp_path):
    journal = Journal(tmp_path / "early").launch(["model"], repeats=2, repeat_top=1)
    journal.run({"model": "sound"}, 0.01)
    folders = journal.finish("interrupted"), with_a_point_ruled_out(tmp_path / "whole")
    assert bold_table(*folders, select="best")[0][0] == "**0.50 ± 0.14**"


def test_the_best_so_far_is_marked_in_every_view_until_the_search_is_finished(tmp_path):
    folder = tuned(tmp_path, None, scheduler="asha")
    sweep = hetero.load(folder)
    assert (sweep.best.trial, sweep.best.finished, sweep.finished) == (1, False, False)
    assert not sweep.scores.winner.any() and sweep.searches.finished.tolist() == [False]
    for format in FORMATS:
        assert "best point so far" in make_table(folder, ["model"], format=format)
    assert "lowest mean so far" in bold_table(folder)[1]
    assert "(unfinished sweep)" in drawn(folder).get_supxlabel()
    assert not inside(write_report(folder))["head"]["finished"]


def test_each_search_is_finished_on_its_own(tmp_path):
    searches = [{"for": {"model": model}, "n_trials": 2} for model in "abc"]
    journal = Journal(tmp_path).launch(["model", "lr"], searches=searches)
    for search, lr in ((0, 1), (0, 2), (1, 1)):
        journal.run({**searches[search]["for"], "lr": lr}, lr, search=search)
    sweep = hetero.load(journal.finish("out_of_time"))
    assert sweep.searches.finished.tolist() == [True, False, False]
    assert sweep.scores.winner.tolist() == [True, False, False]


def with_a_loser_pruned(folder):
    journal = Journal(folder).launch(["x"], scheduler="asha", max_t=9)
    journal.start(journal.create({"x": 0}))
    journal.report(0, {"loss": 0.5})
    journal.run({"x": 1}, 2.0, status="pruned")
    return journal


def test_a_pruned_trial_is_best_only_when_nothing_else_is_left_and_then_says_so(tmp_path):
    journal = with_a_loser_pruned(tmp_path)
    assert hetero.load(journal.finish("out_of_time")).best is None
    head = inside(write_report(tmp_path))["head"]
    assert (head["winners"], head["leaders"]) == ([], [[0, 0.5]])
    journal.launch(["x"], scheduler="asha", max_t=9).end(0, status="failed")
    best = hetero.load(journal.finish()).best
    assert (best.trial, best.finished, best.cut_short) == (1, True, "pruned at step 1 of 9")


def with_a_run_ended_by_max_t(folder):
    journal = Journal(folder).launch(["model"], max_t=1)
    for model, total in (("long", 20), ("short", 1)):
        journal.start(trial := journal.create({"model": model}))
        journal.note("reported", trial=trial, step=1, metrics={"loss": 1 / total}, total=total)
        journal.end(trial, 1 / total)
    return journal.finish()


def test_a_run_that_max_t_ended_counts_but_is_marked_in_every_view(tmp_path):
    folder = with_a_run_ended_by_max_t(tmp_path)
    words = "ended by max_t at step 1 of 20"
    cells, caption = bold_table(folder)
    assert ["‡" in cell for cell in cells] == [True, False]
    assert f"‡ 1 run was cut short: {words}." in caption
    assert r"\ddag{}" in make_table(folder, ["model"], format="latex")
    rows = csv.DictReader(io.StringIO(make_table(folder, ["model"], format="csv")))
    assert [words in row["loss note"] for row in rows] == [True, False]
    assert all(words in plotted(folder, x=x)[1] for x in ("step", "trials", "model"))
    assert hetero.load(folder).best.cut_short == words


def test_captions_follow_the_direction_and_the_step_that_the_task_delivers(tmp_path):
    journal = Journal(tmp_path).launch(
        ["model", "lr"], ["gain"], directions=["maximize"], score=None, sampler="tpe"
    )
    for lr, gains in ((1, (0.9, 0.1)), (2, (0.95, 0.5))):
        journal.start(trial := journal.create({"model": "mlp", "lr": lr}))
        journal.note("delivered", trial=trial, best=lr == 1)
        journal.report(trial, {"gain": gains[0], "norm": lr})
        journal.report(trial, {"gain": gains[1], "norm": 10 * lr, "late": 7})
        journal.end(trial, gains[lr - 1])
    folder = journal.finish()
    cells, caption = bold_table(folder, metric="norm", words=["min"])
    assert cells == ["**1**"] and "best point by highest gain" in caption
    assert "ends on its best weights counts at their step" in caption
    assert "The last reported late is shown" in make_table(folder, ["model"], metrics="late")
    assert drawn(folder, x="trials").get_supylabel() == "highest gain so far"


def of_values(folder, *values):
    journal = Journal(folder).launch(["+k"])
    for loss, value in enumerate(values):
        journal.run({"+k": value}, float(loss), metrics={"loss": loss, "count": [1, 1.0][loss % 2]})
    return journal.finish()


@pytest.mark.parametrize(
    "values, column",
    [
        ([1, 0.3, 1.0], ["1", "0.3", "1.0"]),
        ([1, True, "sqrt"], ["1", "true", "sqrt"]),
        ([1, "1", None], ["1", '"1"', "null"]),
        ([1, 0.3, 2.0], [1.0, 0.3, 2.0]),
    ],
)
def test_frames_spell_a_key_only_if_its_values_would_pass_for_one(tmp_path, values, column):
    sweep = hetero.load(of_values(tmp_path, *values))
    assert sweep.results.k.unique().tolist() == sweep.scores.k.tolist() == column
    assert sweep.results["count"].dtype == float and type(sweep.best.params["k"]) is int


def test_frames_keep_values_apart_between_sweeps_and_between_searches(tmp_path):
    folders = of_values(tmp_path / "a", 1), of_values(tmp_path / "b", 1.0)
    assert hetero.load(*folders).results.k.tolist() == ["1", "1.0"]
    searches = [{"for": {"k": value}, "n_trials": 1} for value in (1, 1.0)]
    Journal(tmp_path / "c").launch(["k"], searches=searches)
    assert hetero.load(tmp_path / "c").searches.k.tolist() == ["1", "1.0"]


def test_one_and_one_point_zero_have_their_own_marks_and_rows_of_the_papers_table(tmp_path):
    folder = of_values(tmp_path / "three", 1, 0.3, 1.0)
    assert tuple(plotted(folder, x="k")[0][""].mean) == (1, 0, 2)
    paper = inside(write_report(of_values(tmp_path / "two", 1, 1.0)), "paper")
    assert [labels for labels, _ in paper["rows"]] == [["1"], ["1.0"]]
