"""Which reads the guard stops. Each step is a real fork under the filter, and they run in turn."""

import ctypes
import multiprocessing
import os
import pickle
import select
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest

from hetero.worker.context import Context
from hetero.worker.messages import Ending, RankSpec, ReportRules
from hetero.worker.shared_files import probes, seccomp, watching, write_log
from hetero.worker.shared_files.guard import FileGuard, result_after
from hetero.worker.shared_files.tracker import Overwritten


class Rank:
    """A process of a trial, which runs the functions that it is given, one at a time."""

    def __init__(self, folder, trial, steps, attempt="first", restored=False, subdir=None, top=int):
        context = Context(trial=trial, folder=folder / (subdir or str(trial)), step=int(restored))
        rules = ReportRules(checkpoint_every=1)
        spec = RankSpec(f"{attempt}/0", None, context, {}, b"", 0, rules, write_log=folder / "log")
        self._to_rank, to_supervisor = socket.socketpair()
        self._orders, orders = multiprocessing.Pipe()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                os.chdir(folder)
                top()
                watching.begin(spec, to_supervisor)
                for step in steps:
                    orders.recv()
                    orders.send(step())
            except BaseException as error:
                orders.send(error)
            finally:
                os._exit(0)
        to_supervisor.close()
        self._poll = select.poll()
        self._poll.register(self._orders, select.POLLIN)
        self.guard = FileGuard(self._to_rank, self._poll)

    def step(self):
        self._orders.send(None)
        while not self._orders.poll():
            for descriptor, events in self._poll.poll():
                if descriptor != self._orders.fileno():
                    self.guard.serve(descriptor, events)
        answer = self._orders.recv()
        if isinstance(answer, BaseException):
            raise answer
        return answer

    def close(self):
        os.kill(self._pid, 9)
        os.waitpid(self._pid, 0)
        self.guard.close()
        self._to_rank.close()


@pytest.fixture
def run(tmp_path):
    """Runs one function as a rank of a trial, and gives what it returns."""

    def run(trial, step, **options):
        with closing(Rank(tmp_path, trial, [step], **options)) as rank:
            return rank.step()

    return run


def write(text, path="best"):
    return lambda: Path(path).write_text(text)


def read(path="best"):
    return Path(path).read_text


def plain(save):
    return save, lambda path: float(Path(path).read_text())


def by_torch():
    import torch

    return torch.save, torch.load


def by_safetensors():
    import numpy as np
    from safetensors.numpy import load_file, save_file

    return lambda x, path: save_file({"w": np.array([x])}, path), lambda p: load_file(p)["w"][0]


def by_numpy():
    import numpy as np

    return lambda x, path: np.array([x]).tofile(path), lambda path: np.memmap(path, float, "r")[0]


def by_xgboost():
    import xgboost

    def save(x, path):
        data = xgboost.DMatrix([[0.0]], label=[0.0], nthread=1)
        model = xgboost.train({"nthread": 1}, data, 1)
        model.set_attr(x=str(x))
        model.save_model(path)

    return save, lambda path: float(xgboost.Booster({"nthread": 1}, model_file=path).attr("x"))


def by_a_temporary_name():
    def save(x, path):
        with tempfile.NamedTemporaryFile("w", dir=".", delete=False) as file:
            file.write(str(x))
        os.replace(file.name, path)

    return plain(save)


def by_a_renamed_folder():
    def save(x, path):
        folder = Path(tempfile.mkdtemp(dir="."))
        (folder / Path(path).name).write_text(str(x))
        shutil.rmtree(Path(path).parent)
        folder.rename(Path(path).parent)

    return plain(save)


def by_a_link():
    def save(x, path):
        Path(f"model{x}").write_text(str(x))
        Path(path).unlink(missing_ok=True)
        Path(path).symlink_to(Path(f"model{x}").resolve())

    return plain(save)


def by_a_child():
    def load(path):
        return float(subprocess.check_output(["cat", path]))

    return lambda x, path: subprocess.run(f"echo {x} > {path}", shell=True).returncode, load


