import pytest

import hetero
from hetero.worker import reporting
from hetero.worker.context import SweepInfo


class Attempt(list):
    """Stands in for the sweep. It is the list of the reports, and saves a checkpoint at each."""

    def __init__(self, folder, step, stop_at, sweep):
        self.folder, self.step, self.stop_at, self.sweep = folder, step, stop_at, sweep
        self.closing, self.remarks, self.counts, self.stopped = {}, [], None, False
        # By step: the task's mark. Then what it has said of its weights, restarts and the sweep.
        self.marks, self.delivers_best = {}, None
        self.forbidden = self.began_again = self.refusal = None

    def __bool__(self):
        return True

    @property
    def steps(self):
        return self.step + len(self)

    def report(self, metrics, save, total, collective):
        self.append({**metrics, "total": total, "collective": collective})
        folder = self.folder / str(self.step + len(self))
        if save and not folder.exists():
            folder.mkdir()
            save(folder)
        if self.step + len(self) == self.stop_at:
            raise hetero.Stopped

    def close(self, metrics):
        self.closing.update(metrics)

    def remark(self, text):
        self.remarks.append(text)

    def limit_workers(self, counts, reason):
        self.counts = counts

    def mark_step(self, is_best):
        self.marks[self.step + len(self) + 1] = is_best

    def deliver_best(self, best):
        self.delivers_best = best

    def forbid_restarts(self, reason):
        if self.step and not len(self):
            self.begin_again(reason)
        self.forbidden = reason

    def begin_again(self, reason):
        self.forbidden = self.began_again = reason
        raise hetero.Stopped(reason)

    def stop_sweep(self, text):
        self.refusal = text
        raise hetero.Stopped(text)


@pytest.fixture
def attempt(monkeypatch, tmp_path):
    """Begins an attempt from the checkpoint of a step."""

    def begin(step=0, stop_at=None, metrics=(), score=None, maximize=False, **fields):
        trial = Attempt(tmp_path, step, stop_at, SweepInfo(metrics, None, maximize, score))
        checkpoint = tmp_path / str(step) if step else None
        context = hetero.Context(folder=tmp_path, checkpoint=checkpoint, step=step, **fields)
        monkeypatch.setattr(hetero, "get_context", lambda: context)
        monkeypatch.setattr(reporting, "_listeners", {reporting.os.getpid(): trial})
        return trial

    return begin
