"""What the views of the page show, in a real browser."""

import itertools
import math
import random
import re
import shutil

import pytest

from hetero.views.report import mark_outdated, write_report
from tests.harness import ROOT
from tests.views import journals
from tests.views.journals import LAB, Journal, group, node, on
from tests.views.pages import driven

pytestmark = pytest.mark.slow

TABS = ("overview", "keys", "curves", "timeline", "trials", "compare", "trial")
VIEWS = (*TABS[1:-1], "overview")


def visit(browser, view):
    browser.click(f"#tabs a:nth-child({TABS.index(view) + 1})")
    assert not browser.texts("#trouble")


@pytest.fixture(scope="module")
def eventful(tmp_path_factory):
    return write_report(journals.eventful(tmp_path_factory.mktemp("eventful")))


def test_the_rig_notices_errors_and_requests(chromium, tmp_path):
    (tmp_path / "bad.html").write_text('<img src="gone.png"><script>missing()</script>')
    chromium.open(tmp_path / "bad.html")
    assert "missing is not defined" in str(chromium.complaints)
    assert (tmp_path / "gone.png").as_uri() in chromium.requests


def test_the_winner_comes_with_its_command_and_the_best_so_far_leads_to_it(browser, tmp_path):
    journal = Journal(tmp_path).launch(["name"], ["gain"], directions=["maximize"])
    journal.run({"name": "small"}, 0.5)
    journal.run({"name": "lucky"}, 0.9, status="pruned")
    journal.run({"name": "a b"}, 0.75)
    journal.run({"name": "late"}, 0.6)
    browser.open(write_report(journal.finish()))
    assert browser.text("#winner").startswith("Best: trial 2 gain, highest 0.75 name a b")
    assert browser.text("#tally") == "4 trials of 10 3 completed 1 pruned"
    for chart in ("progress-time", "progress-trials"):
        line = browser.traces(chart)["best so far"]
        assert (line["x"], line["y"]) == ([1, 3, 4], [0.5, 0.75, 0.75])
    assert browser.rows("#paper")[3] == ["a b", "0.7500"]
    browser.click("#winner button")
    assert browser.value("String(getSelection())") == "python train.py 'name=a b'"
    assert browser.tip("progress-trials", 2, 0.9)[0] == "trial 1, pruned at step 1"
    browser.click_at(browser.place("progress-trials", 2, 0.9))
    assert browser.text("#trial h2") == "Trial 1: pruned"


def test_a_search_whose_trials_only_pause_shows_its_progress_and_who_is_ahead(browser, tmp_path):
    journal = Journal(tmp_path).launch(["x"], scheduler="freeze_thaw")
    for losses in ([5.0, 3.0], [4.0, 2.0, 2.5], [6.0]):
        journal.start(trial := journal.create({"x": losses[0]}))
        for loss in losses:
            journal.report(trial, {"loss": loss})
        journal.note("judged", trial=trial, verdict="pause", step=len(losses))
        journal.stop(trial, "paused")
    with driven(tmp_path):
        browser.open(write_report(tmp_path))
    assert (
        browser.text("#ahead")
        == "Ahead, but not finished: trial 1, was paused at step 3, loss = 2.5"
    )
    line = browser.traces("progress-time")["at any step"]
    assert (line["x"], line["y"]) == ([1, 2, 4, 6], [5, 3, 2, 2])
    assert "The last gain came at 4 s, of 6 s." in browser.text("#progress-time > p")
    visit(browser, "keys")
    assert browser.traces("scatter")["unfinished"]["y"] == [2.5, 3, 6]


def test_a_search_shows_speeds_failures_and_provenance(browser, tmp_path):
    browser.open(write_report(journals.search(tmp_path, 10)))
    assert "1 trial failed RuntimeError: CUDA error: launch failure trial 4" in browser.text(
        "#failures"
    )
    assert "on main, with uncommitted changes" in browser.text("#provenance")
    assert "RTX-4090, Ryzen 9, 16 cores, 64 GiB of memory" in browser.text("#provenance")
    visit(browser, "timeline")
    assert browser.rows("#speeds")[2] == ["slow", "1", "2", "40", "7", "29%"]
    assert "a restart costs 0.4 s" in browser.text("#use")


