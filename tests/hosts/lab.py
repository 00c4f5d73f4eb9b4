"""Hosts that are really apart, made of namespaces on this machine and wired only to each other.

Each has its own name, address and disk. The first one's disk is the test's own folder, which the
others cover with an empty one. `board` is outside all of them, for trials to hear from the test.
"""

import json
import shutil
import site
import subprocess
from pathlib import Path

from tests.harness import Project, Running

SUBNET = "192.0.2"


def why_impossible():
    probe = "ip link add name near type veth && ip link add name hub type bridge && mount -t tmpfs x /mnt"
    if not all(map(shutil.which, ("unshare", "nsenter", "ip"))):
        return "unshare, nsenter or ip is not installed"
    made = subprocess.run(["unshare", "-nmu", "sh", "-c", probe], capture_output=True, text=True)
    return f"namespaces can't be made here: {made.stderr.strip()}" if made.returncode else None


class Host(Project):
    def __init__(self, disk, board, name, number, cards, first=None):
        super().__init__(disk / "project")
        self.name, self.ip, self.disk = name, f"{SUBNET}.{number}", disk
        self.packages = disk / "home" / Path(site.getusersitepackages()).relative_to(Path.home())
        # The product has to keep Ray quiet by itself, so it gets none of the tests' settings.
        self.env = {k: v for k, v in self.env.items() if not k.startswith(("RAY_", "XDG_"))}
        self.env.update(HOME=f"{disk}/home", TMPDIR=f"{disk}/tmp", CARDS=cards, BOARD=str(board))
        self.on_path(Path(__file__).with_name("nvml"))
        self.env["PYTHONPATH"] += f":{self.packages}"
        cover = f"mount -t tmpfs disk {disk} &&" if first else ""
        setup = (
            f"hostname {name} && {cover} mkdir -p {self.packages} {disk}/tmp && echo && exec cat"
        )
        # As on many desktops, its own name leads to a loopback address.
        known = [f"{prefix}{SUBNET}.{n} host{n}" for n in range(1, 9) for prefix in ("", "::ffff:")]
        (board / name).write_text(
            "\n".join(["127.0.0.1 localhost", f"127.0.1.1 {name}", *known, ""])
        )
        setup = f"mount --bind {board / name} /etc/hosts && {setup}"
        self._holder = subprocess.Popen(
            ["unshare", "-nmu", "sh", "-c", setup], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert self._holder.stdout.readline()
        self._first = first
        self._wire()

    def _wire(self):
        if self._first:
            self._first.shell(
                f"ip link add name {self.name} type veth peer name lan netns {self._holder.pid}",
                f"ip link set dev {self.name} master lan up",
            )
        else:
            self.shell("ip link add name lan type bridge")
        # Whatever goes to another network is counted, and leads nowhere.
        self.shell(
            "ip link set dev lo up",
            f"ip address add {self.ip}/24 dev lan",
            "ip link set dev lan up",
            "ip link add name out type veth peer name sink",
            "(sysctl -qw net.ipv6.conf.out.disable_ipv6=1 || true)",
            "ip link set dev out up && ip link set dev sink up",
            "ip route add default dev out",
        )

    def inside(self, *command):
        folder = "/" if self._first else self.path
        enter = ["nsenter", "-t", str(self._holder.pid), "-n", "-m", "-u"]
        return [*enter, "env", "-C", str(folder), *map(str, command)]

    def shell(self, *lines):
        done = subprocess.run(self.inside("sh", "-c", " && ".join(lines)), capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()

    def start(self, *arguments):
        return Running(
            self.inside(self.python, "app.py", "-m", *arguments, f"hydra.sweep.dir={self.sweep}"),
            self,
        )

    def command(self, *command):
        return super().command(*self.inside(*command))

    def put(self, path, text):
        self.shell(f"mkdir -p {path.parent}", f"printf '%s' '{text}' > {path}")

    def cut_off(self):
        self._first.shell(f"ip link set dev {self.name} down")

    def packets_sent_out(self):
        return json.loads(self.shell("ip -j -s link show out"))[0]["stats64"]["tx"]["packets"]

    def close(self):
        self.hetero("node", "stop")
        super().close()
        self._holder.communicate()
