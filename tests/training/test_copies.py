import numpy as np
import pytest

from hetero.record.code.snapshot import MARKER, take_snapshot
from hetero.training import ExperimentError
from hetero.training.data import load_bundled, load_csv, load_npz
from hetero.training.data.arrays import Labelled, split
from hetero.worker.script import top

RNG = np.random.RandomState(0)
X = RNG.normal(size=(60, 3)).round(3)
Y = np.arange(60) % 2


def rows_of(parts):
    return [{row.tobytes() for row in np.asarray(x)} for x in parts]


def are_apart(parts):
    sets = rows_of(parts)
    return all(sets) and sum(map(len, sets)) == len(set().union(*sets))


@pytest.mark.parametrize("regression", [False, True])
@pytest.mark.parametrize("times", [2, 30])
def test_copies_go_where_their_row_would_go_alone(regression, times):
    once = split(Labelled(X, Y), 0.2, 0, 0.2, regression)
    often = split(Labelled(np.tile(X, (times, 1)), np.tile(Y, times)), 0.2, 0, 0.2, regression)
    assert rows_of(part.x for part in often) == rows_of(part.x for part in once)
    assert [len(part.y) for part in often] == [36 * times, 12 * times, 12 * times]


def test_equal_images_with_other_labels_stay_together(tmp_path):
    images = RNG.randint(0, 255, (60, 4, 4), dtype=np.uint8)
    np.savez(tmp_path / "a.npz", x=np.concatenate([images, images]), y=np.concatenate([Y, 1 - Y]))
    assert are_apart(part.tensors[0] for part in load_npz(tmp_path / "a.npz", test_fraction=0.2))


def test_rows_that_differ_only_in_a_dropped_column_or_a_spelling_are_copies(tmp_path):
    lines = [f"{n},{X[n % 60, 0]:.{3 + n // 60}f},{X[n % 60, 1]},{Y[n % 60]}" for n in range(180)]
    (tmp_path / "a.csv").write_text("\n".join(["id,a,b,kind", *lines]))
    parts = load_csv(tmp_path / "a.csv", "kind", drop=["id"], test_fraction=0.2)
    assert are_apart(part.tensors[0] for part in parts)


def test_the_twin_flowers_of_iris_stay_together():
    for seed in range(8):
        parts = load_bundled("iris", split_seed=seed, test_fraction=0.2)
        assert are_apart(part.tensors[0] for part in parts)


@pytest.mark.parametrize("x", [RNG.randint(0, 3, (400, 2)), np.eye(6)[RNG.randint(0, 6, 400)]])
def test_a_table_of_few_possible_rows_is_split_row_by_row(x):
    training, validation = split(Labelled(x, np.arange(400) % 2), 0.2, 0)
    assert len(validation.y) == 80
    assert rows_of([validation.x]) == rows_of([training.x])


def test_too_few_different_rows_are_refused():
    with pytest.raises(ExperimentError, match="copies of only 2 different"):
        split(Labelled(np.tile(X[:2], (3, 1)), np.tile(Y[:2], 3)), 0.2, 0)


def test_a_sweep_that_split_copies_apart_goes_on_with_its_split(monkeypatch):
    remarks = []
    monkeypatch.setattr("hetero.training.data.copies.remark", remarks.append)
    monkeypatch.setattr(top, "_running", top.Top(is_of_old_sweep=True))
    copies = np.tile(X, (2, 1))
    _, numbers = split(Labelled(np.arange(120), np.tile(Y, 2)), 0.2, 0)
    _, validation = split(Labelled(copies, np.tile(Y, 2)), 0.2, 0)
    assert np.array_equal(validation.x, copies[numbers.x])
    assert "60 rows are copies" in remarks[0]


def test_a_snapshot_of_a_release_marks_its_sweep_and_later_snapshots_as_old(tmp_path):

    def launch(folder, name):
        (tmp_path / "project").mkdir(exist_ok=True)
        taken = take_snapshot(tmp_path / folder / name, [], [str(tmp_path / "project")], [])
        return top.as_first_launched(top.Top(), taken.snapshot).is_of_old_sweep

    (tmp_path / "old/code").mkdir(parents=True)
    (tmp_path / "old/code" / MARKER).touch()
    assert [launch("old", "code-1"), launch("new", "code")] == [True, False]