def test_several_objectives_give_the_pareto_front(browser, eventful):
    browser.open(eventful)
    front = browser.text("#winner")
    assert "3 trials that no other beats on every objective: minimize loss, maximize speed" in front
    assert re.findall(r"train.py size=(\d+)", browser.texts("#winner")[0]) == ["64", "16", "8"]
    assert "Emulated cluster. The GPUs are declared, not real" in browser.text("header")
    visit(browser, "keys")
    assert browser.traces("scatter")["best"]["x"] == [1, 5, 9]
    assert browser.texts("#parallel .xtick") == ["size", "speed", "loss"]


def test_the_timeline_tells_of_growth_and_losses_and_a_bar_opens_its_trial(browser, eventful):
    browser.open(eventful, view="timeline")
    growth = "grew: A (2 workers of 1 GPU, 2 cores) → A (4 workers of 1 GPU, 2 cores)"
    assert ["6 s", "0", growth, "two cards are idle"] in browser.rows("#decisions")
    assert ["14 s", "two/A lost"] in browser.rows("#decisions")
    assert browser.texts("#timeline .ytick")[1] == "one/Acard 1, 50% "
    traces = browser.traces("timeline")
    assert (traces["failed"]["customdata"], traces["grew"]["x"]) == ([1, 3], [6] * 5)
    tip = browser.tip("timeline", 3, traces["failed"]["y"][0])
    assert tip == [
        "trial 1, completed",
        "6 s on A (1 GPU, 2 cores)",
        "steps: 1 to 2",
        "ran out of memory",
        "CUDA out of memory",
    ]
    browser.click_at(browser.place("timeline", 3, traces["failed"]["y"][0]))
    assert [row[3] for row in browser.rows("#trial-course")[1:]] == ["1 to 2", "3 to 4"]
    assert "CUDA out of memory" in browser.text("#trial-course")


def test_the_timeline_has_pauses_and_the_measured_load(browser, tmp_path):
    journal = Journal(tmp_path).launch(cluster=LAB)
    journal.start(journal.create(), "fast", [on("ada/RTX-4090", "0")], gpu=1)
    journal.report(0, {"loss": 1.0}, seconds=10)
    load = {"card": "0", "use": 0.25, "memory": 2**30, "held": 10, "busy": 2.5}
    journal.note("load", node="ada/RTX-4090", seconds=10, cards=[load])
    journal.note("judged", trial=0, verdict="pause", step=1, reason="others look better")
    journal.stop(0, "paused")
    browser.open(write_report(journal.finish("interrupted")), view="timeline")
    traces = browser.traces("timeline")
    assert (
        traces["paused"]["x"] == [10] and "others look better" in traces["paused"]["hovertext"][0]
    )
    assert traces["measured load"]["hovertext"][:2] == ["measured load 25%"] * 2
    assert browser.rows("#cards")[1] == ["ada/RTX-4090", "0", "1,024 MiB", "100%", "25%"]


def test_a_repeated_point_is_its_mean_and_deviation_in_each_view(browser, tmp_path):
    journal = Journal(tmp_path).launch(["lr"], repeats=3)
    for value in (1.0, 2.0, 3.0):
        journal.run({"lr": 0.1}, value, repeat_of=0)
    for value in (0.1, 0.3):
        journal.run({"lr": 0.2}, value, repeat_of=3)
    journal.run({"lr": 0.2}, math.nan, status="diverged", repeat_of=3)
    browser.open(write_report(journal.finish()))
    assert "trial 0 loss, lowest mean of 3 seeds 2.00 ± 1.00" in browser.text("#winner")
    assert browser.rows("#repeats")[2] == ["3", "0.20 ± 0.14", "2 of 3 seeds", "0.2"]
    assert browser.traces("progress-time")["best so far"]["y"] == [2, 2]
    visit(browser, "keys")
    best = browser.traces("scatter")["best"]
    assert browser.tip("scatter", best["x"][0], 2)[1] == "loss = 2.00 ± 1.00 (mean of 3 seeds)"
    visit(browser, "curves")
    assert browser.traces("curves")["best"]["hovertext"][0].endswith("1: 2.00 ± 1.00 (3 seeds)")
    browser.click("[data-setting=bands]")
    assert browser.traces("curves")["best"]["y"] == [1, None, 2, None, 3, None]


