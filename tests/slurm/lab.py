"""A real Slurm from Debian's packages, in namespaces that are wired only to each other.

`login` runs the controller, and is a compute node too. `new` and `old` are two more, whose hosts have
other names than Slurm's. Each has 8 declared cores and 4 declared GPUs.
"""

import os
import shutil
import subprocess
import time
from pathlib import Path

import psutil

from tests.harness import Project, Running, wait_until
from tests.hosts import lab as hosts

SUBNET = "198.51.100"
NODES = {"login": 1, "new": 2, "old": 3}
FREEZER = Path("/sys/fs/cgroup/freezer")
SETTINGS = {
    "ClusterName": "test",
    "SlurmctldHost": "login",
    "SlurmUser": "root",
    "TaskPlugin": "task/none",
    "JobCompType": "jobcomp/filetxt",
    "MailProg": "/bin/true",
    "SelectType": "select/cons_tres",
    "SelectTypeParameters": "CR_Core",
    "GresTypes": "gpu",
    "SlurmdParameters": "config_overrides",
    "SchedulerParameters": "batch_sched_delay=0,sched_interval=1",
}
PARTITIONS = ("all Nodes=ALL Default=YES", "fast Nodes=new", "slow Nodes=old", "home Nodes=login")


def why_impossible(tracking="linuxproc"):
    if not all(map(shutil.which, ("slurmctld", "slurmd", "sbatch", "munged"))):
        return "Slurm isn't installed (Debian: slurmctld slurmd slurm-client munge)"
    if os.geteuid():
        return "Slurm's daemons need root"
    if tracking == "cgroup" and not os.access(FREEZER, os.W_OK):
        return "there is no freezer of cgroup v1 to write to"
    return hosts.why_impossible()


