"""Every view says what ran to the end, how well early steps predicted it, and any prior."""

import csv
import io

import pytest

from hetero.cli import main
from hetero.record.state import read_state
from hetero.text import encodable
from hetero.views.report import write_report
from hetero.views.table import make_table
from hetero.views.terminal.summary import summary
from tests.views.journals import Journal
from tests.views.pages import driven, inside
from tests.views.scenes import Scene

RHO = "\N{GREEK SMALL LETTER RHO}"
MINUS = "\N{MINUS SIGN}"
RAN = "4 of 9 trials ran to the end, 2 of them as checks."
MISLED = (
    f"order at step 8 disagreed with their final order ({RHO} = {MINUS}0.4), "
    "so trials were judged from step 16, but for 5 that had been stopped earlier."
)
GOOD = {"correlations": [0.7, 0.8, 0.8, 1.0], "trusted_from": 2}
BAD = {"correlations": [0.8, 0.1, -0.4, 0.9], "trusted_from": 16}


def launch(folder, models=(), **fields):
    searches = [{"for": {"model": model}, "n_trials": 9} for model in models]
    methods = {"sampler": "random", "scheduler": "freeze_thaw", "searches": searches}
    return Journal(folder).launch(["model", "lr"], **{**methods, **fields})


def search(journal, check=None, completed=(1, 2, 7, 9), audits=(1, 9), index=0, model="mlp"):
    """Nine trials with an lr of 1 to 9, which is best at 7. Those that don't complete are pruned."""
    for lr in range(1, 10):
        trial = journal.create({"model": model, "lr": lr}, search=index)
        journal.start(trial)
        journal.report(trial, {"loss": abs(lr - 7)})
        if lr in audits:
            journal.note("finishing", trial=trial, why="audit", step=1)
        journal.end(trial, abs(lr - 7), status="completed" if lr in completed else "pruned")
    if check:
        journal.note("checked", **{"search": index, "steps": [2, 4, 8, 16], **check})
    return journal


def told(folder):
    """The summary's lines between the winners and the results."""
    lines = summary(read_state(folder), folder)
    first = next(n for n, line in enumerate(lines) if n > 1 and not line.startswith(" "))
    return lines[first : lines.index(f"Results: {folder / 'results.csv'}")]


def caption(folders, *rows):
    return make_table(folders, rows or ["model"]).partition("\n\n")[2]


def test_all_views_say_the_same(tmp_path, capsys):
    priors = [{"defaults": {"lr": 3}}]
    folder = search(launch(tmp_path, priors=priors), BAD).finish()
    checks = f"{RAN} Their {MISLED}"
    prior = "The search had a prior on where to look first: the config's own values (lr=3)."
    advice = [
        "To train dropped trials to their end, such as those nearest to the winner:",
        f"hetero resume {folder} --finish 5 7 4",
    ]
    assert told(folder) == [prior, checks, advice[0], f"  {advice[1]}"]
    main(["status", str(folder)])
    assert checks in capsys.readouterr().out
    assert f"{prior} {checks}" in caption(folder)
    _, row = csv.reader(io.StringIO(make_table(folder, ["model"], format="csv")))
    assert f"{prior} {checks}" in row[-1]
    head = inside(write_report(folder))["head"]
    assert head["about_searches"] == [prior, checks]
    assert head["how_to_finish"] == advice
    assert checks in head["verdict"]


@pytest.mark.parametrize(
    "correlations, trusted_from, words",
    [
        ([0.7, 0.8, 0.9, 1], 2, "steps 2, 4, 8 and 16 agreed with # ≥ 0.7)."),
        ([0.9, 0.699, 0.9, 1], 2, "steps 2, 4, 8 and 16 agreed with # ≥ 0.69)."),
        ([1, 1, 1, 1], 2, "steps 2, 4, 8 and 16 agreed with # = 1)."),
        ([0.6], 2, "step 2 agreed with # = 0.6)."),
        ([0.3, 0.8, 0.9, 1], 2, "step 2 said little about # = 0.3)."),
        ([0, 0, 1, 1], 8, "step 4 said little about # = 0), so trials were judged from step 8, but for 5 that had been stopped earlier."),
        ([-1, 0, 1, 1], 8, "step 2 disagreed with # = -1), and trials were judged from step 8, but for 5 that had been stopped earlier."),
        ([1, 1, 0, -0.2], 50, "step 16 disagreed with # = -0.2), and no early step was trusted."),
    ],
)  # fmt: skip
def test_the_step_that_predicted_worst_is_named(tmp_path, correlations, trusted_from, words):
    steps = [2, 4, 8, 16][: len(correlations)]
    check = {"steps": steps, "correlations": correlations, "trusted_from": trusted_from}
    line, *advice = told(search(launch(tmp_path), check).finish())
    words = words.replace("#", f"their final order ({RHO}").replace("-", MINUS)
    assert line == f"{RAN} Their order at {words}"
    assert advice[-1].endswith("--finish 5 7 4")


