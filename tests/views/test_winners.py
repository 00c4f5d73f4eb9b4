"""What the summary, `hetero status`, the YAML and the CSV call the winner."""

import csv
from dataclasses import replace

import pytest
import yaml

from hetero.launch.resume import chosen_trial
from hetero.record.checkpoints import Checkpoints
from hetero.record.ranking import by_search
from hetero.record.recorder import Recorder
from hetero.record.results import write_results
from hetero.record.state import read_state
from hetero.views.terminal.status import show_status
from hetero.views.terminal.summary import summary
from tests.views.journals import Journal


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path / "sweep")


def train(journal, x, *losses, status="completed", total=None, **created):
    """A trial that is scored at its last step. With no status, it stays unfinished."""
    trial = journal.create({"x": x}, **created)
    journal.start(trial)
    for step, loss in enumerate(losses, 1):
        journal.note("reported", trial=trial, step=step, metrics={"loss": loss}, total=total)
    if status:
        journal.end(trial, *losses[-1:], status=status)
    return trial


def save(journal, trial, step):
    checkpoints = Checkpoints(journal.folder / str(trial), trial)
    checkpoints.path(step).mkdir(parents=True)
    return checkpoints.path(step)


def results(journal, outcome="done"):
    """The summary's lines, and the YAML."""
    folder = journal.finish(outcome)
    state = read_state(folder)
    write_results(folder, state)
    best = yaml.safe_load((folder / "optimization_results.yaml").read_text())
    return summary(state, folder), best


def test_a_pruned_trial_doesnt_beat_the_unfinished_one_that_it_lost_to(journal):
    journal.launch(["x"], scheduler="asha")
    train(journal, 0, 1.0, 0.5, status=None, total=200)
    train(journal, 1, 2.0, status="pruned", total=200)
    journal.create({"x": 2})
    lines, best = results(journal, "out_of_time")
    assert lines[:3] == [
        "3 trials: 1 interrupted, 1 pruned, 1 not started.",
        "No winner so far: no trial has completed with a value.",
        "Ahead, but unfinished: trial 0, loss=0.5, interrupted at step 2 of 200: x=0",
    ]
    assert (best["best_trial"], best["finished"], best["leader"]["params"]) == (
        None,
        False,
        {"x": 0},
    )
    [ranking] = by_search(read_state(journal.folder))
    assert [trial.number for trial in ranking.most_promising] == [0, 1]


def test_of_pruned_trials_the_furthest_wins_and_is_marked(journal):
    journal.launch(["x"], scheduler="asha", max_t=9)
    train(journal, 0, 0.2, 0.5, 0.4, status="pruned")
    train(journal, 1, 0.3, status="pruned")
    lines, best = results(journal)
    assert lines[1].startswith("Best: trial 0, loss=0.4, pruned at step 3 of 9, as none completed")
    assert (best["best_trial"], best["best_cut_short"]) == (0, "pruned at step 3 of 9")


@pytest.mark.parametrize(("unfinished", "is_ahead"), [(0.9, True), (0.1, False)])
def test_a_stopped_sweep_has_only_a_best_so_far(journal, unfinished, is_ahead):
    journal.launch(["x"], directions=["maximize"])
    train(journal, 0, 0.5)
    train(journal, 1, unfinished, status=None)
    lines, best = results(journal, "interrupted")
    assert lines[1] == "Best so far: trial 0, loss=0.5 (highest wins)"
    assert lines[3].startswith("Ahead, but unfinished: trial 1") == is_ahead
    assert (best["best_trial"], best["finished"], "leader" in best) == (0, False, is_ahead)


def test_a_search_whose_repeats_are_pending_is_unfinished(journal):
    journal.launch(["x"], n_trials=3, repeats=2, repeat_top=1)
    train(journal, 0, 0.5)
    assert results(journal, "out_of_time")[1]["finished"] is False


