"""What an agent does when ranks, its template or a disk misbehave. Its ranks are real."""

import asyncio
import errno
from pathlib import Path

import psutil
import pytest

from hetero.engine.backend import Kill
from hetero.node.agent import Agent
from hetero.node.attempt import ReportQueue, combine
from hetero.node.transfer import BATCH_BYTES, Disk
from hetero.worker.messages import Recorded, Remark, Result, StepReport, Stop
from tests.harness import Project, alive, wait_until
from tests.node.rig import FREE, JUDGED, Driver, locally

# A test says in `run_id` what its trial is to do.
TASK = f"""
import atexit, psutil, signal

def task(cfg):
    context = hetero.get_context()
    what = context.run_id
    if what == "hangs at exit":
        atexit.register(time.sleep, 600)
        raise ValueError("no")
    if what == "rank 1 raises":
        assert context.rank == 0, "it is rank 1"
        time.sleep(600)
    if what == "crashes":
        signal.raise_signal(signal.SIGKILL)
    if what == "writes":
        (context.folder / "large").write_bytes(bytes({BATCH_BYTES + 1}))
    facts = dict(pid=os.getpid(), template=psutil.Process().parent().ppid(), folder=str(context.folder))
    hetero.report({{"loss": 1, **facts}}, save=lambda folder: None)
    if what == "is terminated":
        signal.raise_signal(signal.SIGTERM)
        hetero.report({{"loss": 1}}, save=lambda folder: None)
    if what == "sleeps":
        time.sleep(600)
"""


@pytest.fixture(scope="class")
def opened(request, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project")).app(TASK)
    with locally(project, request.cls.shares_the_disk) as backend:
        yield backend


@pytest.fixture
def driver(opened, tmp_path):
    yield Driver(*opened, tmp_path)
    opened[0].clear()


class TestRanks:
    shares_the_disk = True

    @pytest.mark.parametrize(("order", "how"), [(Stop(), "stopped"), (Kill(), "crashed")])
    def test_a_rank_gets_an_order_that_came_before_its_fork(self, driver, monkeypatch, order, how):
        async def slowly(agent, warm=Agent.warm):
            await asyncio.sleep(0.3)
            return await warm(agent)

        monkeypatch.setattr(Agent, "warm", slowly)
        driver.start(JUDGED)
        driver.tell(order)
        assert driver.to_the_end()[1].how == how

    def test_a_released_rank_is_killed(self, driver):
        driver.start(FREE, run_id="sleeps")
        pid = driver.next().metrics["pid"]
        driver.backend.release(0)
        wait_until(lambda: not alive(pid), seconds=30)

    def test_a_task_that_can_save_does_so_in_its_next_report_after_a_sigterm(self, driver):
        driver.start(FREE, run_id="is terminated")
        heard, result = driver.to_the_end(acknowledge=True)
        assert (heard, result.detail, driver.checkpoints.steps()) == ([1, 2], "SIGTERM", [2])

    def test_a_failed_tasks_exit_handlers_get_only_so_long(self, driver, monkeypatch):
        monkeypatch.setattr("hetero.node.agent.EXIT_SECONDS", 0.1)
        driver.start(FREE, run_id="hangs at exit")
        assert driver.to_the_end()[1].detail == "ValueError: no"

    def test_the_other_ranks_of_one_that_fails_are_ended(self, driver, monkeypatch):
        monkeypatch.setattr("hetero.node.attempt.PEER_SECONDS", 0.1)
        driver.start(FREE, workers=2, run_id="rank 1 raises")
        assert driver.to_the_end()[1].detail == "rank 1: AssertionError: it is rank 1"

    @pytest.mark.parametrize("lack", [None, errno.EDQUOT])
    def test_a_crash_is_put_down_to_a_quota_that_is_full(self, driver, monkeypatch, lack):
        monkeypatch.setattr("hetero.node.agent.lack_of_room", lambda folder: lack)
        driver.start(FREE, run_id="crashes")
        result = driver.to_the_end()[1]
        assert (result.how, result.disk_full, result.over_quota) == ("crashed", *[bool(lack)] * 2)

    def test_a_template_that_has_died_is_replaced(self, driver):
        driver.start(FREE)
        template = psutil.Process(driver.next().metrics["template"])
        driver.to_the_end()
        template.kill()
        wait_until(lambda: not alive(template.pid))
        driver.start(FREE)
        assert driver.to_the_end()[1].how == "returned"


class TestCopies:
    shares_the_disk = False

    def test_an_attempt_that_was_given_up_sends_no_more_files(self, driver, tmp_path):
        driver.start(JUDGED, run_id="writes")
        copy = Path(driver.next().metrics["folder"])
        assert (copy / "large").exists()
        driver.backend.release(0)
        wait_until(lambda: not copy.exists())
        assert not (tmp_path / "large").exists()

    @pytest.mark.parametrize("code", [errno.ENOSPC, errno.EDQUOT])
    def test_the_drivers_full_disk_is_not_held_against_the_node(
        self, driver, monkeypatch, tmp_path, code
    ):
        def write(disk, root, pieces, chunks, write=Disk.write):
            if tmp_path.is_relative_to(root):
                raise OSError(code, "full")
            write(disk, root, pieces, chunks)

        monkeypatch.setattr(Disk, "write", write)
        monkeypatch.setattr("hetero.node.sync.SEND_SECONDS", 0.01)
        driver.start(FREE, run_id="writes")
        result = driver.to_the_end()[1]
        assert (result.how, result.disk_full, result.node_full) == ("lost", True, False)
        assert result.detail.endswith(f"[Errno {code}] full")
        assert result.over_quota == (code == errno.EDQUOT)


def test_the_error_that_is_shown_is_not_its_echo_in_another_rank():
    echo = Result("raised", detail="RuntimeError: Connection closed by peer")
    results = {0: echo, 1: Result("raised", detail="ValueError: no")}
    assert combine(results).detail == "rank 1: ValueError: no"


def test_a_report_is_acknowledged_once_and_only_after_it_has_been_taken():
    told = []
    queue = ReportQueue(
        told.append, [Remark("hello"), StepReport(1, {}, 0.0, False), StepReport(2, {}, 0.0, False)]
    )
    queue.take()
    queue.acknowledge()
    assert told == []
    queue.take()
    assert queue.owes_answer
    queue.acknowledge()
    queue.acknowledge()
    assert (told, len(queue), queue.owes_answer) == ([Recorded(1)], 1, False)
