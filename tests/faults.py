"""Plants faults in a copy of the source, one at a time, and checks that a test fails for each.

    python -m tests.faults [WORD ...]      # all, or those whose name has one of the words

A fault is found by its text, in whichever file that is. It names a test that is known to catch it,
so that a run takes minutes. After a rewrite, give a fault its new text rather than drop it.
"""

import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from tests.harness import ROOT


class Fault(NamedTuple):
    name: str
    sound: str
    faulty: str
    # A file under tests/, and what -k selects in it.
    file: str
    selection: str


CONTRACT, AGENT, SYNC = "node/test_contract.py", "node/test_agent.py", "node/test_sync.py"
LINK, RESUME = "worker/test_link.py", "sweeps/test_resume.py"

# fmt: off
FAULTS = [
    Fault("link: saves ahead of the journal",
          "must_wait = wants_checkpoint or ", "must_wait = ", LINK, ""),
    Fault("link: makes a step beyond max_t",
          "self._step >= rules.max_t", "self._step > rules.max_t", CONTRACT, "Local and max_t"),
    Fault("link: drops the checkpoint that PBT was offered",
          "DropSuperseded(self._latest, self._offered,", "DropSuperseded(self._latest, None,", CONTRACT, "Local and offered"),
    Fault("link: leaves no result file",
          "if not self.stopped and self._job_folder() == self._context.folder:", "if False:", RESUME, "returned_just_before"),
    Fault("link: moves in the last report",
          "(self.asked_to_move and not is_last)", "self.asked_to_move", LINK, ""),
    Fault("link: runs ahead without a bound",
          "else self._step - MAX_AHEAD)", "else 0)", LINK, ""),
    Fault("link: counts on from a checkpoint that the task ignored",
          "self._step = self._recorded = self._first_step = 0", "pass", "sweeps/test_nothing_silent.py", "ignores_its_checkpoint"),
    Fault("link: doesn't save at SIGTERM",
          "protocol.stop or Stop(save=True)", "protocol.stop or Stop()", AGENT, "sigterm"),

    Fault("agent: loses the orders that come before the fork",
          "[frame(spec), *rank.outbox]", "[frame(spec)]", AGENT, "before_its_fork"),
    Fault("agent: loses a kill that comes before the fork",
          "if rank.killed:", "if False:", AGENT, "before_its_fork"),
    Fault("agent: leaves a released rank running",
          "_kill(rank)  # the driver's", "pass  # the driver's", AGENT, "released"),
    Fault("agent: doesn't replace a dead template",
          "if self._template.ended:", "if False:", AGENT, "template"),
    Fault("agent: waits for ever for a failed task's exit handlers",
          "call_later(EXIT_SECONDS, _kill, rank)", "call_later(1e9, _kill, rank)", AGENT, "exit_handlers"),
    Fault("agent: leaves the other ranks of a failed one running",
          'if result.how != Ending.RETURNED:\n            unwinding', "if False:\n            unwinding", AGENT, "other_ranks"),
    Fault("agent: shows the echo of a rank's error",
          "no_room or causes or bad)[0]", "no_room or bad)[0]", AGENT, "echo"),
    Fault("agent: leaves a task's children running",
          "children.end_descendants()\n    guard.close()", "guard.close()", "sweeps/test_fresh_processes.py", "detached_child"),

    Fault("sync: tells of a checkpoint before it has arrived",
          "isinstance(message, SaveAnswer) and self._sync", "False", CONTRACT, "WithoutSharedDisk and answered"),
    Fault("sync: doesn't fetch the best checkpoint",
          '(f"{wanted}/", f"{best_too}/")', 'f"{wanted}/"', SYNC, "restart"),
    Fault("sync: sends a log's lines twice",
          "<= changed[name].size else 0", "< 0 else 0", SYNC, "while_it_runs"),
    Fault("sync: never sends a large file",
          "if last or name in tails or", "if name in tails or", SYNC, "while_it_runs"),
    Fault("sync: keeps dropped checkpoints on the driver's disk",
          "await self._driver_disk.mirror(self._theirs, sorted(steps))", "pass", CONTRACT, "WithoutSharedDisk and offered"),
    Fault("sync: takes a torn file for whole",
          "chunk if len(chunk) == piece.length else None", "chunk", "node/test_transfer.py", ""),
    Fault("sync: an attempt that was given up still sends its files",
          "sync.abandoned = True", "pass", AGENT, "given_up"),
    Fault("sync: blames the node for the driver's full disk",
          "full and not isinstance(error, DriverDiskError)", "full", AGENT, "full_disk"),

    Fault("reservations: hands a spare to a trial of another shape",
          "if spare.placement == planned)", "if spare)", CONTRACT, "Ray and another_size"),
    Fault("reservations: never gives a spare back",
          "while self._spares:", "while False:", CONTRACT, "Ray and another_size"),
    Fault("reservations: never gives up a request",
          "else _GRANT_SECONDS", "else math.inf", "sweeps/test_queue.py", "another_job_holds"),
    Fault("reservations: never tries an occupied node again",
          "del self._occupied[group, node]", "pass", "sweeps/test_queue.py", "another_job_holds"),
    Fault("reservations: ignores the card that Ray has picked",
          "slots[bundle] = Slot(slots[bundle].node, cards)", "pass", CONTRACT, "Ray and picked"),
    Fault("reservations: grants a node that can't preload",
          "settled and all(map(self._pool.is_warm, held.placement.nodes))", "settled", "sweeps/test_queue.py", "preload"),

    Fault("checkpoints: goes on from one that is ahead of the journal",
          "in steps if saved <= trial.steps]", "in steps]", "record/test_checkpoints.py", "ahead"),
    Fault("checkpoints: misses a changed file",
          "_checksum(folder / name, size) != checksum", "False", "record/test_checkpoints.py", ""),
    Fault("checkpoints: a rank loads a damaged one",
          "damage = _damage(spec)", "damage = None", "sweeps/test_nothing_silent.py", "finds_it_damaged"),
    Fault("checkpoints: keeps one point too few",
          "self._keep - len(front)", "self._keep - len(front) - 1", "sweeps/test_pruning.py", ""),

    Fault("resume: doesn't replay the journal",
          "loop.replay(read_events(prepared.folder))", "pass", "formats/test_formats.py", "resumes"),
    Fault("resume: runs a trial again that had returned",
          "self.recover_return(trial) if is_known else None", "None", RESUME, "returned_just_before"),
    Fault("resume: takes another sweep for the same",
          "identity.check_same(self.folder, then, self.identity)", "pass", "sweeps/test_protocol.py", "reviewers"),
    Fault("resume: runs today's script",
          "None if flags.takes_todays_code else code", "None", RESUME, "carries_on"),
    Fault("resume: takes the script's first sweep",
          'command.get("sweeps_before", 0)', "0", "sweeps/test_habits.py", "is_meant"),
    Fault("resume: --retry-failed retries nothing",
          "for number in prepared.retrying:", "for number in ():", "sweeps/test_bad_trials.py", "five_failures"),

    Fault("engine: counts a wait in a void report",
          "not (attempt.verdict or result.how in", "not (result.how in", "engine/test_loop.py", "makes_void"),
    Fault("engine: counts the wait of a lost rank",
          'or result.how in (Ending.LOST, Ending.CRASHED)):', "):", "engine/test_loop.py", "never_tells"),
    Fault("engine: leaves a repeated point paused",
          "if paused and not self._judges:", "if False:", "engine/test_changes.py", "paused"),
    Fault("engine: HyperBand fails on a trial that a replay recalled",
          "itself = [trial] if self._scheduling.in_brackets else []", "itself = []", "engine/test_changes.py", "hyperband"),
]
# fmt: on


