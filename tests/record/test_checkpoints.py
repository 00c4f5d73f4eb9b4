import errno

import pytest

from hetero.record.checkpoints import Checkpoints, TooLarge
from hetero.record.checkpoints.store import CheckpointStore
from hetero.record.files import DiskFull
from hetero.record.state import SweepState
from hetero.record.trial import TrialState


def saving(text, then=None):
    def save(folder):
        (folder / "state").write_text(text)
        if then:
            raise then

    return save


def test_a_checkpoint_is_absent_while_it_is_written(tmp_path):
    checkpoints, seen = Checkpoints(tmp_path, 0), []
    checkpoints.write(3, lambda folder: seen.extend(checkpoints.steps()))
    assert (seen, checkpoints.steps()) == ([], [3])


def test_a_failed_save_leaves_the_earlier_checkpoint_and_nothing_else(tmp_path):
    checkpoints = Checkpoints(tmp_path, 0)
    checkpoints.write(1, saving("whole"))
    with pytest.raises(RuntimeError):
        checkpoints.write(1, saving("half", RuntimeError()))
    assert [file.read_text() for file in tmp_path.rglob("state")] == ["whole"]


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EDQUOT])
def test_a_full_disk_is_told_from_the_tasks_own_error(tmp_path, code):
    with pytest.raises(DiskFull):
        Checkpoints(tmp_path, 0).write(1, saving("half", OSError(code, "full")))


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("[enforce fail at inline_container.cc:672] . unexpected pos 704 vs 598"),
        Exception("Error while serializing: I/O error: Disk quota exceeded (os error 122)"),
    ],
)
def test_a_failed_write_counts_as_the_quotas_also_once_the_room_is_back(tmp_path, error):
    with pytest.raises(DiskFull, match="quota") as raised:
        Checkpoints(tmp_path, 0).write(1, saving("half", error))
    assert raised.value.errno == errno.EDQUOT


def test_a_quota_is_looked_for_while_the_unfinished_checkpoint_is_still_there(
    tmp_path, monkeypatch
):
    def fsync(_):
        if list(tmp_path.rglob("state")):
            raise OSError(errno.EDQUOT, "as NFS tells of it, late")

    monkeypatch.setattr("os.fsync", fsync)
    with pytest.raises(DiskFull, match="quota"):
        Checkpoints(tmp_path, 0).write(1, saving("half", ValueError("a library's own words")))
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_trimming_spares_other_trials_and_the_tasks_own_files(tmp_path):
    one, ten = Checkpoints(tmp_path, 1), Checkpoints(tmp_path, 10)
    for checkpoints, step in [(one, 1), (one, 2), (ten, 1)]:
        checkpoints.write(step, saving("x"))
    (own := tmp_path / "checkpoints" / "last.ckpt").touch()
    one.drop_superseded(latest=2, offered=None, best=None)
    assert (one.steps(), ten.steps(), own.exists()) == ([2], [1], True)


def test_an_adopted_checkpoint_outlives_the_donors(tmp_path):
    donor, clone = Checkpoints(tmp_path / "0", 0), Checkpoints(tmp_path / "1", 1)
    donor.write(4, saving("weights"))
    clone.adopt(donor, 4)
    donor.remove_all()
    assert (clone.path(4) / "state").read_text() == "weights"


@pytest.mark.parametrize(("keep", "kept"), [(0, []), (1, [3]), (3, [1, 2, 3])])
def test_only_the_best_finished_trials_keep_checkpoints(sweep, keep, kept):
    sweep.launch(directions=["maximize"])
    retention, stores = CheckpointStore(sweep.folder, sweep.state, keep), []
    for ending in [("failed",), ("pruned", 9), ("completed", 1), ("completed", 2)]:
        trial = sweep.whole_trial(*ending)
        stores.append(Checkpoints(sweep.folder / trial.folder, trial.number))
        stores[-1].write(1, saving("x"))
        retention.add_ended(trial)
        retention.trim(0)
    assert [store.trial for store in stores if store.steps()] == kept


