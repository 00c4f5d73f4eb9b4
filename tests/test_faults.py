from tests.faults import FAULTS, files_with
from tests.harness import ROOT


def test_each_fault_can_still_be_planted_and_names_a_file_of_tests():
    assert [fault.name for fault in FAULTS if len(files_with(fault.sound)) != 1] == []
    assert [fault.name for fault in FAULTS if not (ROOT / "tests" / fault.file).is_file()] == []