def files_with(text, root=ROOT):
    """Once for each time that the text is there."""
    return [file for file, source in _sources(root).items() for _ in range(source.count(text))]


@functools.cache
def _sources(root):
    return {file: file.read_text() for file in (root / "hetero").rglob("*.py")}


def failing_tests(copy, *arguments):
    options = ["-q", "--tb=no", "--timeout=60", "-p", "no:cacheprovider"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, *arguments],
        cwd=copy,
        env={**os.environ, "PYTHONPATH": f"{copy}:{copy}/plugins"},
        capture_output=True,
        text=True,
    )
    assert done.returncode in (0, 1), done.stdout + done.stderr
    return re.findall(r"^(?:FAILED|ERROR) (\S+::[\w:]+)", done.stdout, re.MULTILINE)


def first_failure(fault, copy):
    [file] = files_with(fault.sound, copy)
    source = file.read_text()
    file.write_text(source.replace(fault.sound, fault.faulty))
    try:
        failures = failing_tests(copy, "-x", "-k", fault.selection, f"tests/{fault.file}")
    finally:
        file.write_text(source)
    return failures[0] if failures else None


def main(words):
    chosen = [fault for fault in FAULTS if not words or any(w in fault.name for w in words)]
    catchers = []
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "clone")
        left_out = shutil.ignore_patterns(".*", "outputs", "__pycache__")
        shutil.copytree(ROOT, copy, ignore=left_out)
        for fault in chosen:
            failure = first_failure(fault, copy)
            print(f"{fault.name}\n    {failure or 'MISSED'}", flush=True)
            if failure:
                catchers.append(failure)
        if catchers and (broken := failing_tests(copy, *dict.fromkeys(catchers))):
            sys.exit(f"These fail without any fault, so they have shown nothing: {set(broken)}")
    print(f"{len(catchers)} of {len(chosen)} faults were caught.")
    return len(catchers) < len(chosen)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