def test_a_caption_counts_the_trials_that_the_user_had_finished(tmp_path):
    journal = search(launch(tmp_path), BAD)
    for trial, why in ((2, "asked"), (3, "enqueued")):
        journal.note("finishing", trial=trial, why=why, step=1)
        journal.note("reopened", trial=trial, code=0)
        journal.end(trial, 3, status="completed")
    text = caption(journal.finish())
    assert "6 of 9 trials ran to the end, 2 of them as checks and 2 by request." in text
    assert "but for 3 that had been stopped earlier" in text


def test_only_the_latest_check_counts(tmp_path):
    journal = search(launch(tmp_path), GOOD)
    journal.note("checked", steps=[2, 4, 8, 16], **BAD)
    assert told(journal.finish())[0] == f"{RAN} Their {MISLED}"


def test_the_correlation_of_two_trials_is_not_shown(tmp_path):
    assert told(search(launch(tmp_path), BAD, completed=(1, 7)).finish()) == [
        "2 of 9 trials ran to the end, 1 of them as a check. "
        "Too few ran to the end to tell how well early steps predict the end."
    ]


def test_without_a_trial_that_stopped_early_no_prediction_matters(tmp_path):
    whole = {"completed": range(10)}
    assert told(search(launch(tmp_path / "a"), BAD, **whole).finish()) == [
        "9 of 9 trials ran to the end, 2 of them as checks."
    ]
    assert told(search(launch(tmp_path / "b", scheduler="fifo"), audits=(), **whole).finish()) == []


@pytest.mark.parametrize("scheduler", ["asha", "freeze_thaw"])
def test_a_search_without_checks_says_so(tmp_path, scheduler):
    folder = search(launch(tmp_path, scheduler=scheduler), audits=()).finish()
    line = "4 of 9 trials ran to the end. How well early steps predict the end was not checked."
    assert told(folder) == [line]
    assert line in caption(folder)


def test_budgets_are_named_by_their_key(tmp_path):
    bad, good = (
        told(search(launch(tmp_path / name, budget_key="epochs"), check).finish())[0]
        for name, check in (("bad", BAD), ("good", GOOD))
    )
    assert bad == f"{RAN} Their {MISLED.replace('step ', 'epochs=')}"
    assert "at epochs=2, 4, 8 and 16 agreed" in good


def test_the_seeds_that_repeat_a_point_are_not_counted(tmp_path):
    journal = search(launch(tmp_path, repeats=2, repeat_top=1), GOOD)
    for seed in (1, 2):
        journal.run({"model": "mlp", "lr": 7}, seed, seed=seed, repeat_of=6)
    assert told(journal.finish())[0].startswith(RAN.replace("trials", "points"))


def test_a_running_sweep_counts_its_paused_trials_and_gives_no_command(tmp_path, capsys):
    journal = search(launch(tmp_path, n_trials=20), BAD, completed=range(10))
    trial = journal.create({"model": "mlp", "lr": 10})
    journal.note("judged", trial=trial, verdict="pause", step=2)
    journal.run({"model": "mlp", "lr": 11}, 4, status="pruned")
    with driven(tmp_path):
        main(["status", str(tmp_path)])
    shown = capsys.readouterr().out
    misled = MISLED.replace("for 5", "for 2")
    assert f"9 of 11 trials ran to the end so far, 2 of them as checks. Their {misled}" in shown
    assert "--finish" not in shown


def test_a_launch_is_listed_with_the_trials_that_it_was_to_finish(tmp_path):
    journal = search(launch(tmp_path), BAD).launch(["model", "lr"], finishing=[5, 7])
    assert told(journal.finish())[-1] == "  2. python train.py  # with --finish 5 7"


def test_a_sweep_from_python_gets_no_command(tmp_path):
    assert told(search(launch(tmp_path, rerun=[]), BAD).finish()) == [f"{RAN} Their {MISLED}"]