def test_curves_of_any_metric_are_coloured_by_any_key_with_bands_over_a_seed_key(browser, tmp_path):
    journal = Journal(tmp_path).launch(["model", "seed"])
    for model, seed in itertools.product(("big", "small"), (1, 3)):
        journal.start(trial := journal.create({"model": model, "seed": seed}))
        for step in (1, 2):
            journal.report(trial, {"loss": 1 / step, "norm": len(model) * step + seed})
        journal.end(trial, 0.5)
    browser.open(write_report(journal.finish()), view="curves")
    browser.choose("[data-setting=curve]", "norm")
    browser.choose("[data-setting=colour]", "model")
    browser.click("[data-setting=log]")
    traces = browser.traces("curves")
    assert (traces["big"]["y"], traces["small"]["y"]) == ([5, 8, None], [7, 12, None])
    assert traces[None]["y"][:2] == pytest.approx([7 + 2**0.5, 12 + 2**0.5])
    assert browser.range_of("curves", "y")[1] < 2


def test_a_run_that_blows_up_does_not_flatten_the_other_curves(browser, tmp_path):
    journal = Journal(tmp_path).launch()
    for last in (0.1, 0.2, 0.3, 0.4, 1e30, math.inf):
        journal.start(trial := journal.create())
        for loss in (1.0, 0.5, last):
            journal.report(trial, {"loss": loss})
        journal.end(trial, last, status="completed" if last < math.inf else "diverged")
    browser.open(write_report(journal.finish()), view="curves")
    assert 1 < browser.range_of("curves", "y")[1] < 1.1
    assert "1 value is off the scale. 1 curve breaks off" in browser.text("#curves > p")


def test_importance_finds_the_key_that_matters_within_each_search(browser, tmp_path):
    searches = [{"for": {"data": name}, "n_trials": 60} for name in ("easy", "hard")]
    asked = {"override lr": "log interval(0.001,1)"}
    journal = Journal(tmp_path, identity=asked).launch(["data", "noise", "lr"], searches=searches)
    rng = random.Random(0)
    for search in (0, 1) * 60:
        power = rng.uniform(-3, 0)
        params = {**searches[search]["for"], "noise": rng.random(), "lr": 10**power}
        journal.run(params, (power + 1.5) ** 2 + 100 * search, search=search)
    browser.open(write_report(journal.finish()), view="keys")
    assert [text.strip() for text in browser.texts("#importance .ytick")] == ["lr", "noise"]
    lr, noise = browser.traces("importance")[None]["x"]
    assert lr > 0.7 and noise < 0.1
    assert browser.range_of("scatter")[0] < -2
    visit(browser, "overview")
    assert [row[0] for row in browser.rows("#winner")] == ["data", "easy", "hard"]
    assert list(browser.traces("progress-time")) == ["data=easy", "data=hard"]


def test_a_few_points_show_a_valley_short_labels_and_what_is_left_out(browser, tmp_path):
    journal = Journal(tmp_path).launch(["x"])
    for x in range(9):
        journal.run({"x": x}, (x - 4.1) ** 2 / 3)
    journal.run({"x": 9}, status="failed")
    browser.open(write_report(journal.finish()), view="keys")
    assert browser.traces("importance")[None]["x"][0] > 0.5
    assert max(map(len, browser.texts("#parallel .legendtext"))) < 16
    assert "and so not drawn: 1 failed point." in browser.text("#scatter > p")


def test_different_values_never_look_the_same(browser, tmp_path):
    journal = Journal(tmp_path).launch(["beta", "drawn"])
    for beta, drawn, loss in (
        (0.99995, 0.12345678901, 0.5000001),
        (1.0, 0.12345678902, 0.5000002),
        (0.9999, 1 / 3, 0.99999987),
    ):
        journal.run({"beta": beta, "drawn": drawn}, loss)
    browser.open(write_report(journal.finish()))
    assert browser.texts("#winner dd") == ["0.5000001", "0.99995", "0.12345678901"]
    visit(browser, "trials")
    assert [row[1:2] + row[3:5] for row in browser.rows("#trials")[2:]] == [
        ["0.5000002", "1", "0.12345678902"],
        ["0.9999999", "0.9999", "0.3333"],
    ]


