"""One suite for all three backends, so that the simulated and the local one stay true to Ray's."""

from dataclasses import replace

import pytest

from hetero.cluster.connection import environment
from hetero.cluster.session import ray_backend
from hetero.config.cluster import Request
from hetero.engine.backend import Kill
from hetero.placement.capacity.ledger import Ledger
from hetero.worker.messages import Leave, LeaveAnswer, Recorded, Save, SaveAnswer, Stop
from simulation.backend import SimulatedBackend, SimulatedJob
from simulation.scenario import machine
from simulation.world import Task, World
from tests.harness import Project
from tests.node.rig import FREE, GROUP, JUDGED, Driver, locally, real_jobs

# Trial 1 raises in its second step, and trial 2 never offers a checkpoint.
STEPS, RAISES, NEVER_SAVES = 4, 1, 2
TASK = f"""
def task(cfg):
    context = hetero.get_context()
    assert not context.checkpoint or (context.checkpoint / "weights").read_text() == "0"
    save = None if context.trial == {NEVER_SAVES} else lambda to: (to / "weights").write_text("0")
    for step in range(context.step + 1, {STEPS} + 1):
        if (context.trial, step) == ({RAISES}, 2):
            raise ValueError("no")
        hetero.report({{"loss": abs(step - 2)}}, save=save, total={STEPS})
"""


class Same(Task):
    gives_total = True

    def length(self, trial):
        return STEPS

    def metrics(self, trial, point, step):
        return {"loss": abs(step - 2)}

    def saves(self, trial, step):
        return trial != NEVER_SAVES

    def error(self, trial, step, placement):
        return "ValueError: no" if (trial, step) == (RAISES, 2) else None


@pytest.fixture
def simulated():
    world = World([machine("m", "A", 2)], Same())
    ledger = Ledger(world.nodes.values(), [GROUP])
    return SimulatedBackend(world), ledger, lambda *_: SimulatedJob(Request())


@pytest.fixture(scope="class")
def local(tmp_path_factory):
    with locally(Project(tmp_path_factory.mktemp("project")).app(TASK)) as opened:
        yield opened


