"""How `scheduler=freeze_thaw` checks itself and is overruled, on the loop in simulated time."""

import statistics

import numpy
import pytest

from hetero.record.ranking import by_search
from hetero.search.freeze_thaw.model import Forecast
from hetero.search.freeze_thaw.search import FreezeThaw
from tests.engine.searching import Bowl, freeze_thaw


class Plain(Bowl):
    def loss(self, point, step):
        return abs(point["x"] - 0.7) + 1 / step


class Late(Bowl):
    """The order of the points turns round after step 8."""

    def loss(self, point, step):
        return abs(point["x"] - 0.7) * (1 if step > 8 else -1) + 30 / step


def test_where_early_steps_predict_the_end_a_few_audits_show_that(tmp_path):
    done = freeze_thaw(tmp_path, Plain()).run()
    audits = done.found("finishing", why="audit")
    assert 3 <= len(audits) <= 6 and len(done.having("pruned")) >= 20
    for audit in audits:
        assert done.trials[audit.trial].status == "completed"
        assert not any(e.step > audit.step for e in done.found("judged", trial=audit.trial))
    last = done.found("checked")[-1]
    assert (last.trusted_from, set(last.correlations)) == (1, {1})


@pytest.mark.parametrize(
    ("task", "options", "keys"),
    [
        (Late(), {}, {}),
        (Late(saves_every=0), {}, {}),
        (Late(reports=False), {"budget_key": "epochs"}, {"metric": None}),
        (Late(), {}, {"repeats": 2, "repeat_top": 2}),
        (Late(), {}, {"n_trials": 500, "time_budget": 1500}),
    ],
    ids=["plain", "no save", "budget_key", "repeat_top", "time_budget"],
)
def test_where_they_mislead_it_judges_later_and_still_finds_the_best(tmp_path, task, options, keys):
    done = freeze_thaw(tmp_path, task, options, **{"n_trials": 20, **keys}).run()
    last = done.found("checked")[-1]
    assert done.found("finishing", why="audit")
    assert last.trusted_from == 16 and last.correlations[0] == -1
    assert done.best.params["x"] == pytest.approx(0.7, abs=0.06)


def test_each_search_has_a_trust_of_its_own(tmp_path):
    class Either(Bowl):
        def loss(self, point, step):
            return (Late() if point["data"] else Plain()).loss(point, step)

    params = {"x": "interval(0,1)", "data": "0,1"}
    done = freeze_thaw(tmp_path, Either(), params=params, for_each=["data"], n_trials=14).run()
    assert [done.found("checked", search=n)[-1].trusted_from for n in (0, 1)] == [1, 16]
    for search in by_search(done.state):
        assert search.winners[0][0].params["x"] == pytest.approx(0.7, abs=0.1)


def test_a_resume_keeps_the_audits_and_the_trust(tmp_path):
    def course(done):
        audits = [(e.trial, e.why, e.step) for e in done.found("finishing")]
        return [(t.point, t.status) for t in done.trials], audits, done.found("checked")[-1].steps

    def sweep(name):
        return freeze_thaw(tmp_path / str(name), Late(), cards=(1,), n_trials=10)

    whole = sweep("whole").run()
    for event in (whole.found("finishing")[0], whole.found("checked", trusted_from=16)[0]):
        line = whole.events.index(event) + 1
        killed = sweep(line).run(kill_at=line).run()
        assert course(killed) == course(whole)
        assert killed.found("checked")[-1].trusted_from == 16


def test_a_search_that_had_ended_begins_no_audit_at_a_resume(tmp_path):
    done = freeze_thaw(tmp_path, Plain(), n_trials=12, scheduler={"name": "asha", "max_t": 24})
    assert done.run().having("pruned")
    done.settings = freeze_thaw(tmp_path, n_trials=12).settings
    done.events.clear()
    assert not done.run().found("started")


def test_the_search_follows_any_model_that_it_is_given(tmp_path, monkeypatch):
    class Oracle:
        """Knows that a lower x ends better, whatever the curves say."""

        def __init__(self, curves, encoding):
            self.curves = curves

        def forecast(self):
            mean = {n: 4 * curve.row[0] for n, curve in self.curves.of.items() if curve.rungs}
            return Forecast(mean, dict.fromkeys(mean, 0.1), self)

        def of_new(self, rows):
            return 4 * rows[:, 0], numpy.full(len(rows), 0.1)

        def distances_to_nearest(self, rows):
            return numpy.ones(len(rows))

        def observe(self, event):
            pass

        def refit(self):
            return None

    def build(settings, plan, refits):
        return FreezeThaw(settings, plan, model=Oracle)

    monkeypatch.setattr("tests.engine.searching.build_search", build)
    done = freeze_thaw(tmp_path, Plain(), n_trials=12).run()
    assert statistics.median(trial.params["x"] for trial in done.trials[7:]) < 0.05


def test_an_enqueued_point_runs_to_its_end_however_bad(tmp_path):
    done = freeze_thaw(tmp_path, Plain(), n_trials=12, enqueue=[{"x": 0.0}]).run()
    first = done.trials[0]
    assert (first.params["x"], first.status, first.finishing) == (0, "completed", "enqueued")
    assert not done.found("judged", trial=0)
