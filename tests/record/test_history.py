import pytest

from hetero.record.history import read_history, read_lineage
from hetero.record.state import SweepState
from hetero.views.comparison import compare
from tests.events import SpellingRecorder
from tests.views.journals import Journal


def record(folder, *script):
    recorder = SpellingRecorder(folder, SweepState())
    recorder.append("launched", metrics=["loss"], directions=["minimize"], score="last")
    for trial in (0, 1):
        drawn = {"point": {}, "params": {}, "overrides": [f"x={trial}"]}
        recorder.append("created", trial=trial, folder="", seed=0, **drawn)
    for trial, first, last, workers in script:
        if workers is None:
            recorder.append(
                "cloned", trial=trial, donor=last, step=first, **{**drawn, "overrides": ["x=9"]}
            )
            continue
        where = {"group": "g", "cpu": 1, "gpu": 0, "declared": False}
        recorder.append(
            "started", trial=trial, step=first, workers=[{"node": "n"}] * workers, **where
        )
        for step in range(first + 1, last + 1):
            recorder.append("reported", trial=trial, step=step, metrics={"loss": workers})


def test_an_attempt_whose_steps_were_all_made_again_does_not_count(tmp_path):
    record(tmp_path, (0, 0, 3, 1), (0, 2, 5, 4), (0, 2, 4, 2))
    lineage = read_lineage(tmp_path, 0)
    assert [(segment.step, segment.workers) for segment in lineage.segments] == [(0, 1), (2, 2)]
    assert [metrics["loss"] for metrics in lineage.reports.values()] == [1, 1, 2, 2]


def test_a_clone_begins_as_its_donor(tmp_path):
    record(tmp_path, (0, 0, 4, 1), (1, 0, 2, 1), (1, 3, 0, None), (1, 3, 5, 1))
    lineage = read_lineage(tmp_path, 1)
    assert [(s.step, s.trial, s.overrides) for s in lineage.segments] == [
        (0, 0, ("x=0",)),
        (3, 1, ("x=9",)),
    ]
    assert list(lineage.reports) == [1, 2, 3, 4, 5]


def test_values_agree_exactly_or_within_the_tolerance_and_a_missing_one_never():
    then = {1: {"a": 1.0, "b": float("nan"), "c": [1.0]}, 2: {"a": 1.0}}
    now = {1: {"a": 1.0 + 1e-9, "b": float("nan"), "c": [1.0]}, 2: {"a": 1.0}}
    assert compare(then, now, 0, ()) == (4, ["a differs at step 1: was 1.0, is 1.000000001"])
    assert compare(then, now, 1e-6, ()) == (4, [])
    assert compare(then, {1: now[1]}, 1e-6, ())[1] == ["a differs at step 2: was 1.0, is nothing"]


@pytest.mark.parametrize(
    ("kind", "fields", "kept"),
    [
        ("began_again", {"trial": 0, "ignored": 2}, 0),
        ("budgeted", {"trial": 0, "key": "epochs", "budget": 9}, 0),
        ("reopened", {"trial": 0, "code": 0}, 0),
        ("launched", {"rerunning": [0]}, 0),
        (
            "cloned",
            {"trial": 0, "donor": 1, "step": 2, "point": {}, "params": {}, "overrides": []},
            2,
        ),
    ],
)
def test_the_state_the_history_and_the_lineage_agree_after_a_rewind(tmp_path, kind, fields, kept):
    journal = Journal(tmp_path).launch()
    for trial in (journal.create(), journal.create()):
        journal.start(trial)
        for _ in range(3):
            journal.report(trial, {"loss": trial})
    journal.note(kind, **fields)
    history = read_history(tmp_path)
    steps = list(range(1, kept + 1))
    assert [step for step, _ in history.state.trials[0].scores] == steps
    assert [step.number for step in history.steps[0]] == steps
    assert list(read_lineage(tmp_path, 0).reports) == steps


def test_inherited_steps_belong_to_the_lineage_but_not_to_the_history(tmp_path):
    journal = Journal(tmp_path).launch()
    trial = journal.create()
    journal.note("inherited", trial=trial, reports=[(step, {"loss": 9}) for step in (1, 2, 3)])
    journal.start(trial, step=2)
    journal.report(trial, {"loss": 1})
    assert [one["loss"] for one in read_lineage(tmp_path, trial).reports.values()] == [9, 9, 1]
    assert [step.number for step in read_history(tmp_path).steps[trial]] == [3]