@pytest.fixture(scope="class")
def on_copies(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project")).app(TASK)
    with locally(project, shares_the_disk=False) as opened:
        yield opened


@pytest.fixture(scope="module")
def on_ray(new_project, ray_lab):
    spec, job_for = real_jobs(new_project(on_ray=True).app(TASK))
    with environment(ray_lab.environment), ray_backend(spec) as backend:
        yield backend, backend.pool.ledger, job_for


class Contract:
    def test_a_reservation_is_granted_with_a_card_for_each_worker(self, driver):
        granted = driver.reserve(workers=2)
        assert sorted(slot.cards for slot in granted.placement.slots) == [("0",), ("1",)]

    def test_what_is_released_can_be_reserved_again_in_another_size(self, driver):
        for workers in (2, 1, 2):
            assert len(driver.reserve(workers=workers).placement.slots) == workers
            driver.backend.release(0)

    def test_an_unjudged_task_runs_ahead_and_all_its_reports_come_before_its_end(self, driver):
        driver.start(FREE)
        heard, result = driver.to_the_end()
        assert (heard, result.how, driver.checkpoints.steps()) == ([1, 2, 3, 4], "returned", [])

    def test_a_task_waits_at_a_rung_and_is_stopped_in_that_report(self, driver):
        driver.start(replace(FREE, rungs=(2,)))
        assert [driver.next().step, driver.next().step] == [1, 2] and not driver.listen(0.3)
        driver.tell(Stop())
        heard, result = driver.to_the_end()
        assert (heard, result.how, result.detail) == ([], "stopped", None)

    def test_the_wait_for_the_driver_comes_with_the_next_report_or_the_end(self, driver):
        driver.start(replace(FREE, rungs=(1, 4)))
        assert driver.next().waited == 0 and not driver.listen(0.4)
        driver.tell(Recorded(1))
        assert [driver.next().waited > 0.2, driver.next().step, driver.next().step] == [True, 3, 4]
        assert not driver.listen(0.4)
        driver.tell(Recorded(4))
        assert driver.to_the_end()[1].waited > 0.2

    @pytest.mark.parametrize(("trial", "step"), [(0, 1), (NEVER_SAVES, None)])
    def test_a_save_is_answered_once_the_checkpoint_is_whole(self, driver, trial, step):
        driver.start(JUDGED, trial)
        assert driver.next().can_save == bool(step)
        driver.tell(Save())
        assert driver.next() == SaveAnswer(step)
        assert driver.checkpoints.steps() == [step] * bool(step) and not driver.listen(0.2)

    def test_a_task_that_leaves_goes_on_from_its_checkpoint(self, driver):
        driver.start(JUDGED)
        driver.next()
        driver.tell(Leave(), Recorded(1))
        heard, result = driver.to_the_end()
        assert (heard, result.how, driver.checkpoints.steps()) == ([LeaveAnswer()], "stopped", [1])
        driver.start(replace(FREE, leave_at=3), step=1)
        assert driver.to_the_end(acknowledge=True)[0] == [2, 3, LeaveAnswer()]

    def test_a_halted_task_saves_only_once_its_step_is_recorded(self, driver):
        driver.start(JUDGED)
        driver.next()
        driver.tell(Stop(save=True))
        assert not driver.listen(0.3) and not driver.checkpoints.steps()
        driver.tell(Recorded(1))
        assert driver.to_the_end()[1].how == "stopped" and driver.checkpoints.steps() == [1]

    @pytest.mark.parametrize(("keep", "kept"), [(None, [2, 4]), (1, [1, 2, 4])])
    def test_the_latest_the_best_and_an_offered_checkpoint_are_kept(self, driver, keep, kept):
        driver.start(replace(FREE, leave_at=1))
        driver.to_the_end(acknowledge=True)
        driver.start(replace(FREE, keep_best=True, keep=keep), step=1)
        driver.to_the_end(acknowledge=True)
        assert driver.checkpoints.steps() == kept

    def test_a_report_after_max_t_stops_the_task(self, driver):
        driver.start(replace(FREE, max_t=2))
        heard, result = driver.to_the_end()
        assert (heard, result.how) == ([1, 2], "stopped")

    def test_an_error_ends_the_attempt(self, driver):
        driver.start(FREE, RAISES)
        heard, result = driver.to_the_end()
        assert (heard, result.how, result.detail) == ([1], "raised", "ValueError: no")

    def test_a_killed_attempt_ends_as_a_crash(self, driver):
        driver.start(JUDGED)
        driver.next()
        driver.tell(Kill())
        assert driver.to_the_end()[1].how == "crashed"

    def test_nothing_is_heard_of_a_released_attempt(self, driver):
        driver.start(JUDGED)
        driver.next()
        driver.tell(Recorded(1))
        driver.backend.release(0)
        assert not driver.listen(0.3)


class TestSimulated(Contract):
    @pytest.fixture
    def driver(self, simulated, tmp_path):
        return Driver(*simulated, tmp_path)


class TestLocal(Contract):
    @pytest.fixture
    def driver(self, local, tmp_path):
        yield Driver(*local, tmp_path)
        local[0].clear()


class TestWithoutSharedDisk(Contract):
    @pytest.fixture
    def driver(self, on_copies, tmp_path):
        yield Driver(*on_copies, tmp_path)
        on_copies[0].clear()


@pytest.mark.ray
class TestRay(Contract):
    @pytest.fixture
    def driver(self, on_ray, tmp_path):
        yield Driver(*on_ray, tmp_path)
        on_ray[0].clear()

    def test_a_grant_names_the_card_that_ray_has_picked_whichever_was_planned(self, driver):
        slots = [driver.reserve(trial).placement.slots[0] for trial in (0, 1)]
        assert sorted(slot.cards for slot in slots) == [("0",), ("1",)]
