import pytest

from hetero.engine.trial import TRANSITIONS, Phase, Trial
from hetero.record.trial import TrialState


def trial_after(*phases):
    trial = Trial(TrialState(7, {}, {}, [], "7", 0), search=None)
    for phase in phases:
        trial.enter(phase)
    return trial


def test_a_trial_can_end_in_any_phase_and_nothing_follows_that():
    assert {phase for phase in Phase if Phase.ENDED not in TRANSITIONS[phase]} == {Phase.ENDED}
    assert not TRANSITIONS[Phase.ENDED]


def test_a_transition_that_is_not_listed_is_refused_and_changes_nothing():
    trial = trial_after(Phase.PAUSED)
    with pytest.raises(RuntimeError, match="trial 7 can't go from PAUSED to RUNNING"):
        trial.enter(Phase.RUNNING)
    assert trial.phase is Phase.PAUSED


def test_a_phase_cannot_be_assigned():
    with pytest.raises(AttributeError):
        trial_after().phase = Phase.RUNNING