def test_long_names_stay_apart_and_readable_on_a_phone_in_the_dark(browser, tmp_path):
    browser.screen(380, 700, dark=True)
    browser.open(
        write_report(journals.long_names(tmp_path, 80)),
        against="key:data.train_split.manifest_path",
    )
    assert "lie at the upper end of its range" in browser.text("#winner .notice")
    sizes = "[...document.querySelectorAll('.plot text')].map(e => parseFloat(getComputedStyle(e).fontSize))"
    for view in VIEWS:
        visit(browser, view)
        assert browser.value("document.documentElement.scrollWidth") <= 380
        assert min(browser.value(sizes)) >= 10
    assert browser.value("document.querySelector('.plot').layout.paper_bgcolor") == "#1b212a"
    visit(browser, "keys")
    assert [text[-11:] for text in browser.texts("#scatter .xtick")] == [
        f"part-{n}.json" for n in range(4)
    ]
    for width in (1200, 380):
        browser.screen(width)
        browser.settle()  # which brings the resize
        browser.settle()
        assert (
            browser.box("#parallel .legend")["bottom"]
            <= browser.box("#parallel .nsewdrag")["top"] + 1
        )
    visit(browser, "trials")
    browser.value("document.querySelector('#trials .scroll').scrollLeft = 5000")
    number, objective = (browser.box(f"#trials td:nth-child({n})") for n in (1, 2))
    assert 0 < number["left"] < objective["left"] < objective["right"] < 300


def test_errors_that_start_alike_stay_apart_and_each_trial_has_its_own(browser, tmp_path):
    journal = Journal(tmp_path).launch()
    journal.run({}, status="timed_out", error="too slow")
    for cause in ("no file a.csv", "no file a.csv", "bad width"):
        journal.run({}, status="failed", error=f"Error in call to target\n{cause}")
    (tmp_path / "3").mkdir()
    (tmp_path / "3/stdout.log").write_text("width is -1\n")
    mailed = write_report(journal.finish("failing")).rename(tmp_path / "3/mailed.html")
    browser.open(mailed)
    assert browser.text("#winner") == "No winner so far No trial has finished with a value."
    assert browser.texts(".failure > p:first-child") == [
        "2 trials failed Error in call to target … no file a.csv",
        "1 trial timed out too slow",
        "1 trial failed Error in call to target … bad width",
    ]
    browser.click(".failure:last-child a")
    assert browser.texts("#error, .log") == ["Error in call to target\nbad width", "width is -1\n"]


def test_a_trials_config_is_set_against_the_winners(browser, tmp_path):
    journal = Journal(tmp_path).launch(["model"])
    for model, config in (("mlp", "{width: 8}"), ("cnn", "{width: 4, kernel: 3}")):
        saved = tmp_path / str(journal.run({"model": model}, 1.0 + (model == "cnn"))) / ".hydra"
        saved.mkdir(parents=True)
        (saved / "config.yaml").write_text(f"model: {config}\nepochs: 5")
    browser.open(write_report(journal.finish()), view="trial", trial=1)
    assert browser.rows("#trial-config")[1:] == [
        ["model", "cnn", "mlp"],
        ["model.width", "4", "8"],
        ["model.kernel", "3", ""],
        ["key", "value"],
        ["epochs", "5"],
    ]


def test_a_winner_that_pbt_changed_gets_its_schedule_instead_of_a_command(browser, tmp_path):
    journal = Journal(tmp_path).launch(["lr"])
    journal.run({"lr": 0.1}, 2.0)
    journal.start(journal.create({"lr": 0.5}))
    journal.note("cloned", trial=1, donor=0, step=1, point={}, params={"lr": 0.2}, overrides=[])
    journal.end(1, 1.0)
    browser.open(write_report(journal.finish()))
    winner = browser.text("#winner")
    assert "from step 0: lr=0.1 from step 1: lr=0.2" in winner and "python" not in winner
    browser.click("#winner a")
    assert "goes on from step 1 of trial 0" in browser.text("#trial-course")