@pytest.mark.parametrize(
    ("harm", "found"),
    [
        (lambda file: None, None),
        (lambda file: file.with_name("log").write_text("new"), None),
        (lambda file: file.write_text("weights and more"), None),
        (lambda file: file.write_text("wei"), "state has 3 of its 7 bytes"),
        (lambda file: file.write_text("weighTs"), "state has changed since it was saved"),
        (lambda file: file.unlink(), "state can't be read (No such file or directory)"),
    ],
)
def test_damage_is_found_also_in_a_checkpoint_that_was_handed_on(tmp_path, harm, found):
    donor, clone = Checkpoints(tmp_path / "0", 0), Checkpoints(tmp_path / "1", 1)
    donor.write(4, saving("weights"))
    clone.adopt(donor, 4)
    donor.remove_all()
    harm(clone.path(4) / "state")
    assert clone.damage(4) == found
    assert not list((tmp_path / "0").rglob("*.json"))


@pytest.mark.parametrize(("free", "error"), [(8, TooLarge), (3, DiskFull)])
def test_a_checkpoint_that_does_not_fit_is_to_blame_unless_the_disk_is_nearly_full(
    tmp_path, monkeypatch, free, error
):
    monkeypatch.setattr("hetero.record.checkpoints.free_bytes", lambda folder: (free, 40))
    with pytest.raises(error):
        Checkpoints(tmp_path, 0).write(1, saving("x" * free, OSError(errno.ENOSPC, "full")))


@pytest.mark.parametrize(
    ("operation", "left"),
    [
        (lambda own: own.drop_superseded(latest=4, offered=3, best=1), [1, 3, 4]),
        (lambda own: own.mirror([2, 4]), [2, 4]),
        (lambda own: own.roll_back(2), [1, 2]),
        (lambda own: own.discard(3), [1, 2, 4]),
        (lambda own: own.remove_all(), []),
    ],
)
def test_each_removal_leaves_what_is_still_needed(tmp_path, operation, left):
    checkpoints = Checkpoints(tmp_path, 0)
    for step in (1, 2, 3, 4):
        checkpoints.write(step, saving("x"))
    operation(checkpoints)
    assert checkpoints.steps() == left


def saved_trial(store, number, steps, saved):
    trial = TrialState(number, {}, {}, [], str(number), 0, steps=steps)
    for step in saved:
        store.of(trial).write(step, saving(f"weights of {number}"))
    return trial


def test_a_trial_never_goes_on_from_a_checkpoint_that_is_ahead_of_the_journal(tmp_path):
    store = CheckpointStore(tmp_path, SweepState(), keep=1)
    trial = saved_trial(store, 0, steps=2, saved=(2, 3))
    assert (store.usable_steps(trial), store.of(trial).steps()) == ([2], [2, 3])
    store.reclaim(trial)
    assert store.usable_steps(trial) == store.of(trial).steps() == [2]


def test_a_staged_clone_is_usable_at_once_but_only_reclaiming_installs_it(tmp_path):
    store = CheckpointStore(tmp_path, SweepState(), keep=1)
    donor = saved_trial(store, 0, steps=4, saved=(4,))
    trial = saved_trial(store, 1, steps=4, saved=(2, 4))
    store.stage_clone(trial, donor, 4)
    assert store.usable_steps(trial) == [2, 4]  # until the journal has the clone
    trial.clones = 1
    trial.inherited_step = 4
    before = sorted(tmp_path.rglob("*"))
    assert store.usable_steps(trial) == [4]
    assert sorted(tmp_path.rglob("*")) == before
    store.reclaim(trial)
    assert store.usable_steps(trial) == [4]
    assert [file.read_text() for file in (tmp_path / "1").rglob("state")] == ["weights of 0"]