def test_each_search_is_finished_on_its_own(journal, capsys):
    journal.launch(["x"], searches=[{"for": {"x": x}, "n_trials": 1 + x} for x in (0, 1)])
    train(journal, 0, 0.5)
    train(journal, 1, 0.25, search=1)
    lines, best = results(journal, "out_of_time")
    assert lines[1] == "The best of each search so far (lowest wins):"
    assert lines[2:5:2] == ["  x=0: trial 0, loss=0.5", "  x=1: trial 1, loss=0.25 so far"]
    assert [one["finished"] for one in (*best["searches"], best)] == [True, False, False]
    show_status(journal.folder.parent)
    assert "1 of 2 searches with a winner" in capsys.readouterr().out


def test_an_unfinished_pareto_front_is_marked(journal):
    journal.launch(["x"], metrics=(), directions=["minimize", "maximize"])
    journal.run({"x": 0}, 1, 2)
    lines, best = results(journal, "interrupted")
    assert lines[1] == "Pareto front so far, 1 trial (lowest value_0, highest value_1):"
    assert best["finished"] is False


@pytest.mark.parametrize(("total", "cut"), [(20, "ended by max_t at step 2 of 20"), (2, None)])
def test_a_run_that_max_t_ends_below_its_total_counts_but_is_marked(journal, total, cut):
    journal.launch(["x"], max_t=2)
    train(journal, 0, 2.0, 1.0, total=total)
    train(journal, 1, 3.0, 2.0, total=2)
    lines, best = results(journal)
    assert (best["best_trial"], best.get("best_cut_short")) == (0, cut)
    assert ("ended by max_t at step 2 of 20" in lines[1]) == bool(cut)
    rows = list(csv.DictReader((journal.folder / "results.csv").read_text().splitlines()))
    assert [row.get("cut_short") or None for row in rows] == [cut, None]


def test_a_folder_that_ended_on_a_ruled_out_point_has_the_next_as_its_best_so_far(journal):
    journal.launch(["x"], n_trials=4, repeats=2, repeat_top=1)
    train(journal, 0, 0.1)
    train(journal, 1, 0.5)
    for seed, status in ((1, "diverged"), (2, "failed")):
        train(journal, 0, status=status, repeat_of=0, seed=seed)
    lines, best = results(journal)
    assert (best["best_trial"], best["finished"]) == (1, False)
    assert "x=0 (trial 0: 1 seed diverged, 1 seed failed)" in lines[3]
    assert lines[-1].startswith("The next point has yet to be repeated. To carry on:")


def test_a_winner_on_one_lucky_seed_is_named(journal):
    journal.launch(["x"], n_trials=3, repeats=2, repeat_top=1)
    train(journal, 0, 0.1)
    train(journal, 0, 0.2, repeat_of=0, seed=1)
    train(journal, 0, status="diverged", repeat_of=0, seed=2)
    assert results(journal)[0][3].startswith("The winner lacks runs (trial 0: 1 seed diverged)")


@pytest.mark.parametrize(
    ("direction", "winner", "other", "is_named"),
    [
        ("minimize", (0.5, 0.65), (0.1, 0.85), True),
        ("minimize", (0.7, 0.65), (0.6, 0.85), False),
        ("maximize", (0.8, 0.9), (0.95, 0.7), True),
        ("maximize", (0.8, 0.9), (0.91, 0.7), False),
    ],
)
def test_a_step_that_is_far_better_than_the_winner_is_named(
    journal, direction, winner, other, is_named
):
    journal.launch(["x"], directions=[direction])
    train(journal, 0, *winner)
    checkpoint = save(journal, train(journal, 1, *other), 1)
    expected = [
        f"Trial 1 had loss={other[0]} at step 1, which is far better, but it is scored at its "
        "last step.",
        f"  That step's checkpoint: {checkpoint}",
        "  To rank the trials by their best steps: "
        f"hetero resume {journal.folder} hydra.sweeper.score=best",
    ]
    assert results(journal)[0][3:-1] == (expected if is_named else [])