def test_under_repeat_top_the_winners_own_trial_is_beside_its_seeds(browser, tmp_path):
    journal = Journal(tmp_path).launch(["x"], repeats=2, repeat_top=2)
    for x in (1, 2):
        journal.run({"x": x}, x / 10)
    for first, value in ((0, 5.0), (0, 6.0), (1, 1.0), (1, 2.0)):
        journal.run({"x": first + 1}, value, repeat_of=first)
    browser.open(write_report(journal.finish()))
    browser.click("#winner a")
    assert browser.text("#trial h2") == "Trial 1: completed its point is the winner"
    visit(browser, "trials")
    assert browser.texts("#trials td:first-child") == list("451230")
    visit(browser, "compare")
    browser.give_file("#other-file", tmp_path / "report.html")
    assert browser.rows("#comparison")[1][2:4] == ["1", "1.50 ± 0.71 (mean of 2 seeds)"]


def test_time_that_a_rerun_discarded_is_not_idle(browser, tmp_path):
    cluster = {"nodes": [node("laptop")], "groups": [group("cpu", 1, "1 core")]}
    journal = Journal(tmp_path).launch(cluster=cluster)
    journal.run({}, 1.0)
    journal.launch(cluster=cluster, rerunning=[0]).start(0)
    journal.report(0, {"loss": 2.0})
    journal.end(0, 2.0)
    browser.open(write_report(journal.finish()), view="timeline")
    assert browser.texts("#timeline .ytick") == ["cpu1 slot, 100% "]
    assert browser.rows("#groups")[1][-1] == "100%"
    assert "discarded by a rerun" in browser.traces("timeline")


def test_under_budget_key_a_trial_shows_its_budgets(browser, tmp_path):
    journal = Journal(tmp_path).launch(budget_key="epochs", scheduler="asha")
    journal.create()
    for budget in (1, 3):
        journal.note("budgeted", trial=0, key="epochs", budget=budget)
        journal.start(0)
        journal.note("scored", trial=0, budget=budget, values=[1.0])
        journal.stop(0, "scored")
    journal.end(0, 1.0, status="pruned")
    browser.open(write_report(journal.finish()), view="trial", trial=0)
    assert [row[3:] for row in browser.rows("#trial-course table")[1:]] == [
        [f"epochs={n}", "spent its budget"] for n in (1, 3)
    ]
    visit(browser, "trials")
    assert dict(zip(*browser.rows("#trials"), strict=True))["epochs"] == "3"


def test_a_page_of_an_unfinished_sweep_claims_nothing_about_now(browser, tmp_path):
    journal = Journal(tmp_path).launch()
    journal.run({}, 1.0)
    journal.start(journal.create())
    with driven(tmp_path):
        browser.open(write_report(tmp_path))
    assert re.search(
        r"written \d{4}-\d\d-\d\d \d\d:\d\d UTC.*1 was running", browser.text("header")
    )
    assert browser.text("#winner h2") == "Best so far: trial 0" and not browser.texts(".danger")
    journal.end(1, 2.0)
    report = write_report(journal.finish())
    mark_outdated(tmp_path)
    browser.open(report)
    assert browser.texts("#outdated") and browser.text("#winner h2") == "Best so far: trial 0"


def empty(folder):
    return Journal(folder, command=None).launch(cluster={}).folder


def of_format_1(folder):
    return shutil.copytree(ROOT / "tests/formats/1", folder / "sweep")


def without_an_objective(folder):
    journal = Journal(folder).launch(["size"], metrics=[])
    for size in (1, 2):
        journal.run({"size": size}, metrics={"name": "text", "bytes": size * 10})
    return journal.finish()