@pytest.mark.parametrize(
    "library",
    [
        *(by_torch, by_safetensors, by_numpy, by_xgboost),
        *(by_a_temporary_name, by_a_renamed_folder, by_a_link, by_a_child),
    ],
)
def test_a_read_of_anothers_version_is_stopped_whoever_wrote_it(run, tmp_path, library):
    save, load = library()
    path = tmp_path / "ckpt" / "best.json"

    def save_on_the_way(x):
        path.parent.mkdir(exist_ok=True)
        save(x, "ckpt/best.json")

    run(0, lambda: save_on_the_way(1.0))
    assert run(0, lambda: load(str(path))) == 1
    run(1, lambda: save_on_the_way(2.0))
    with pytest.raises(Overwritten) as hit:
        run(0, lambda: load(str(path)))
    assert (hit.value.path, hit.value.trial, hit.value.by) == (str(path), 0, 1)
    assert run(1, lambda: load(str(path))) == 2


def test_torch_save_is_seen_without_the_filter(run, monkeypatch):
    monkeypatch.setenv(watching.SECCOMP_VARIABLE, "0")
    save, load = by_torch()
    run(0, lambda: save(1.0, "best"))
    assert run(0, lambda: load("best")) == 1
    run(1, lambda: save(2.0, Path("best")))
    assert result_of(run, lambda: load("best")).how == Ending.OVERWRITTEN


def result_of(run, step, **options):
    with pytest.raises(Overwritten) as hit:
        run(0, step, **options)
    return result_after(hit.value)


def test_a_file_is_taken_for_a_cache_until_a_trial_writes_it_again(run):
    run(0, write("a"))
    run(1, write("b"))
    result = result_of(run, read())
    assert (result.how, result.detail) == (Ending.OVERWRITTEN, None)
    assert run(0, read(), attempt="second") == "b"
    run(0, write("a"), attempt="second")
    run(2, write("c"))
    result = result_of(run, read(), attempt="second")
    assert result.how == Ending.OVERWRITTEN and "trial 2 has overwritten it" in result.detail


def test_a_trial_whose_file_was_overwritten_during_its_pause_is_not_restored(run, tmp_path):
    run(0, write("a"))
    run(0, write("aa"))
    run(1, write("b"))
    result = result_of(run, read(), attempt="second", restored=True)
    assert result.how == Ending.NOT_RESTORED and str(tmp_path / "best") in result.detail


def test_the_same_bytes_are_no_overwrite(run):
    for trial in (0, 1, 0, 1):
        run(trial, write("vocabulary"))
    assert run(0, read()) == "vocabulary"


def test_ranks_of_one_trial_share_their_files(run):
    run(0, write("a"))
    run(0, write("b"))
    assert run(0, read()) == "b"


def test_a_file_that_a_trial_has_removed_is_no_longer_its_own(run):
    run(0, write("a"))
    run(0, lambda: os.remove("best"))
    run(1, write("b"))
    assert run(0, read()) == "b"


def test_a_file_that_another_trial_has_removed_is_overwritten(run):
    run(0, write("a"))
    run(1, lambda: os.remove("best"))
    assert result_of(run, read()).how == Ending.OVERWRITTEN


def test_a_rename_does_not_make_anothers_version_ones_own(run):
    run(0, write("a"))
    run(1, write("b"))
    run(0, lambda: os.rename("best", "final"))
    assert result_of(run, read("final")).how == Ending.OVERWRITTEN


def test_reading_ones_own_file_does_not_excuse_the_next_overwrite(run, tmp_path):
    with closing(Rank(tmp_path, 1, [write("b"), read(), write("bb")])) as other:
        other.step()
        other.step()
        run(0, write("a"))
        other.step()
    assert result_of(run, read()).how == Ending.OVERWRITTEN


def test_a_job_folder_that_trials_share_is_watched(run, tmp_path):
    (tmp_path / "all").mkdir()
    path = tmp_path / "all" / "best"
    run(0, write("a", path), subdir="all")
    run(1, write("b", path), subdir="all")
    assert result_of(run, read(path), subdir="all").how == Ending.OVERWRITTEN


def test_a_path_that_leads_out_of_the_job_folder_is_watched(run, tmp_path):
    paths = [tmp_path / str(trial) / ".." / "best" for trial in (0, 1)]
    for trial, path in enumerate(paths):
        path.parents[1].mkdir()
        run(trial, write(str(trial), path))
    assert result_of(run, read(paths[0])).how == Ending.OVERWRITTEN


def test_a_link_to_a_folder_is_overwritten_once_it_leads_elsewhere(run):
    def link(folder):
        Path(folder).mkdir(exist_ok=True)
        Path(folder, "model").write_text(folder)
        Path("best").unlink(missing_ok=True)
        Path("best").symlink_to(folder)

    run(0, lambda: link("a"))
    run(1, lambda: link("a"))
    assert run(0, read("best/model")) == "a"
    run(1, lambda: link("b"))
    assert result_of(run, read("best/model")).how == Ending.OVERWRITTEN


