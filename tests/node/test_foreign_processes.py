import os
import subprocess
import sys
from contextlib import ExitStack
from subprocess import PIPE

import pytest

from hetero.node.card_monitor import ForeignProcesses

# No process has an id above 2**22, so these stand for the host's ids in a container.
HOSTS, OTHER = 2**23, 2**23 + 1
OURS = {os.getpid()}


@pytest.fixture
def start():
    """Starts a child whose command ends in a program's name."""
    with ExitStack() as stack:

        def started(name):
            command = [sys.executable, "-uc", f"input(1)  # {name}"]
            process = stack.enter_context(subprocess.Popen(command, stdin=PIPE, stdout=PIPE))
            process.stdout.read(1)
            stack.callback(process.kill)
            return process.pid

        yield started


@pytest.fixture
def rank(start):
    return start("hetero.worker.processes.template")


def test_only_processes_that_ray_doesnt_count_are_foreign(rank):
    assert ForeignProcesses().measure({rank: 5}, 1, OURS) is None
    assert ForeignProcesses().measure({rank: 5, os.getpid(): 7}, 1, OURS) == 7
    assert ForeignProcesses().measure({os.getpid(): 0}, 0, OURS) == 0


@pytest.mark.parametrize("name", ["raylet", "hetero.worker.processes.template"])
def test_another_rays_job_and_a_sweep_without_claims_are_foreign(start, name):
    theirs = start(name)
    assert ForeignProcesses().measure({theirs: 20}, 0, {OTHER}) == 20
    assert ForeignProcesses().measure({theirs: 20}, 0, {theirs}) is None


def test_the_mps_server_is_no_colleague(start):
    assert ForeignProcesses().measure({start("nvidia-cuda-mps-server"): 9}, 1, set()) is None


def test_in_a_container_a_process_that_came_with_a_trial_is_taken_for_its_own():
    card = ForeignProcesses()
    assert card.measure({HOSTS: 7}, 0, OURS) == 7
    for ranks in (1, 1, 0):
        assert card.measure({HOSTS: 7, OTHER: 5}, ranks, OURS) == 7
    assert card.measure({HOSTS: 7, OTHER: 5}, 0, OURS) == 12
    assert card.measure({}, 0, OURS) is None


def test_a_rank_that_has_just_ended_is_no_outsider(rank):
    card = ForeignProcesses()
    looks = [card.measure(found, 1, OURS) for found in ({rank: 5}, {rank: 5, HOSTS: 5})]
    assert looks == [None, None]