def with_odd_values(folder):
    journal = Journal(folder).launch(["+x"])
    for value in [
        None,
        [1, 2],
        {"a": 1},
        True,
        "\udcff",
        math.inf,
        math.nan,
        10**400,
        -1e308,
        1e308,
        0,
    ]:
        journal.start(trial := journal.create({"+x": value}))
        for metric in (1.0, 0.5, value):
            journal.report(trial, {"loss": 1.0, "other": metric})
        journal.end(trial, 1.0)
    return journal.finish()


@pytest.mark.parametrize(
    "make, told",
    [
        (empty, "No trial has started"),
        (of_format_1, "Best so far: trial"),
        (without_an_objective, "has no objective"),
        (with_odd_values, "Best: trial 0"),
    ],
)
def test_each_view_makes_sense_of_an_odd_sweep(browser, tmp_path, make, told):
    browser.open(
        write_report(make(tmp_path)), metric="metric:other", curve="other", colour="key:x", trial=0
    )
    assert told in browser.text("#winner")
    for view in ("trial", *VIEWS):
        visit(browser, view)
        assert not re.search(r"NaN|undefined|\[object|\bfalse\b", browser.text("main"))


def test_markup_in_any_of_the_users_texts_is_shown_as_text(browser, tmp_path):
    text = "\"'></script><a href=//x><b>{{7*7}}&amp;%{x}"
    hardware = [{"node": text, "cpu_model": text, "cards": [text]}]
    journal = Journal(
        tmp_path, git={"commit": text, "branch": text}, hardware=hardware, packages={text: text}
    )
    cluster = {"nodes": [node(text, [text])], "groups": [group(text, 1, text)]}
    journal.launch([text], [text], cluster, study_name=text, sampler=text)
    for status, value in (("completed", "<b>a</b>"), ("failed", "<a href='x'>b</a>")):
        trial = journal.create({text: value})
        for why in ("retry", "moved"):
            journal.start(trial, text, [on(text, text)], gpu=1)
            journal.note("moving", trial=trial, reason=text)
            journal.stop(trial, why, text)
        journal.start(trial, text, [on(text, text)], gpu=1)
        for value in (2.0, 1.0):
            journal.report(trial, {text: value, "note": text})
        journal.end(trial, 1.0, status=status, error=f"{text}\n{text}")
    journal.note("node_lost", node=text)
    (tmp_path / "1").mkdir()
    (tmp_path / "1/stdout.log").write_text(text)
    browser.open(write_report(journal.finish()), trial=1, colour=f"key:{text}")
    assert browser.value("document.querySelector('h1').firstChild.data") == text
    assert f"{text} = 1" in browser.tip("progress-trials", 1, 1)
    for view in ("trial", *VIEWS):
        visit(browser, view)
        assert not browser.value(
            "document.querySelector('a:not([href^=\"#\"]), .plot [style*=bold]')"
        )
    assert browser.value(
        "[...document.querySelectorAll('#curves .legendtext')].map(e => e.textContent)"
    ) == ["<a href='x'>b</a>", "<b>a</b>"]
    assert browser.value("document.querySelector('.log').textContent") == text


def test_another_sweeps_report_is_drawn_in_the_same_chart(browser, tmp_path):
    def report(name, metric, *values):
        journal = Journal(tmp_path / name).launch(metrics=[metric], study_name=name)
        for value in values:
            journal.run({}, value)
        return write_report(journal.finish())

    browser.open(report("new", "loss", 3.0, 1.0), view="compare")
    browser.give_file("#other-file", report("old", "loss", 2.0, 4.0, 1.5))
    lines = {name: line["y"] for name, line in browser.traces("compare-trials").items()}
    assert lines == {"this: new": [3, 1, 1], "other: old": [2, 1.5, 1.5]}
    assert [row[2:5] for row in browser.rows("#comparison")[1:]] == [
        ["1", "1", "2"],
        ["2", "1.5", "3"],
    ]
    browser.give_file("#other-file", report("unlike", "error", 2.0))
    assert "objectives differ: minimize loss here, and minimize error there" in browser.text(
        "#comparison"
    )
    (tmp_path / "other.html").write_text("<p>no report</p>")
    browser.give_file("#other-file", tmp_path / "other.html")
    assert "other.html has no sweep's data" in browser.text("#comparison") and not browser.texts(
        "#compared"
    )
