import html
import itertools
import math
import re
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hetero.errors import Refusal
from hetero.views.history import read_history
from hetero.views.report import axes, curves, lanes, parameters, timeline, trials, use, write_report
from tests.views import journals
from tests.views.journals import LAB, Journal, group, node, on


def page(folder):
    """The words of each section, by its id."""
    source = write_report(folder).read_text(encoding="utf-8")
    assert not re.search(r'\b(d|x|y|width|height)="[^"]*(nan|inf)|(width|height)="-', source)
    parts = re.findall(r'<(header|section)(?: id="(\w+)")?>(.*?)</\1>', source, re.S)
    return {
        name or tag: " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())
        for tag, name, body in parts
    }


def drawn(view, folder):
    history = read_history(folder)
    return view.draw(history, trials.looks(history))


@pytest.fixture(scope="module")
def eventful(tmp_path_factory):
    return journals.eventful(tmp_path_factory.mktemp("eventful"))


def test_the_winner_comes_with_its_values_and_its_command(tmp_path):
    journal = Journal(tmp_path).launch(["name"], ["gain"], directions=["maximize"])
    journal.run({"name": "small"}, 0.5)
    journal.run({"name": "a b"}, 0.75)
    journal.run({"name": "lucky"}, 0.9, status="pruned")
    words = page(journal.finish())
    assert words["winner"].startswith("Best: trial 1 gain, highest 0.75 name a b")
    assert "python train.py 'name=a b'" in words["winner"]
    assert "3 trials of 10 2 completed 1 pruned" in words["header"]


def test_a_search_shows_speeds_failures_and_provenance(tmp_path):
    words = page(journals.search(tmp_path, 10))
    assert "fast 1 4 40 2 100% slow 1 2 40 7 29%" in words["groups"]
    assert "a restart costs 0.4 s" in words["groups"]
    assert "1 trial failed RuntimeError: CUDA error: launch failure trial 4" in words["failures"]
    assert "on main, with uncommitted changes" in words["provenance"]
    assert "RTX-4090, Ryzen 9, 16 cores, 64 GiB of memory" in words["provenance"]


def test_several_objectives_give_the_pareto_front(eventful):
    front = page(eventful)["winner"]
    assert "3 trials that no other beats on every objective: minimize loss, maximize speed" in front
    assert re.findall(r"train.py size=(\d+)", front) == ["64", "16", "8"]
    charts = [(chart.title, chart.x_title) for chart in drawn(parameters, eventful)]
    assert charts == [("speed", "loss"), ("loss", "size"), ("speed", "size")]


def test_declared_gpus_are_named_at_the_top(eventful):
    assert "Emulated cluster. The GPUs are declared, not real" in page(eventful)["header"]


def test_growth_losses_and_joins_are_told(eventful):
    words = page(eventful)
    growth = "grew: A (2 workers of 1 GPU, 2 cores) → A (4 workers of 1 GPU, 2 cores)"
    assert f"{growth} two cards are idle" in words["timeline"]
    assert "grew: cpu (1 core) → cpu (2 cores)" in words["timeline"]
    assert "two/A lost" in words["timeline"] and "three joined" in words["timeline"]
    assert "1 trial ran out of memory CUDA out of memory" in words["failures"]
    assert "three EPYC, 64 cores" in words["provenance"]


def test_the_time_between_launches_is_neither_drawn_nor_idle(eventful):
    assert read_history(eventful).seconds == 20
    assert drawn(timeline, eventful).events[0].label == "resumed after 24 h"
    busy = {row.group: row.busy for row in use.by_group(read_history(eventful))}
    assert busy == pytest.approx({"A": (12 + 6 + 16 + 8 + 6) / 80, "cpu": (6 + 2 * 4) / 60})


def test_a_trial_with_several_workers_is_on_each_of_its_cards(eventful):
    bars = [bar for bar in drawn(timeline, eventful).bars if bar.trial == 0]
    assert [len(list(same)) for _, same in itertools.groupby(bars, lambda bar: bar.x)] == [2, 4]
    assert len({bar.y for bar in bars}) == 4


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
    folder = journal.finish("interrupted")
    pieces = lanes.arrange(read_history(folder))[2].pieces
    assert [(p.stretch.trial, p.low, p.high) for p in pieces] == [
        (0, 0, 0.25),
        (1, 0.25, 0.75),
        (2, 0.75, 1),
        (3, 0, 0.25),
        (3, 0.75, 1),
    ]
    assert [row.busy for row in drawn(timeline, folder).rows[:4]] == ["0%", "0%", "100%", "0%"]


