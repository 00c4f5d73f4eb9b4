import pytest

from hetero.record.state import read_state
from hetero.views.warnings import result_warnings
from tests.views.journals import Journal, on


def doubts_of(folder, trials, **launch):
    """Each trial is its params, its metrics and its status."""
    journal = Journal(folder).launch(keys=list(trials[0][0]), **launch)
    for number, (params, metrics, status) in enumerate(trials):
        journal.create(params)
        place = {"group": "cpu", "workers": [on("laptop")], "declared": False}
        journal.note("started", trial=number, step=0, **place)
        journal.note("reported", trial=number, step=1, metrics=metrics, total=params.get("epochs"))
        journal.note("ended", trial=number, status=status, values=[metrics["loss"]])
    journal.note("finished", outcome="done")
    return " ".join(result_warnings(read_state(folder)))


def grid(metrics, status=lambda x, y: "completed"):
    return [({"x": x, "y": y}, metrics(x, y), status(x, y)) for x in (1, 2) for y in (1, 2, 3)]


@pytest.mark.parametrize(
    ("trials", "idle"),
    [
        (grid(lambda x, y: {"loss": x}), "y"),
        (grid(lambda x, y: {"loss": x, "seconds": y / 7, "y": y}), "y"),
        ([({"x": n / 9, "y": n}, {"loss": 1}, "completed") for n in range(3)], "x, y"),
        (grid(lambda x, y: {"loss": x + (y == 3)}), None),
        (grid(lambda x, y: {"loss": x * (x == 2) * y}), None),
        (grid(lambda x, y: {"loss": x, "accuracy": y}), None),
        (grid(lambda x, y: {"loss": x}, lambda x, y: "pruned" if y == 3 else "completed"), None),
        (grid(lambda x, y: {"loss": x}, lambda x, y: "failed" if y == 3 else "completed"), None),
    ],
)
def test_a_key_is_named_only_if_all_of_its_values_gave_the_same_results(tmp_path, trials, idle):
    said = doubts_of(tmp_path, trials)
    assert said.startswith(f"All values of {idle} gave") if idle else not said


@pytest.mark.parametrize(
    ("epochs", "named"), [((9, 20), True), ((5, 20), False), ((None, 20), False)]
)
def test_max_t_is_named_only_if_it_cuts_every_trial_short(tmp_path, epochs, named):
    trials = [({"epochs": n}, {"loss": n or 0}, "completed") for n in epochs]
    assert ("max_t is 5" in doubts_of(tmp_path, trials, max_t=5)) == named
