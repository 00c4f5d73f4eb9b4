"""What report.html has inside. test_page.py has what a browser makes of it."""

import math
import subprocess
import sys

import pytest

from hetero.errors import UsageError
from hetero.record.history import read_history
from hetero.views.report import curves, mark_outdated, timeline, write_report
from hetero.views.table import Style, make_table
from tests.views import journals
from tests.views.journals import LAB, Journal, on
from tests.views.pages import driven, inside


def data(folder, part="sweep"):
    return inside(write_report(folder), part)


def head(folder):
    return data(folder)["head"]


@pytest.fixture(scope="module")
def eventful(tmp_path_factory):
    return journals.eventful(tmp_path_factory.mktemp("eventful"))


def test_a_reader_without_javascript_learns_the_winner(tmp_path):
    journal = Journal(tmp_path).launch(["name"])
    journal.run({"name": "<b>"}, 0.5)
    text = write_report(journal.finish()).read_text()
    assert "<pre>Best: trial 0, loss=0.5, with name=&lt;b&gt;</pre>" in text


def test_each_objective_has_its_own_deviation_beside_it(tmp_path):
    journal = Journal(tmp_path).launch(metrics=["a", "b"], directions=["minimize"] * 2, repeats=2)
    for values in ((1.0, 5.0), (3.0, 5.0)):
        journal.run({}, *values, repeat_of=0)
    assert "a=2 ± 1.4 b=5 ± 0 (mean of 2 seeds)" in head(journal.finish())["verdict"]


def test_means_outside_the_papers_table_are_written_apart_too(tmp_path):
    journal = Journal(tmp_path).launch(["x"], repeats=2, sampler="random")
    for x, values in enumerate([(1.0, 3.0), (1.02, 3.02), (5.1, 5.1), (7.0,)]):
        for value in values:
            journal.run({"x": x}, value, repeat_of=2 * x)
    means = [row["means"] for row in data(journal.finish())["rows"] if row["means"]]
    assert sorted(means) == [["2.00 ± 1.41"], ["2.02 ± 1.41"], ["5.100 ± 0.000"], ["7.000"]]


def test_the_time_between_launches_is_neither_drawn_nor_idle(eventful):
    assert read_history(eventful).seconds == 20
    assert head(eventful)["timeline"]["events"][0] == [10, "resumed after 24 h"]
    held = {row.group: row.held for row in timeline.by_group(read_history(eventful))}
    assert held == pytest.approx({"A": (12 + 6 + 16 + 8 + 6) / 80, "cpu": (6 + 2 * 4) / 60})


def test_a_trial_with_several_workers_is_on_each_of_its_cards(eventful):
    first, second = data(eventful)["rows"][0]["attempts"]
    assert (first["ending"], first["reason"]) == ("grew", "two cards are idle")
    assert [[lane for lane, _, _ in one["blocks"]] for one in (first, second)] == [
        [0, 1],
        [0, 1, 2, 3],
    ]


def test_shares_divide_a_card_and_unused_cards_keep_their_lanes(tmp_path):
    journal = Journal(tmp_path).launch(cluster=LAB)
    card = [on("bob/GTX-1080", "0")]
    for share in (0.25, 0.5, 0.25):
        journal.start(journal.create(), "slow", card, gpu=share)
    journal.now = 5
    journal.end(0, 1.0)
    journal.end(2, 1.0)
    journal.start(journal.create(), "slow", card, gpu=0.5)
    journal.now = 10
    found = timeline.arrange(read_history(journal.finish("interrupted")))
    assert [(p.attempt.trial, p.low, p.high) for p in found[2].pieces] == [
        (0, 0, 0.25),
        (1, 0.25, 0.75),
        (2, 0.75, 1),
        (3, 0, 0.25),
        (3, 0.75, 1),
    ]
    assert [bool(lane.pieces) for lane in found] == [False, False, True, False, False]


def test_trials_that_have_not_reported_yet_have_slots_of_their_own(tmp_path):
    journal = Journal(tmp_path).launch()
    for journal.now in (0, 1, 2):
        journal.start(journal.create())
    [lane] = timeline.arrange(read_history(tmp_path))
    assert [piece.low for piece in lane.pieces] == [0, 1, 2]


def test_a_killed_launch_holds_its_slots_only_until_its_last_event(tmp_path):
    journal = Journal(tmp_path).launch()
    journal.start(journal.create())
    journal.report(0, {"loss": 1.0}, seconds=3)
    journal.now = 1000
    journal.launch().start(0, step=1)
    journal.report(0, {"loss": 0.5}, seconds=2)
    assert [(s.start, s.end) for s in read_history(tmp_path).attempts] == [(0, 3), (3, 5)]


