"""The views of folders that `hetero continue` has made."""

import pytest

import hetero
from hetero.errors import UsageError
from hetero.record.state import read_state
from hetero.views.table import make_table
from hetero.views.terminal.summary import summary
from tests.views.journals import Journal


def continued(folder, origin, loss, start=3):
    """It takes over trial 0, whose best step was the second, and makes one step."""
    continues = {"folder": str(origin), "trial": 0, "seed": 0, "overrides": ["model=a"]}
    journal = Journal(folder, continues=continues).launch(["model"], score="best")
    trial = journal.create({"model": "a"})
    journal.note("inherited", trial=trial, reports=[[2, {"loss": 1.0}], [3, {"loss": 2.0}]])
    journal.start(trial, step=start)
    journal.report(trial, {"loss": loss})
    journal.end(trial, min(loss, 1.0))
    return journal.finish()


def told(folder):
    return [" ".join(summary(read_state(folder), folder)), make_table(folder, ["model"])]


def test_every_view_says_that_the_result_is_an_inherited_step(tmp_path):
    folder = continued(tmp_path / "longer", tmp_path / "first", 5.0)
    words = "that of step 2, which was trained before the trial was taken over at step 3"
    assert all(words in text for text in told(folder))
    with pytest.warns(UserWarning, match=words):
        assert hetero.load(folder).best.value == 1


@pytest.mark.parametrize("start", [3, 0])
def test_a_result_of_the_trials_own_has_no_notice(tmp_path, start):
    folder = continued(tmp_path / "longer", tmp_path / "first", 0.5, start)
    assert not any("taken over" in text for text in told(folder))


@pytest.fixture
def first(tmp_path):
    journal = Journal(tmp_path / "first").launch(["model"], score="best")
    journal.run({"model": "a"}, 1.0)
    return journal.finish()


@pytest.mark.parametrize("select", ["auto", "best", "mean"])
def test_one_training_never_counts_twice_in_a_cell(tmp_path, first, select):
    longer, sibling = (continued(tmp_path / name, first, 0.5) for name in ("longer", "sibling"))
    longest = continued(tmp_path / "longest", longer, 0.25)
    for folders in ([first, longer], [sibling, longer], [longest, first]):
        with pytest.raises(UsageError, match="would count twice"):
            make_table(folders, ["model"], select=select)


def test_a_continued_folder_is_known_beside_an_origin_that_was_moved(tmp_path, first):
    longer = continued(tmp_path / "longer", "/elsewhere/first", 0.5)
    with pytest.raises(UsageError, match="shares its first steps with trial 0 of"):
        make_table([first, longer], ["model"])


def test_a_continued_folder_is_shown_apart_from_its_origin_with_a_notice(tmp_path, first):
    longer = continued(tmp_path / "longer", first, 0.5)
    words = "is no independent run: it continues trial 0 of first"
    assert words in make_table([first, longer], ["model"], ["sweep"])
    with pytest.warns(UserWarning, match=words):
        assert hetero.load(first, longer).scores["value"].tolist() == [1, 0.5]
