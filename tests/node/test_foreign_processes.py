import os
import subprocess
import sys

import pytest

from hetero.node.card_monitor import ForeignProcesses

# No process has an id above 2**22, so these stand for the host's ids in a container.
HOSTS, OTHER = 2**23, 2**23 + 1


@pytest.fixture
def rank():
    command = [sys.executable, "-c", "input()  # hetero.worker.processes.template"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        yield process.pid
        process.kill()


def test_only_processes_that_ray_doesnt_count_are_foreign(rank):
    assert ForeignProcesses().measure({rank: 5}, ranks=1) is None
    assert ForeignProcesses().measure({rank: 5, os.getpid(): 7}, ranks=1) == 7
    assert ForeignProcesses().measure({os.getpid(): 0}, ranks=0) == 0


def test_in_a_container_a_process_that_came_with_a_trial_is_taken_for_its_own():
    card = ForeignProcesses()
    assert card.measure({HOSTS: 7}, ranks=0) == 7
    for ranks in (1, 1, 0):
        assert card.measure({HOSTS: 7, OTHER: 5}, ranks) == 7
    assert card.measure({HOSTS: 7, OTHER: 5}, ranks=0) == 12
    assert card.measure({}, ranks=0) is None


def test_a_rank_that_has_just_ended_is_no_outsider(rank):
    card = ForeignProcesses()
    assert [card.measure(found, 1) for found in ({rank: 5}, {rank: 5, HOSTS: 5})] == [None, None]