def test_no_resume_is_advised_where_a_scheduler_has_acted(journal):
    journal.launch(["x"], scheduler="asha")
    train(journal, 0, 0.1, 0.9)
    assert "give a new sweep hydra.sweeper.score=best" in results(journal)[0][4]


@pytest.mark.parametrize("is_kept", [True, False])
def test_a_winner_of_a_later_launch_is_said_to_lack_its_checkpoint(journal, is_kept):
    journal.launch(["x"])
    save(journal, train(journal, 0, 0.1), 1)
    train(journal, 1, 0.9)
    if is_kept:
        save(journal, 1, 1)
    same = {"trial": 0, "values": [0.1], "bests": [], "marks_best": False, "closings": []}
    journal.launch(["x"], directions=["maximize"], rescored=[same])
    assert ("checkpoint of step 1 wasn't kept" in results(journal)[0][3]) != is_kept


def test_the_summary_repeats_the_first_sentence_of_earlier_warnings(journal):
    journal.launch(["x"], warnings=["A key is unset. Give it a value."])
    journal.note("warned", text="The task began again.\nLoad its checkpoint.")
    train(journal, 0, 0.1)
    assert results(journal)[0][3:-1] == [
        "Earlier warnings:",
        "  A key is unset.",
        "  The task began again.",
    ]


def test_no_warning_is_crowded_out_of_the_summary_by_others(journal):
    journal.launch(["x"], warnings=[f"{key} is unset." for key in "abcdefghi"])
    for node in range(20):
        journal.note("warned", text=f"The node gpu{node} is left out.")
    journal.note("warned", text="The task began again.")
    train(journal, 0, 0.1)
    assert results(journal)[0][-4:-1] == [
        "  i is unset.",
        "  The node gpu0 is left out. (19 more like it)",
        "  The task began again.",
    ]


def test_status_counts_the_time_of_all_launches_and_names_a_figure_of_one(journal, capsys):
    journal.launch(["x"], n_trials=2)
    journal.now += 60
    train(journal, 0, 0.1)
    first = journal.now
    journal.now += 86_400
    journal.launch(["x"], n_trials=2)
    journal.run({"x": 1}, 0.2)
    show_status(journal.finish())
    heading, group = capsys.readouterr().out.splitlines()[1:3]
    assert heading.endswith(f"2/2 trials  ran for 1m {first - 59:02.0f}s in 2 launches")
    assert group.endswith("1 ended in launch 2")


def test_status_gives_the_cause_of_a_refusal_and_no_resume(journal, capsys):
    journal.launch(["x"])
    journal.note("halting", why="refused", reason="Two trials write best.pt.")
    show_status(journal.finish("refused"))
    text = capsys.readouterr().out
    assert "Two trials write best.pt." in text and "hetero resume" not in text


def test_continue_takes_a_seed_that_counts_and_says_that_it_is_the_best_so_far(journal, capsys):
    journal.launch(["x"], repeats=2)
    train(journal, 0, status="diverged", repeat_of=0)
    train(journal, 0, 0.5, repeat_of=0, seed=1)
    trial, _ = chosen_trial(read_state(journal.finish("interrupted")), None, [])
    assert trial.number == 1 and "only its best so far" in capsys.readouterr().out


def test_a_launch_that_extends_a_finished_sweep_outdates_its_results(journal):
    journal.launch(["x"], n_trials=1)
    train(journal, 0, 0.5)
    assert results(journal)[1]["finished"]
    recorder = Recorder(journal.folder, read_state(journal.folder))
    recorder.append(replace(recorder.state.launch, n_trials=2))
    recorder.refresh_results()
    text = (journal.folder / "optimization_results.yaml").read_text()
    recorder.close()
    assert yaml.safe_load(text)["finished"] is False