@pytest.mark.parametrize(
    "slots, running, labels",
    [
        (3, 2, ["slot 1", "slot 2", "slot 3"]),
        (64, 2, ["slot 1", "slot 2", "3\N{EN DASH}64"]),
        (1, 2, ["slot 1", "slot 2"]),
        (48, 48, [f"{n}\N{EN DASH}{n + 1}" for n in range(1, 48, 2)]),
    ],
)
def test_without_gpus_the_lanes_are_cpu_slots(tmp_path, slots, running, labels):
    cluster = {"nodes": [node("laptop")], "groups": [group("cpu", slots, "1 core")]}
    journal = Journal(tmp_path).launch(cluster=cluster)
    for _ in range(running):
        journal.start(journal.create())
    journal.now = 5
    found = drawn(timeline, journal.finish("interrupted"))
    assert [row.label for row in found.rows] == labels
    assert len({bar.y for bar in found.bars}) == running


def test_a_killed_launch_holds_its_slots_only_until_its_last_event(tmp_path):
    journal = Journal(tmp_path).launch()
    journal.start(journal.create())
    journal.report(0, {"loss": 1.0}, seconds=3)
    journal.now = 1000
    journal.launch().start(0, step=1)
    journal.report(0, {"loss": 0.5}, seconds=2)
    assert [(s.start, s.end) for s in read_history(tmp_path).stretches] == [(0, 3), (3, 5)]
    assert "1 running The sweep is unfinished" in page(tmp_path)["header"]


def test_repeats_show_mean_spread_and_count(tmp_path):
    journal = Journal(tmp_path).launch(["lr"], repeats=3)
    for value in (1.0, 2.0, 3.0):
        journal.run({"lr": 0.1}, value, repeat_of=0)
    for value in (0.1, 0.3):
        journal.run({"lr": 0.2}, value, repeat_of=3)
    journal.run({"lr": 0.2}, math.nan, status="diverged", repeat_of=3)
    words = page(journal.finish())
    assert "trial 0 loss, lowest mean of 3 seeds 2.0 ± 1.0" in words["winner"]
    assert "0 2.0 ± 1.0 3 seeds 0.1 3 0.20 ± 0.14 2 of 3 seeds 0.2" in words["repeats"]
    [chart] = drawn(parameters, tmp_path)
    assert {mark.trial: bool(mark.line) for mark in chart.marks} == {0: True, 3: True, 5: False}


def test_equal_repeats_are_called_out(tmp_path):
    journal = Journal(tmp_path).launch(repeats=2)
    for _ in range(2):
        journal.run({}, 1.0, repeat_of=0)
    assert "seems to ignore ${hetero:seed}" in page(journal.finish())["header"]


def test_a_sweep_without_an_objective_charts_its_first_metric(tmp_path):
    journal = Journal(tmp_path).launch(["size"], metrics=[])
    for size in (1, 2):
        journal.run({"size": size}, metrics={"name": "text", "bytes": size * 10})
    words = page(journal.finish())
    assert words["winner"].startswith("No winner The sweep has no objective")
    assert [chart.title for chart in drawn(parameters, tmp_path)] == ["bytes"]


def test_failures_are_grouped_by_reason_and_link_to_the_log_of_their_rank(tmp_path):
    journal = Journal(tmp_path).launch()
    journal.run({}, status="timed_out", error="too slow")
    for _ in range(2):
        journal.run({}, status="failed", error="rank 1: KeyError: 'x'\nTraceback")
    words = page(journal.finish("failing"))
    assert words["winner"] == "No winner No trial has finished with a value."
    assert re.search("2 trials failed rank 1.*Traceback 1 trial timed out too", words["failures"])
    assert 'href="./2/stdout.rank1.log"' in (tmp_path / "report.html").read_text()


def test_a_pruned_winner_is_marked(tmp_path):
    journal = Journal(tmp_path).launch()
    journal.run({}, 1.0, status="pruned")
    assert "No trial completed" in page(journal.finish())["header"]


def test_a_winner_that_pbt_changed_gets_its_schedule_instead_of_a_command(tmp_path):
    journal = Journal(tmp_path).launch(["lr"])
    journal.run({"lr": 0.1}, 2.0)
    journal.start(journal.create({"lr": 0.5}))
    journal.note("cloned", trial=1, donor=0, step=1, point={}, params={"lr": 0.2}, overrides=[])
    journal.end(1, 1.0)
    winner = page(journal.finish())["winner"]
    assert "from step 0: lr=0.1 from step 1: lr=0.2" in winner and "python" not in winner


