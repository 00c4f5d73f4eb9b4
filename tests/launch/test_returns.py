from types import SimpleNamespace

import pytest

from hetero.errors import UsageError
from hetero.launch.returns import JobReturns
from hetero.record.state import SweepState
from hetero.record.trial import Objective, TrialState


def refuse(overrides):
    raise UsageError("no config")


def test_a_return_value_that_does_not_load_raises_and_is_not_none(tmp_path, capsys):
    state = SweepState()
    state.objective = Objective(("loss",))
    state.trials[0] = TrialState(0, {}, {}, [], ".", 0, status="completed", values=(1.0,))
    (tmp_path / ".trial0-job.pickle").write_bytes(b"cgone_module\nModel\n.")
    study = SimpleNamespace(composer=SimpleNamespace(compose=refuse))
    [job] = JobReturns(tmp_path, state, study).jobs()
    assert "Trial 0 completed, but what it returned can't be loaded" in capsys.readouterr().err
    with pytest.raises(RuntimeError, match="No module named 'gone_module'"):
        _ = job.return_value