class Lab:
    def __init__(self, folder, tracking="linuxproc"):
        self.folder, self.conf = folder, folder / "slurm.conf"
        self.ended_jobs = folder / "ended-jobs.txt"
        self._freezer = FREEZER / f"hetero-test-{os.getpid()}" if tracking == "cgroup" else None
        self._configure(tracking)
        # All ends with the shell, which is process 1 in there, and ends when its input closes.
        own = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--net", "--uts"]
        self._holder = subprocess.Popen(
            [*own, "bash", "-ec", self._boot()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "SLURM_CONF": str(self.conf)},
        )
        assert self._holder.stdout.readline(), "the lab didn't come up"
        [self.first] = psutil.Process(self._holder.pid).children()
        wait_until(lambda: self.slurm("sinfo", "-h", "-pall", "-tidle", "-o%D").strip() == "3")

    def inside(self, *command, cwd="/"):
        enter = ["nsenter", "--target", str(self.first.pid), "--pid", "--mount", "--net", "--uts"]
        return [*enter, "env", "-C", str(cwd), f"SLURM_CONF={self.conf}", *map(str, command)]

    def slurm(self, *command):
        return subprocess.run(self.inside(*command), capture_output=True, text=True).stdout

    def jobs(self):
        """By id, the state of each that hasn't ended."""
        return dict(map(str.split, self.slurm("squeue", "-h", "-o%i %T").splitlines()))

    def block(self, partition):
        """Takes all of its cards with someone else's job, and gives that job's id."""
        take = ("sbatch", "--parsable", f"-p{partition}", "--gres=gpu:4", "-o/dev/null")
        job = self.slurm(*take, "--wrap=exec sleep 3000").strip()
        wait_until(lambda: self.jobs().get(job) == "RUNNING")
        return job

    def clear(self):
        self.slurm("scancel", *self.jobs())
        wait_until(lambda: not self.jobs())

    def close(self):
        self._holder.communicate()
        deadline = time.monotonic() + 10
        while self._freezer and self._freezer.exists() and time.monotonic() < deadline:
            subprocess.run(
                ["find", self._freezer, "-depth", "-type", "d", "-delete"], capture_output=True
            )

    def _configure(self, tracking):
        folder = self.folder
        places = {
            "ProctrackType": f"proctrack/{tracking}",
            "JobCompLoc": self.ended_jobs,
            "StateSaveLocation": folder / "state",
            "SlurmdSpoolDir": folder / "spool-%n",
            "SlurmctldLogFile": folder / "controller.log",
            "SlurmdLogFile": folder / "%n.log",
            "SlurmdPidFile": "/run/%n.pid",
        }
        lines = [f"{name}={value}" for name, value in {**SETTINGS, **places}.items()]
        lines += [
            f"NodeName={name} NodeAddr={SUBNET}.{n} CPUs=8 Gres=gpu:4" for name, n in NODES.items()
        ]
        lines += [f"PartitionName={partition} MaxTime=600" for partition in PARTITIONS]
        self.conf.write_text("\n".join(lines) + "\n")
        (folder / "gres.conf").write_text("Name=gpu File=/run/card[0-3] Flags=nvidia_gpu_env\n")
        (folder / "cgroup.conf").write_text(
            "CgroupPlugin=cgroup/v1\nCgroupMountpoint=/run/cgroup\n"
        )
        known = [
            f"{prefix}{SUBNET}.{n} {name} host{n}"
            for name, n in NODES.items()
            for prefix in ("", "::ffff:")
        ]
        (folder / "hosts").write_text("\n".join(["127.0.0.1 localhost", *known, ""]))
        if self._freezer:
            self._freezer.mkdir()

    def _boot(self):
        quiet = f">>{self.folder}/daemons.log 2>&1"
        lines = [
            f"hostname login; mount --bind {self.folder}/hosts /etc/hosts; mount -t tmpfs run /run",
            "mkdir -p /run/munge /run/cgroup/freezer",
            f"mount --bind {self._freezer} /run/cgroup/freezer" if self._freezer else "",
            "for n in 0 1 2 3; do mknod /run/card$n c 1 3; done",
            f"ip link set lo up; ip link add lan type bridge; ip address add {SUBNET}.1/24 dev lan",
            "ip link set lan up; head -c 64 /dev/urandom >/run/munge/key; chmod 600 /run/munge/key",
            f"munged --force --key-file=/run/munge/key --seed-file=/run/munge/seed --syslog {quiet}",
            f"slurmctld -D {quiet} & slurmd -D -N login {quiet} &",
        ]
        for name, number in list(NODES.items())[1:]:
            there = f"nsenter --net=/run/netns/{name}"
            lines += [
                f"ip netns add {name}; ip link add {name} type veth peer name lan netns {name}",
                f"ip link set {name} master lan up; {there} ip address add {SUBNET}.{number}/24 dev lan",
                f"{there} ip link set lan up; {there} ip link set lo up",
                f"{there} unshare --uts sh -c 'hostname host{number}; exec slurmd -D -N {name}' {quiet} &",
            ]
        return "\n".join([*lines, "echo up; read -r _ || true"])


class LoginProject(Project):
    """Its commands run on the lab's login node."""

    def __init__(self, path, lab):
        super().__init__(path)
        self.lab = lab
        # The product has to keep Ray quiet by itself, so it gets none of the tests' settings.
        self.env = {name: value for name, value in self.env.items() if not name.startswith("RAY_")}

    def start(self, *arguments):
        command = (self.python, "app.py", "-m", *arguments, f"hydra.sweep.dir='{self.sweep}'")
        return Running(self.lab.inside(*command, cwd=self.path), self)

    def command(self, *command):
        return super().command(*self.lab.inside(*command, cwd=self.path))

    def signal(self, sweep, number):
        [driver] = psutil.Process(sweep.process.pid).children()
        driver.send_signal(number)

    def close(self):
        for process in self.started:
            for driver in psutil.Process(process.pid).children() if process.poll() is None else ():
                driver.kill()
        super().close()