def test_no_trial_of_a_dead_driver_is_called_running(tmp_path):
    journal = Journal(tmp_path).launch()
    journal.start(journal.create())
    with driven(tmp_path):
        assert data(tmp_path)["rows"][0]["status"] == "running"
    sweep = data(tmp_path)
    assert (sweep["head"]["phase"], sweep["rows"][0]["status"]) == ("died", "interrupted")
    assert f"its driver died. To carry on: hetero resume {tmp_path}" in sweep["head"]["notices"][0]


def test_a_resume_marks_the_earlier_page_once_and_the_next_takes_its_place(tmp_path):
    report = write_report(Journal(tmp_path).launch().finish("interrupted"))
    for _ in range(2):
        mark_outdated(tmp_path)
    assert report.read_text().count("This page is outdated") == 1
    assert "This page is outdated" not in write_report(tmp_path).read_text()
    assert list(tmp_path.glob("*.html")) == [report]


def test_each_launch_has_its_command(tmp_path):
    journal = Journal(tmp_path).launch(arguments=["-m", "x=1,2"])
    journal.finish("interrupted")
    journal.launch(arguments=["-m", "x=1,2", "name=a b"], retrying=[0])
    assert [line for _, line in head(journal.finish())["provenance"]["commands"]] == [
        "python train.py -m x=1,2",
        "python train.py -m x=1,2 'name=a b'  # with --retry-failed",
    ]


def test_under_score_best_all_metrics_are_those_of_the_best_step(tmp_path):
    journal = Journal(tmp_path).launch(["x"], score="best")
    journal.start(journal.create({"x": 1}))
    for loss, accuracy in ((3.0, 0.1), (1.0, 0.8), (2.0, 0.5)):
        journal.report(0, {"loss": loss, "accuracy": accuracy})
    journal.end(0, 1.0, best_step=2)
    [row] = data(journal.finish())["rows"]
    assert (row["values"], row["scored_step"], row["steps"]) == ([1.0, 0.8], 2, 3)


def test_values_of_other_kinds_never_read_the_same(tmp_path):
    journal = Journal(tmp_path).launch(["x"])
    values = [
        1,
        1.0,
        "1.0",
        "1",
        True,
        "true",
        None,
        "null",
        "",
        " ",
        [1],
        "[1]",
        2**60,
        2**60 + 1,
        math.nan,
        "nan",
    ]
    for value in values:
        journal.run({"x": value}, 1.0)
    assert len({row["params"][0] for row in data(journal.finish())["rows"]}) == len(values)


def test_equal_repeats_and_a_pruned_winner_are_called_out(tmp_path):
    journal = Journal(tmp_path / "seeds").launch(repeats=2)
    for _ in range(2):
        journal.run({}, 1.0, repeat_of=0)
    assert "seems to ignore ${hetero:seed}" in head(journal.finish())["notices"][0]
    journal = Journal(tmp_path / "pruned").launch()
    journal.run({}, 1.0, status="pruned")
    assert "No trial completed" in head(journal.finish())["notices"][0]


def test_unknown_events_and_missing_fields_are_passed_over(tmp_path):
    journal = Journal(tmp_path, git=None, hardware=[{}]).launch()
    journal.run({}, 1.0)
    for event in ("from_the_future", "moving", "measured", "node_joined", "cluster"):
        journal.note(event)
    journal.note("measured", speeds=[{"seconds_per_step": None}, {"restart_seconds": None}])
    assert head(journal.finish())["winners"][0]["trial"] == 0


def test_a_long_curve_is_thinned_but_keeps_its_spike(tmp_path):
    journal = Journal(tmp_path).launch()
    journal.start(journal.create())
    for step in range(1, 2001):
        journal.report(0, {"loss": 1.5 if step == 777 else 1.0})
    values, steps = data(tmp_path, "curves")["by_metric"][0]["0"]
    assert len(values) <= 400 and (steps[0], steps[values.index(1.5)], steps[-1]) == (1, 777, 2000)


def test_without_room_for_all_curves_the_best_are_kept_and_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(curves, "_MOST_POINTS", 2)
    journal = Journal(tmp_path).launch()
    for value in (3.0, 1.0, 4.0, 2.0):
        journal.run({}, value)
    found = data(journal.finish(), "curves")
    assert found == {"by_metric": [{"1": [[1.0]], "3": [[2.0]]}], "only_best": 2}