def test_a_sweep_that_has_only_launched_has_a_report(tmp_path):
    Journal(tmp_path, command=None).launch(cluster={})
    assert "0 trials of 10" in page(tmp_path)["header"]


def test_unknown_events_and_missing_fields_are_passed_over(tmp_path):
    journal = Journal(tmp_path, git=None, hardware=[{}]).launch()
    journal.run({}, 1.0)
    for event in ("from_the_future", "moving", "measured", "node_joined", "cluster"):
        journal.note(event)
    journal.note("measured", speeds=[{"seconds_per_step": None}, {"restart_seconds": None}])
    assert page(journal.finish())["winner"].startswith("Best: trial 0")


def test_odd_values_and_metrics_leave_the_charts_whole(tmp_path):
    journal = Journal(tmp_path).launch(["+x"])
    odd = [None, [1, 2], {"a": 1}, True, "\udcff", math.inf, math.nan, 10**400, -1e308, 1e308, 0]
    for value in odd:
        trial = journal.create({"+x": value})
        journal.start(trial)
        for metric in (1.0, value, 0.5):
            journal.report(trial, {"loss": 1.0, "other": metric})
        journal.end(trial, 1.0)
    words = page(journal.finish())
    assert "[1, 2]" in words["trials"] and "other" in words["curves"]


def test_a_run_that_blows_up_does_not_flatten_the_other_curves(tmp_path):
    journal = Journal(tmp_path).launch()
    for last in (0.1, 0.2, 0.3, 0.4, 1e30, math.inf):
        trial = journal.create()
        journal.start(trial)
        for loss in (1.0, 0.5, last):
            journal.report(trial, {"loss": loss})
        journal.end(trial, last, status="completed" if last < math.inf else "diverged")
    [chart] = drawn(curves, journal.finish())
    assert max(float(tick.label) for tick in chart.y_ticks) == 1
    assert "1 off the scale" in chart.remark and "not finite" in chart.remark


def test_a_long_curve_is_thinned_but_keeps_its_spike(tmp_path):
    journal = Journal(tmp_path).launch()
    journal.start(journal.create())
    for step in range(2000):
        journal.report(0, {"loss": 1.5 if step == 777 else 1.0})
    [mark] = drawn(curves, tmp_path)[0].marks
    heights = re.findall(r" ([\d.]+)", mark.line)
    assert len(heights) < 500 and len(set(heights)) == 2


def test_a_range_keeps_the_scale_that_it_was_drawn_on(tmp_path):
    asked = {"override lr": "log interval(0.001,1)", "override drop": "interval(0,1)"}
    journal = Journal(tmp_path, identity=asked).launch(["lr", "drop"])
    for value in (0.001, 0.002, 0.9):
        journal.run({"lr": value, "drop": value}, 1.0)
    assert [chart.x_title for chart in drawn(parameters, tmp_path)] == ["lr (log scale)", "drop"]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), max_size=8))
def test_any_numbers_get_an_axis_with_distinct_ticks(values):
    axis = axes.fit_most(values, [], 0, 100)
    labels = [tick.label for tick in axis.ticks()]
    assert 2 <= len(set(labels)) == len(labels) <= 10
    assert all(0 <= axis.place(value) <= 100 for value in values)


def test_folders_without_a_sweep_or_with_a_damaged_one_are_refused(tmp_path):
    with pytest.raises(Refusal, match="is not a sweep's folder"):
        write_report(tmp_path)
    journal = Journal(tmp_path)
    with pytest.raises(Refusal, match="nothing to show yet"):
        write_report(tmp_path)
    journal.launch().end(7)
    with pytest.raises(Refusal, match="damaged at line 3"):
        write_report(tmp_path)


def test_a_report_that_cannot_be_written_is_refused(tmp_path):
    Journal(tmp_path).launch()
    (tmp_path / "report.html").mkdir()
    with pytest.raises(Refusal, match=r"report\.html can't be written"):
        write_report(tmp_path)


def test_no_view_imports_ray_and_only_load_imports_pandas(eventful):
    script = """
import sys, hetero
def loaded(): print(*(m for m in ("ray", "torch", "hydra", "pandas", "jinja2") if m in sys.modules), end=";")
loaded()
from hetero.views.report import write_report
from hetero.views.table import make_table
write_report(sys.argv[1]), make_table(sys.argv[1], ["size"], [], "loss"), loaded()
hetero.load(sys.argv[1]), loaded()
"""
    printed = subprocess.check_output([sys.executable, "-c", script, eventful], text=True)
    assert printed == ";jinja2;pandas jinja2;"
