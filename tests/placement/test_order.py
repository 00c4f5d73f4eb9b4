"""Which of the last trials starts first."""

from hetero.placement.rules.starts import MOST_TO_CHOOSE_FROM
from hetero.search.interface import FixedSearch, TrialSchedule
from tests.placement.rig import FAST, Job, Rig, node


def starts(monkeypatch, models, seconds, cards=2, in_any_order=True):
    """Each letter of `models` is a trial, and `seconds` has each letter's step time."""
    schedule = TrialSchedule(in_any_order=in_any_order)
    monkeypatch.setattr(FixedSearch, "schedule", lambda search, trial: schedule)
    rig = Rig(
        [node("fast", cards, cpu=cards)], [FAST], lambda job, *_: seconds[job.params["model"]]
    )
    rig.add(*(Job(5, params={"model": model}) for model in models)).run()
    return [event["trial"] for event in rig.found("started")]


def test_the_longest_goes_first_and_like_trials_keep_their_order(monkeypatch):
    order = starts(monkeypatch, "abcabc" + "abac", {"a": 10, "b": 30, "c": 90})
    assert order == [0, 1, 2, 5, 9, 4, 7, 3, 6, 8]


def test_a_small_difference_changes_nothing(monkeypatch):
    assert starts(monkeypatch, "abababaaab", {"a": 10, "b": 12}) == list(range(10))


def test_trials_that_are_over_in_a_moment_keep_their_order(monkeypatch):
    assert starts(monkeypatch, "abababaaab", {"a": 0.01, "b": 0.1}) == list(range(10))


def test_a_model_that_is_not_measured_waits_its_turn(monkeypatch):
    order = starts(monkeypatch, "abababaaac", {"a": 10, "b": 30, "c": 90})
    assert order == [0, 1, 3, 5, 2, 4, 6, 7, 8, 9]


def test_trials_keep_their_order_unless_their_search_lets_them_change_it(monkeypatch):
    order = starts(monkeypatch, "abababaaab", {"a": 10, "b": 90}, in_any_order=False)
    assert order == list(range(10))


def test_a_start_looks_only_so_far_down_a_long_line(monkeypatch):
    order = starts(monkeypatch, "ab" * 20 + "a" * 60 + "b", {"a": 10, "b": 30}, cards=40)
    assert order.index(100) == 101 - MOST_TO_CHOOSE_FROM
