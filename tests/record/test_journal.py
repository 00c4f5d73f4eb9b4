import errno
import json
import math
import os
from contextlib import closing

import pytest

from hetero.errors import UsageError
from hetero.record.events import Ended, Reported, Warned
from hetero.record.journal import JOURNAL, Journal, read_events
from hetero.record.manifest import MANIFEST, read_manifest, write_manifest

LINE = b'{"event": "warned", "time": 1, "text": "a"}\n'
EVENT = Warned(time=1, text="a")


def append(folder, event):
    with closing(Journal(folder)) as journal:
        journal.write(event)


def test_events_come_back_as_written_from_strict_json(tmp_path):
    event = Ended(status="nan", values=[math.nan, -math.inf, 0.0], error="é\n\udc80")
    append(tmp_path, event)
    assert repr(list(read_events(tmp_path))) == repr([event])
    json.loads((tmp_path / JOURNAL).read_text(), parse_constant=pytest.fail)


@pytest.mark.parametrize("torn", [b'{"eve', LINE.strip(), b"\0" * 70_000], ids=len)
def test_a_torn_last_line_is_passed_over_and_cut_on_append(tmp_path, torn):
    (tmp_path / JOURNAL).write_bytes(LINE + torn)
    assert list(read_events(tmp_path)) == [EVENT]
    append(tmp_path, EVENT)
    assert (tmp_path / JOURNAL).read_bytes() == LINE * 2


@pytest.mark.parametrize("line", [b'{"eve', b"[]", b'{"event": 1}', b"\xff\xfe\xfd", b""])
def test_other_damage_is_named_by_its_line(tmp_path, line):
    (tmp_path / JOURNAL).write_bytes(LINE + line + b"\n" + LINE)
    with pytest.raises(UsageError, match="damaged at line 2"):
        list(read_events(tmp_path))


def test_a_write_that_fills_the_disk_leaves_no_half_line(tmp_path, monkeypatch):
    append(tmp_path, EVENT)
    write = os.write

    def half(file, data):
        write(file, data[:5])
        raise OSError(errno.ENOSPC, "full")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="full"):
        patch.setattr(os, "write", half)
        append(tmp_path, EVENT)
    assert (tmp_path / JOURNAL).read_bytes() == LINE


def test_a_line_waits_for_the_room_that_a_failed_checkpoint_gives_back(tmp_path, monkeypatch):
    errors = [OSError(errno.EDQUOT, "quota")] * 3
    write = os.write

    def later(file, data):
        if errors:
            raise errors.pop()
        return write(file, data)

    with monkeypatch.context() as patch:
        patch.setattr(os, "write", later)
        patch.setattr("hetero.record.journal.PASSING_SECONDS", 600)
        append(tmp_path, EVENT)
    assert (tmp_path / JOURNAL).read_bytes() == LINE


def test_a_manifest_comes_back_with_its_format(tmp_path):
    manifest = {"command": None, "identity": {"é": 1}, "code": []}
    write_manifest(tmp_path, manifest)
    assert read_manifest(tmp_path) == {"format": 3, **manifest}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "not a sweep's folder"),
        ("{", "damaged"),
        ("[]", "damaged"),
        ('{"format": 1}', "damaged.*command"),
        ('{"format": 99}', "format 99.*Upgrade"),
    ],
)
def test_a_bad_manifest_is_refused(tmp_path, text, message):
    if text:
        (tmp_path / MANIFEST).write_text(text)
    with pytest.raises(UsageError, match=message):
        read_manifest(tmp_path)


@pytest.mark.parametrize(
    "value", [0.1 + 0.2, 5e-324, -0.0, 1e308, 10**400, "\udc80", "${x}", {"$float": "1"}], ids=ascii
)
def test_the_quick_parser_and_its_fallback_give_each_value_back_exactly(tmp_path, value):
    event = Reported(step=1, metrics={"value": value})
    append(tmp_path, event)
    assert repr(list(read_events(tmp_path))) == repr([event])


def test_unknown_fields_are_dropped_and_a_missing_one_is_damage(tmp_path):
    (tmp_path / JOURNAL).write_bytes(LINE.replace(b"}", b', "kind": "later"}'))
    assert [vars(event) for event in read_events(tmp_path)] == [vars(EVENT)]
    (tmp_path / JOURNAL).write_bytes(LINE.replace(b'"text"', b'"later"'))
    with pytest.raises(UsageError, match="damaged at line 1"):
        list(read_events(tmp_path))