def test_the_log_of_a_file_that_is_written_at_every_step_stays_short_and_right(run, tmp_path):
    def write_often(last):
        for text in [*map(str, range(100)), last]:
            Path("best").write_text(text)

    run(0, write("a"))
    run(1, lambda: write_often("b"))
    run(2, lambda: write_often("b"))
    assert sum(len(part.read_text().splitlines()) for part in (tmp_path / "log").iterdir()) < 40
    assert run(1, read()) == "b"
    with pytest.raises(Overwritten) as hit:
        run(0, read())
    assert (hit.value.by, hit.value.may_be_a_cache) == (1, False)


def test_a_thread_that_opens_files_with_the_gil_does_not_hang_the_start(run, monkeypatch):
    holding_the_gil = ctypes.PyDLL(None)
    install_filter = seccomp.install_filter

    def install_slowly():
        listener = install_filter()
        holding_the_gil.usleep(50_000)
        return listener

    def open_for_ever():
        while True:
            time.sleep(0.001)
            holding_the_gil.close(holding_the_gil.open(os.devnull.encode(), os.O_RDONLY))

    monkeypatch.setattr(seccomp, "install_filter", install_slowly)
    monkeypatch.setattr(watching, "_UNDISTURBED_SECONDS", 600)
    assert run(0, write("a"), top=threading.Thread(target=open_for_ever).start) == 1


def test_a_file_that_is_overwritten_while_it_is_open_is_found_at_the_end(run, tmp_path):
    held = []
    steps = [write("a"), lambda: held.append(os.open("best", 0)), lambda: os.read(held[0], 9)]
    with closing(Rank(tmp_path, 0, steps)) as rank:
        rank.step()
        rank.step()
        run(1, write("b"))
        assert rank.step() == b"b"
        with pytest.raises(Overwritten):
            rank.guard.check_reads()


def test_a_file_that_two_write_at_once_belongs_to_neither(run, tmp_path):
    held = []
    steps = [lambda: held.append(os.open("best", os.O_WRONLY | os.O_CREAT))]
    steps.append(lambda: os.write(held[0], b"b"))
    with closing(Rank(tmp_path, 1, steps)) as other:
        other.step()
        run(0, write("a"))
        other.step()
    assert result_of(run, read()).how == Ending.OVERWRITTEN


@pytest.mark.parametrize("shared", [True, False])
def test_another_machines_write_counts_on_a_shared_disk_only(run, monkeypatch, shared):
    run(0, write("a"))
    with monkeypatch.context() as patch:
        patch.setattr(socket, "gethostname", lambda: "elsewhere")
        run(1, write("b"))
    if shared:
        assert result_of(run, read()).how == Ending.OVERWRITTEN
    else:
        monkeypatch.setattr(probes, "is_shared", lambda *_: False)
        assert run(0, read()) == "b"


def test_data_is_read_without_the_supervisor(run, tmp_path, monkeypatch):
    (tmp_path / "data").write_text("rows")
    monkeypatch.setattr(write_log, "_CLOCK_MARGIN_SECONDS", -60)
    monkeypatch.setattr("hetero.worker.shared_files.tracker.Tracker.before", pytest.fail)
    assert run(0, read("data")) == "rows"
    assert not (tmp_path / "log").exists()


def test_open_works_as_ever(run):
    def use_open():
        class Holder:
            opener = open

        with Holder().opener(file="best", mode="w", encoding="utf-8") as file:
            return file.name, pickle.loads(pickle.dumps(open)) is open

    assert run(0, use_open) == ("best", True)


def test_a_trainer_whose_best_checkpoint_was_rotated_away_is_stopped(run, monkeypatch):
    class Trainer:
        state = type("State", (), {"best_model_checkpoint": "."})

        def _load_best_model(self):
            """Like the real one, it only warns of a checkpoint that is gone."""

    monkeypatch.setitem(sys.modules, "transformers.trainer", type("Module", (), locals()))
    run(0, write("{}", "trainer_state.json"))
    run(1, lambda: os.remove("trainer_state.json"))
    assert result_of(run, lambda: Trainer()._load_best_model()).how == Ending.OVERWRITTEN
