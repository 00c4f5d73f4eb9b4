import pytest

from hetero.record.job_folders import JobFolders
from hetero.record.trial import TrialState


def folders_of(home, *trials):
    """Each trial is its subdir, its one override, and whether it is a repeat."""
    folders, names = JobFolders(home), []
    for number, (subdir, override, repeat) in enumerate(trials):
        names.append(folders.choose(home / subdir, number, [override], repeat))
        folders.add(TrialState(number, {}, {}, [override], names[-1], 0))
    return names


def test_different_points_share_a_folder_if_the_config_says_so(tmp_path):
    assert folders_of(tmp_path, ("a", "x=1", False), ("a", "x=2", False)) == ["a", "a"]


@pytest.mark.parametrize("repeat", [False, True])
@pytest.mark.parametrize(("subdir", "second"), [("x=1", "x=1-trial1"), (".", "trial1")])
def test_two_runs_of_one_point_never_share_a_folder(tmp_path, repeat, subdir, second):
    assert folders_of(tmp_path, *[(subdir, "x=1", repeat)] * 2) == [subdir, second]


@pytest.mark.parametrize("name", ["é" * 200, "x" * 256, "a\0b", "\ud800"], ids=range(4))
def test_a_name_that_no_disk_takes_becomes_a_distinct_one_that_can_be_made(tmp_path, name):
    names = folders_of(tmp_path, (f"{name}/run", "x=1", False), (f"{name}!/run", "x=2", False))
    for found in names:
        (tmp_path / found).mkdir(parents=True)
    assert len(set(names)) == 2


def test_a_job_folder_does_not_take_the_name_of_one_of_the_records_files(tmp_path):
    assert folders_of(tmp_path, ("results.csv", "x=1", False)) == ["results.csv-trial0"]
