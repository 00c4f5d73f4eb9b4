import errno

import pytest

from hetero.record.checkpoints import Checkpoints
from hetero.record.files import DiskFull
from hetero.record.trial_files import TrialFiles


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


def test_trimming_spares_other_trials_and_the_tasks_own_files(tmp_path):
    one, ten = Checkpoints(tmp_path, 1), Checkpoints(tmp_path, 10)
    for checkpoints, step in [(one, 1), (one, 2), (ten, 1)]:
        checkpoints.write(step, saving("x"))
    (own := tmp_path / "checkpoints" / "last.ckpt").touch()
    one.keep_only([2, None])
    assert (one.steps(), ten.steps(), own.exists()) == ([2], [1], True)


def test_an_adopted_checkpoint_outlives_the_donors(tmp_path):
    donor, clone = Checkpoints(tmp_path / "0", 0), Checkpoints(tmp_path / "1", 1)
    donor.write(4, saving("weights"))
    clone.adopt(donor, 4)
    donor.keep_only([])
    assert (clone.path(4) / "state").read_text() == "weights"


@pytest.mark.parametrize(("keep", "kept"), [(0, []), (1, [3]), (3, [1, 2, 3])])
def test_only_the_best_finished_trials_keep_checkpoints(sweep, keep, kept):
    sweep.launch(directions=["maximize"])
    retention, stores = TrialFiles(sweep.folder, keep), []
    for ending in [("failed",), ("pruned", 9), ("completed", 1), ("completed", 2)]:
        trial = sweep.whole_trial(*ending)
        stores.append(Checkpoints(sweep.folder / trial.folder, trial.number))
        stores[-1].write(1, saving("x"))
        retention.add_ended(trial)
        retention.trim(sweep.state.objective)
    assert [store.trial for store in stores if store.steps()] == kept