@pytest.mark.parametrize(
    "asked, values, told",
    [
        (
            "interval(0.1,1)",
            [0.99, 0.95, 0.5, 0.4, 0.3, 0.2],
            "upper end of its range, 1: 2 of the best 3",
        ),
        ("interval(0.1,1)", [0.99, 0.5, 0.4, 0.95, 0.3, 0.2], None),
        ("interval(0.001,1)", [0.03, 0.02, 0.04, 0.5, 0.6, 0.7], "lower end of its range, 0.001"),
        ("log interval(0.001,1)", [0.03, 0.02, 0.04, 0.5, 0.6, 0.7], None),
        ("interval(0,1)", [0.01, 0.02, 0.03, 0.5, 0.6, 0.7], None),
        ("interval(0.1,1)", [0.99, 0.95, 0.9], None),
        ("0.1,0.01,0.001", [0.001, 0.01, 0.1], "best x is 0.001, the lower end of its values"),
        ("0.1,0.01,0.001", [0.01, 0.001, 0.1], None),
        ("1,2", [2, 1], None),
        ("range(1, 4)", [3, 2, 1], "best x is 3, the upper end"),
        ("1,2,3 when m in ['b']; 1,2,3,4 when m in ['a']", [3, 2, 1, 4], None),
        ("1,2,3,4 when m in ['b']; 1,2,3 when m in ['a']", [3, 2, 1], "best x is 3, the upper end"),
    ],
)
def test_a_warning_comes_where_the_best_lie_at_an_edge(tmp_path, asked, values, told):
    journal = Journal(tmp_path, identity={"override x": asked}).launch(["m", "x"])
    for loss, value in enumerate(values):
        journal.run({"m": "a", "x": value}, float(loss))
    found = head(journal.finish())["edges"]
    assert [told in text for text in found] == [True] if told else found == []


def test_a_listed_value_that_one_drawn_winner_happens_to_have_gets_no_warning(tmp_path):
    journal = Journal(tmp_path, identity={"override x": "1,2,3"}).launch(["x"], sampler="random")
    for loss, value in enumerate([3, 1, 2, 3, 1, 2]):
        journal.run({"x": value}, float(loss))
    assert head(journal.finish())["edges"] == []


def test_the_papers_table_is_that_of_its_command(tmp_path):
    searches = [{"for": {"data": d, "model": m}, "n_trials": 2} for d in "ab" for m in "xy"]
    journal = Journal(tmp_path).launch(["data", "model", "lr"], searches=searches)
    for index, search in enumerate(searches):
        for lr in (1, 2):
            journal.run({**search["for"], "lr": lr}, index + lr / 10, search=index)
    paper = data(journal.finish(), "paper")
    assert paper["command"].endswith("--rows model --columns data --metric loss --bold")
    assert [[text[0] for text in texts] for _, texts in paper["rows"]] == [
        ["0.100", "2.100"],
        ["1.100", "3.100"],
    ]
    latex = make_table(tmp_path, ["model"], ["data"], "loss", "latex", style=Style(bold=()))
    assert paper["formats"]["latex"] == latex


def test_a_mailed_page_hides_secrets_and_shows_a_log_as_a_terminal_would(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "sesame-open-up")
    journal = Journal(tmp_path).launch()
    journal.run({}, status="failed", error="rank 1: KeyError")
    (tmp_path / "0/.hydra").mkdir(parents=True)
    (tmp_path / "0/.hydra/config.yaml").write_text("a: {api_key: abc, pad_token: x, sizes: [1, 2]}")
    (tmp_path / "0/stdout.log").write_bytes(b"10%\r\x1b[1m100%\x1b[0m\r\nas sesame-open-up\n\xff\n")
    (tmp_path / "0/stdout.rank1.log").write_text("early\n" * 2000 + "KeyError\n")
    details = data(journal.finish(), "details")["0"]
    hidden = "<secret:a.api_key>"
    assert dict(details["config"]) == {"a.api_key": hidden, "a.pad_token": "x", "a.sizes": "[1, 2]"}
    failed, first = details["logs"]
    assert failed["cut"] and set(failed["text"].split()) == {"early", "KeyError"}
    assert first["text"] == "100%\nas <secret:MY_TOKEN>\n\ufffd\n"


def test_folders_without_a_sweep_or_with_a_damaged_one_are_refused(tmp_path):
    with pytest.raises(UsageError, match="is not a sweep's folder"):
        write_report(tmp_path)
    journal = Journal(tmp_path)
    with pytest.raises(UsageError, match="nothing to show yet"):
        write_report(tmp_path)
    journal.launch().end(7)
    with pytest.raises(UsageError, match="damaged at line 3"):
        write_report(tmp_path)


def test_a_report_that_cannot_be_written_is_refused(tmp_path):
    Journal(tmp_path).launch()
    (tmp_path / "report.html").mkdir()
    with pytest.raises(UsageError, match=r"report\.html can't be written"):
        write_report(tmp_path)


def test_no_view_imports_ray_and_only_load_imports_pandas(eventful):
    script = """
import sys, hetero
def loaded(): print(*(m for m in ("ray", "torch", "hydra", "pandas", "jinja2") if m in sys.modules), end=";")
loaded()
import hetero.views.ui
from hetero.views.report import write_report
from hetero.views.table import make_table
write_report(sys.argv[1]), make_table(sys.argv[1], ["size"], [], "loss"), loaded()
hetero.load(sys.argv[1]), loaded()
"""
    printed = subprocess.check_output([sys.executable, "-c", script, eventful], text=True)
    assert printed == ";jinja2;pandas jinja2;"
