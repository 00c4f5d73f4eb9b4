"""The file that keeps a task's return from being lost with its process."""

import os

from hetero.record.result_file import ResultFile, read_result_file, write_result_file

RESULT = ResultFile([0.5], None, [{"step": 3, "metrics": {"loss": 0.5}}], {"test": 1})


def test_a_kill_while_the_disk_is_waited_for_leaves_the_result(tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(os, "fsync", lambda _: seen.append(read_result_file(tmp_path, 7)))
    write_result_file(tmp_path, 7, RESULT)
    assert seen == [RESULT]


def test_a_file_that_is_torn_anywhere_reads_as_none(tmp_path):
    write_result_file(tmp_path, 7, RESULT)
    [file] = tmp_path.iterdir()
    for size in reversed(range(file.stat().st_size)):
        os.truncate(file, size)
        assert read_result_file(tmp_path, 7) is None
