"""A real Slurm from Debian's packages, in namespaces that are wired only to each other.

`login` runs the controller, and is a compute node too. `new` and `old` are two more, whose hosts have
other names than Slurm's. Each has 8 declared cores and 4 declared GPUs. The daemons, and the test as
the site's administrator, are root. Sweeps are an unprivileged user's, whom only the lab knows.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.harness import ROOT, Project, Running, wait_until
from tests.hosts import lab as hosts

SUBNET = "198.51.100"
NODES = {"login": 1, "new": 2, "old": 3}
USER, UID = "ada", 54321
PROGRAMS = ("slurmctld", "slurmd", "slurmdbd", "sbatch", "munged", "mariadbd", "mariadb")
FREEZER = Path("/sys/fs/cgroup/freezer")
SETTINGS = {
    "ClusterName": "test",
    "SlurmctldHost": "login",
    "SlurmUser": "root",
    "TaskPlugin": "task/none",
    "JobCompType": "jobcomp/filetxt",
    "MailProg": "/bin/true",
    "SelectType": "select/cons_tres",
    "SelectTypeParameters": "CR_Core_Memory",
    "DefMemPerCPU": 512,
    "GresTypes": "gpu,shard",
    "AccountingStorageType": "accounting_storage/slurmdbd",
    "AccountingStorageEnforce": "limits,qos",
    "AccountingStorageTRES": "gres/gpu",
    "PreemptType": "preempt/partition_prio",
    "PreemptMode": "CANCEL",
    "SlurmdParameters": "config_overrides",
    "SchedulerParameters": "batch_sched_delay=0,sched_interval=1",
}
PARTITIONS = (
    "DEFAULT MaxTime=600 GraceTime=600",
    "all Nodes=ALL Default=YES",
    "fast Nodes=new Hidden=YES",
    "short Nodes=new MaxTime=10",
    "urgent Nodes=new PriorityTier=2",
    "slow Nodes=old",
    "home Nodes=login",
    "closed Nodes=old State=DRAIN",
)
# By QOS, its limits. The default, `normal`, has none.
LIMITS = {
    "two": "MaxSubmitJobsPerUser=2",
    "pooled": "GrpSubmitJobs=1",
    "strict": "Flags=DenyOnLimit MaxWall=10 MinTRESPerJob=gres/gpu=1 MaxTRESPerUser=gres/gpu=2",
}
ACCOUNTING = {
    "DbdHost": "localhost",
    "SlurmUser": "root",
    "StorageType": "accounting_storage/mysql",
}
DATABASE = (
    "--no-defaults --user=root --datadir=/run/mysqld --socket=/run/mysqld/mysqld.sock"
    " --skip-networking --innodb-log-file-size=8M --innodb-use-native-aio=0"
)


def why_impossible(tracking="linuxproc"):
    if not all(map(shutil.which, PROGRAMS)):
        return "Slurm or its database isn't installed (.ci/run lists Debian's packages)"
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
            cwd="/",
            env={**os.environ, "SLURM_CONF": str(self.conf)},
        )
        assert self._holder.stdout.readline(), f"the lab didn't come up; see {folder}/daemons.log"
        [self.first] = psutil.Process(self._holder.pid).children()
        wait_until(lambda: self.slurm("sinfo", "-h", "-pall", "-tidle", "-o%D").strip() == "3")
        self._open_account()

    def inside(self, *command, cwd="/", uid=UID):
        enter = ["nsenter", "--target", str(self.first.pid), "--pid", "--mount", "--net", "--uts"]
        enter += [f"--setuid={uid}", f"--setgid={uid}"]
        return [*enter, "env", "-C", str(cwd), f"SLURM_CONF={self.conf}", *map(str, command)]

    def slurm(self, *command):
        """Runs a command as the administrator."""
        return subprocess.run(self.inside(*command, uid=0), capture_output=True, text=True).stdout

    def jobs(self):
        """By id, the state of each that hasn't ended."""
        return dict(map(str.split, self.slurm("squeue", "--all", "-h", "-o%i %T").splitlines()))

    def ask_for_all(self, partition):
        """Submits someone else's job for all of a node's cards, and gives its id."""
        take = ("sbatch", "--parsable", f"-p{partition}", "--gres=gpu:4", "-o/dev/null")
        return str(int(self.slurm(*take, "--wrap=exec sleep 3000")))

    def block(self, partition):
        job = self.ask_for_all(partition)
        wait_until(lambda: self.jobs().get(job) == "RUNNING")
        return job

    def drain(self, node):
        self.slurm("scontrol", "update", f"node={node}", "state=drain", "reason=repair")

    def undrain(self, node):
        """Slurm then marks the node with a star, until that has answered again."""
        self.slurm("scontrol", "update", f"node={node}", "state=undrain")
        wait_until(lambda: "*" not in self.slurm("sinfo", "--all", "-h", "-o%T"))

    def clear(self):
        for node in set(self.slurm("sinfo", "--all", "-Nh", "-tdrain", "-o%N").split()):
            self.undrain(node)
        self.slurm("scancel", *self.jobs())
        wait_until(lambda: not self.jobs())

    def close(self):
        self._holder.communicate()
        deadline = time.monotonic() + 10
        while self._freezer and self._freezer.exists() and time.monotonic() < deadline:
            subprocess.run(
                ["find", self._freezer, "-depth", "-type", "d", "-delete"], capture_output=True
            )

    def _open_account(self):
        additions = [f"qos {name} {limits}" for name, limits in LIMITS.items()]
        additions.append("account lab")
        additions.append(f"user {USER} Account=lab DefaultQOS=normal QOS=normal,{','.join(LIMITS)}")
        for addition in additions:
            add = self.inside("sacctmgr", "--immediate", "add", *addition.split(), uid=0)
            subprocess.run(add, check=True, stdout=subprocess.DEVNULL)
        test = self.inside("sbatch", "--test-only", "--wrap=true")
        wait_until(lambda: subprocess.run(test, capture_output=True).returncode == 0)

    def _configure(self, tracking):
        folder = self.folder
        folder.chmod(0o755)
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
            f"NodeName={name} NodeAddr={SUBNET}.{n} CPUs=8 RealMemory=16384 Gres=gpu:4,shard:8"
            for name, n in NODES.items()
        ]
        lines += [f"PartitionName={partition}" for partition in PARTITIONS]
        self._write("slurm.conf", *lines)
        self._write("slurmdbd.conf", *(f"{k}={v}" for k, v in ACCOUNTING.items()), mode=0o600)
        cards = "Name=gpu File=/run/card[0-3] Flags=nvidia_gpu_env"
        self._write("gres.conf", cards, "Name=shard Count=8")
        self._write("cgroup.conf", "CgroupPlugin=cgroup/v1", "CgroupMountpoint=/run/cgroup")
        known = [
            f"{prefix}{SUBNET}.{n} {name} host{n}"
            for name, n in NODES.items()
            for prefix in ("", "::ffff:")
        ]
        self._write("hosts", "127.0.0.1 localhost", *known)
        self._write("passwd", "root:x:0:0::/:/bin/sh", f"{USER}:x:{UID}:{UID}::/tmp:/bin/sh")
        self._write("group", "root:x:0:", f"{USER}:x:{UID}:")
        if self._freezer:
            self._freezer.mkdir()

    def _write(self, name, *lines, mode=0o644):
        (self.folder / name).write_text("\n".join(lines) + "\n")
        (self.folder / name).chmod(mode)

    def _boot(self):
        folder = shlex.quote(str(self.folder))
        quiet = f">>{folder}/daemons.log 2>&1"
        needed = [self.folder, ROOT, sys.executable, sys.prefix, sys.base_prefix, *sys.path]
        lines = [
            "umask 022; hostname login; mount -t tmpfs run /run; mount -t tmpfs shm /dev/shm",
            f"for name in hosts passwd group; do mount --bind {folder}/$name /etc/$name; done",
            *_open_the_way([Path(path).absolute() for path in needed if os.path.exists(path)]),
            "mkdir -p /run/munge /run/mysqld /run/cgroup/freezer",
            f"mariadb-install-db {DATABASE} --skip-name-resolve {quiet}",
            f"mariadbd {DATABASE} {quiet} &",
            f"mount --bind {self._freezer} /run/cgroup/freezer" if self._freezer else "",
            "for n in 0 1 2 3; do mknod /run/card$n c 1 3; done",
            f"ip link set lo up; ip link add lan type bridge; ip address add {SUBNET}.1/24 dev lan",
            "ip link set lan up; head -c 64 /dev/urandom >/run/munge/key; chmod 600 /run/munge/key",
            f"munged --force --key-file=/run/munge/key --seed-file=/run/munge/seed --syslog {quiet}",
            'await() { for _ in $(seq 1200); do "$@" && return; sleep 0.1; done; false; }',
            f"await test -S /run/mysqld/mysqld.sock; slurmdbd -D {quiet} &",
            f"await sacctmgr --immediate add cluster {SETTINGS['ClusterName']} {quiet}",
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


def _open_the_way(needed):
    """The shell lines by which the user can reach these paths, in the lab's own mounts.

    Each folder on the way that others can't enter is covered with an open one, which has only the
    entries that lead on. So is /tmp, so that what the user leaves there goes with the lab.
    """
    passed = {step for path in needed for step in _steps(path)}
    ends = {path.resolve() for path in needed}
    closed = {step for step in passed if _is_closed(step)}
    lines = ["mkdir /run/cover"]
    for folder in sorted({Path("/tmp").resolve(), *closed}):
        lines.append("mount -t tmpfs cover /run/cover")
        for entry in (e for e in folder.iterdir() if e in passed or folder in ends):
            old, new = shlex.quote(str(entry)), shlex.quote(f"/run/cover/{entry.name}")
            if entry.is_symlink():
                lines.append(f"cp -P {old} {new}")
            else:
                make = "mkdir" if entry.is_dir() else "touch"
                lines.append(f"{make} {new}; mount --rbind {old} {new}")
        lines.append(f"mount --move /run/cover {shlex.quote(str(folder))}")
    return lines


def _steps(path):
    """Each folder and link that is passed on the way to the path."""
    for part in (*path.parents, path):
        step = Path(os.path.normpath(part.parent.resolve() / part.name))
        yield step
        if step.is_symlink():
            yield from _steps(step.parent / step.readlink())


def _is_closed(path):
    return path.is_dir() and not path.is_symlink() and path.stat().st_mode & 0o005 != 0o005


class LoginProject(Project):
    """A folder of the user's, whose commands the user runs on the lab's login node."""

    def __init__(self, lab):
        home = Path(tempfile.mkdtemp(prefix="home-", dir=lab.folder))
        super().__init__(home / "project")
        self.lab = lab
        self.path.mkdir()
        home.chmod(0o755)
        self._hand_over()
        # The product has to keep Ray quiet by itself, so it gets none of the tests' settings.
        foreign = ("RAY_", "XDG_", "TMPDIR")
        self.env = {name: value for name, value in self.env.items() if not name.startswith(foreign)}
        self.env.update(HOME=str(home), USER=USER, LOGNAME=USER)

    def write(self, name, text):
        super().write(name, text)
        self._hand_over(name)

    def _hand_over(self, name="."):
        for path in ("..", name, *Path(name).parents):
            os.chown(self.path / path, UID, UID)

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