@pytest.fixture
def three_searches(tmp_path):
    priors = [{}, {"defaults": {"lr": 3}, "warm_start": ["a", "b"]}, {}]
    journal = launch(tmp_path / "three", ["mlp", "cnn", "vit"], priors=priors)
    search(journal, GOOD)
    search(journal, BAD, index=1, model="cnn")
    return search(journal, completed=(7,), index=2, model="vit").finish()


def test_many_searches_have_totals_and_name_the_worst(three_searches):
    prior, checks, _, command = told(three_searches)
    assert checks == (
        "In 3 searches, 9 of 27 trials ran to the end, 4 of them as checks. Early steps predicted "
        f"the end least well for model=cnn. There, the trials' {MISLED} "
        "In 1 search, too few ran to the end to tell how well early steps predict the end."
    )
    assert prior == (
        "The search for model=cnn had a prior on where to look first: "
        "the config's own values (lr=3) and the earlier sweeps a, b."
    )
    assert command.endswith("--finish 14 16 13")
    assert f"{prior} {checks}" in caption(three_searches)


def test_the_note_of_a_cell_covers_only_its_own_search(three_searches):
    _, mlp, cnn, _ = csv.reader(io.StringIO(make_table(three_searches, ["model"], format="csv")))
    assert RAN in mlp[-1] and f"{RHO} ≥ 0.7" in mlp[-1] and "prior" not in mlp[-1]
    assert f"the earlier sweeps a, b. {RAN} Their {MISLED}" in cnn[-1]


def test_a_table_of_several_sweeps_names_a_search_with_its_folder(tmp_path, three_searches):
    worse = {"correlations": [-0.9, 1, 1, 1], "trusted_from": 4}
    other = search(launch(tmp_path / "other"), worse, model="rnn").finish()
    text = caption([three_searches, other]).replace("\\", "")
    assert "In 4 searches, 13 of 36 trials ran to the end, 6 of them as checks." in text
    assert f"least well for {other}. There, the trials' order at step 2 disagreed" in text
    assert f"The search for model=cnn in {three_searches} had a prior" in text


def test_many_unlike_priors_share_a_sentence(tmp_path):
    priors = [{"defaults": {"lr": lr}} for lr in range(5)]
    assert told(launch(tmp_path, "abcde", priors=priors).finish()) == [
        "Each search had a prior on where to look first: the config's own values."
    ]


def test_a_prior_is_still_named_after_a_launch_without_it(tmp_path):
    journal = search(launch(tmp_path, priors=[{"warm_start": ["old"]}]), GOOD)
    journal.launch(["model", "lr"], sampler="random", scheduler="freeze_thaw")
    assert "where to look first: the earlier sweep old." in caption(journal.finish())


def test_the_signs_have_commands_in_latex_and_stand_ins_in_ascii(tmp_path):
    bad, good = (
        make_table(search(launch(tmp_path / name), check).finish(), ["model"], format="latex")
        for name, check in (("bad", BAD), ("good", GOOD))
    )
    assert r"($\rho$ = $-$0.4)" in bad and r"($\rho$ $\geq$ 0.7)" in good
    text = f"{RHO} ≥ {MINUS}0.4"
    assert encodable(text, "latin-1") == "rho >= -0.4"
    assert encodable(text, "utf-8") == text


@pytest.mark.parametrize(
    "launched, fields, line",
    [
        (
            {},
            {"why": "audit", "step": 2},
            "runs to its end, having reached step 2: as a check of the search",
        ),
        ({}, {"why": "enqueued"}, "runs to its end: it is named in enqueue"),
        (
            {"budget_key": "epochs"},
            {"why": "promising", "step": 3, "reason": "it may win"},
            "runs to its end, having reached epochs=3: it may win",
        ),
    ],
)
def test_a_trial_that_is_to_finish_has_a_line(tmp_path, launched, fields, line):
    scene = Scene(tmp_path)
    scene.launch(**launched)
    assert scene.note("finishing", trial=scene.start(), **fields) == [f"trial 0    {line}"]


@pytest.mark.slow
def test_the_page_shows_it_under_the_winner_and_with_the_trial(browser, tmp_path):
    browser.open(write_report(search(launch(tmp_path), BAD).finish()))
    assert browser.text("#about-searches p") == f"{RAN} Their {MISLED}"
    assert browser.text("#about-searches code").endswith("--finish 5 7 4")
    browser.open(tmp_path / "report.html", view="trial", trial=8)
    browser.until("#trial-course", "runs to its end, having reached step 1")
    assert "as a check of the search" in browser.text("#trial-course")
