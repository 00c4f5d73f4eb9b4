"""Kills the driver, workers, agents and nodes at random moments, and counts what that cost.

Every count comes from files that the trials write themselves, not from hetero's own account.
"""

import random
import signal
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from tests.harness import Done, Project, Running

KILLS, TRIALS, STEPS = 50, 80, 8
VICTIMS = ["kill -9"] * 3 + ["SIGTERM", "Ctrl-C"] + ["worker"] * 6 + ["agent"] * 2 + ["node"] * 2
TASK = f"""
import subprocess

def task(cfg):
    context = hetero.get_context()
    note("began", time=time.time())
    subprocess.Popen(["sleep", "600"], start_new_session=True)
    total = int((context.checkpoint / "total").read_text()) if context.checkpoint else 0
    for step in range(context.step + 1, {STEPS} + 1):
        time.sleep(0.25 if not (HERE / "calm").exists() else 0)
        total += step * (cfg.x + 1)
        hetero.report({{"total": total}}, save=lambda f: (f / "total").write_text(str(total)))
    note("finished", total=total, time=time.time())
"""


def processes_of(project: Project) -> list[psutil.Process]:
    """Those that this benchmark started, told by the variable that it gave them."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            ours = process.environ().get("CHAOS") == str(project.path)
            if ours and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def strays(project: Project) -> int:
    deadline = time.monotonic() + 5
    while (left := processes_of(project)) and time.monotonic() < deadline:
        time.sleep(0.1)
    for process in left:
        with suppress(psutil.Error):
            print(f"  stray ({process.status()}): {' '.join(process.cmdline())[:120]}", flush=True)
            process.kill()
    return len(left)


def strike(victim: str, sweep: Running, project: Project, chance: random.Random) -> bool:
    """False if there was no such victim at the moment."""
    signals = {"kill -9": signal.SIGKILL, "SIGTERM": signal.SIGTERM, "Ctrl-C": signal.SIGINT}
    if victim in signals:
        sweep.process.send_signal(signals[victim])
        sweep.process.wait(60)
        return True
    ranks = {note["pid"] for note in project.notes("began")}
    with suppress(psutil.Error, IndexError):
        under = psutil.Process(sweep.process.pid).children(recursive=True)
        rank = chance.choice([process for process in under if process.pid in ranks])
        # By name, since the agent of a node that was just struck has the host as its parent.
        node = chance.choice([process for process in under if process.name() == "raylet"])
        agent = chance.choice([p for p in node.children() if p.name().startswith("ray::Agent")])
        {"worker": rank, "agent": agent, "node": node}[victim].kill()
        return True
    return False


def count(project: Project, done: Done) -> dict[str, int]:
    finished = {}
    for note in project.notes("finished"):
        finished.setdefault(note["trial"], note["time"])
    again = {
        n["trial"] for n in project.notes("began") if n["time"] > finished.get(n["trial"], 1e99)
    }
    right = [sum(range(STEPS + 1)) * (x + 1) for x in range(TRIALS)]
    got = {int(row["trial"]): float(row["value"] or 0) for row in done.rows}
    return {
        "finished trials rerun": len(again),
        "results lost": sum(got.get(trial) != value for trial, value in enumerate(right)),
    }


def main() -> None:
    chance, struck, stray = random.Random(0), Counter[str](), 0
    machines = [{"cpu": 1}, {"cpu": 1}, {"cpu": 1}]
    with tempfile.TemporaryDirectory() as folder:
        keys = {"metric": "total", "direction": "max", "checkpoint_every": 0, "retries": KILLS}
        project = Project(Path(folder)).app(TASK, cluster={"emulate": machines}, **keys)
        project.env["CHAOS"] = folder
        try:
            while struck.total() < KILLS:
                began = len(project.notes("began"))
                sweep = project.start(f"x=range({TRIALS})")
                # Most launches get going, and some are hit while they start.
                while chance.random() < 0.995 and len(project.notes("began")) == began:
                    time.sleep(0.1)
                while sweep.process.poll() is None and struck.total() < KILLS:
                    time.sleep(chance.uniform(0.1, 2))
                    victim = chance.choice(VICTIMS)
                    struck[victim] += strike(victim, sweep, project, chance)
                sweep.process.kill()
                sweep.process.wait()
                stray += strays(project)
            project.write("calm", "")
            counts = count(project, project.run(f"x=range({TRIALS})").expect(0))
            stray += strays(project)
        finally:
            project.close()
    print("  killed: " + ", ".join(f"{victim} {times}" for victim, times in struck.items()))
    for what, number in {**counts, "stray processes": stray}.items():
        print(f"  {what}: {number} (target: 0) {'MISSED' if number else 'met'}")
