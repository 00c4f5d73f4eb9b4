import json
import shutil
import subprocess
from pathlib import Path

import pytest

from hetero.cluster.local.embedded import EmbeddedRay, planned_nodes
from hetero.config.cluster import read_cluster
from hetero.worker.context import usable_cores
from tests.harness import ROOT, alive

# A host of its own, with an outward route that leads nowhere. Whatever is sent there is counted.
NAMESPACE = """
ip link set lo up
ip link add name out type veth peer name sink
for device in out sink; do sysctl -qw net.ipv6.conf.$device.disable_ipv6=1 || true; done
ip address add 192.0.2.1/24 dev out
ip link set out up && ip link set sink up
ip route add default via 192.0.2.2
"$@"; status=$?
ip -json -statistics link show out > sent.json
exit $status
"""
WATCHER = """
import psutil, subprocess

def task(cfg):
    sockets = psutil.net_connections("inet")
    owners = {s.pid for s in sockets}
    [gcs] = [p for p in psutil.process_iter(["name"]) if p.info["name"] == "gcs_server" and p.pid in owners]
    host = gcs.parent()
    port = next(s.laddr.port for s in sockets if s.pid == gcs.pid and s.status == "LISTEN")
    join = f"import ray; ray._raylet.GcsClient('127.0.0.1:{port}').internal_kv_get(b'x')"
    quick = {"RAY_py_gcs_connect_timeout_s": "1", "RAY_gcs_server_request_timeout_seconds": "1"}
    stranger = subprocess.run([sys.executable, "-c", join], capture_output=True, text=True,
                              env={**os.environ, **quick, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "wrong"})
    note("seen", addresses=sorted({end.ip for s in sockets for end in (s.laddr, s.raddr) if end}),
         processes={p.pid: " ".join(p.cmdline()) for p in [host, *host.children(recursive=True)]},
         statistics=gcs.environ()["RAY_USAGE_STATS_ENABLED"], stranger=stranger.stderr,
         folder=host.cwd(), mode=os.stat(host.cwd()).st_mode & 0o777,
         rays=[word for word in gcs.cmdline() if word.startswith("--log_dir")])
"""


def can_make_hosts():
    probe = ["unshare", "--net", "ip", "link", "add", "name", "out", "type", "veth"]
    return shutil.which("unshare") and subprocess.run(probe, capture_output=True).returncode == 0


@pytest.mark.skipif(not can_make_hosts(), reason="network namespaces can't be made here")
@pytest.mark.slow
def test_an_own_ray_stays_on_loopback_needs_its_token_and_is_gone_afterwards(alone):
    machines = [{"cpu": 1, "gpus": ["A"]}, {"cpu": 1}]
    alone.app(WATCHER, cluster={"emulate": machines, "groups": None})
    alone.write("app.py", "import ray\n" + (alone.path / "app.py").read_text())
    # The product has to keep Ray private by itself, so it gets none of the tests' settings.
    alone.env = {name: value for name, value in alone.env.items() if not name.startswith("RAY_")}
    sweep = [alone.python, "app.py", "-m", "hydra.sweep.dir=sweep"]
    alone.command("unshare", "--net", "bash", "-ec", NAMESPACE, "-", *sweep).expect(0)
    [seen] = alone.notes("seen")
    assert set(seen["addresses"]) <= {"127.0.0.1", "::ffff:127.0.0.1"}
    assert json.loads((alone.path / "sent.json").read_text())[0]["stats64"]["tx"]["packets"] == 0
    assert seen["statistics"] == "0"
    assert "AuthenticationError" in seen["stranger"]
    assert not [line for line in seen["processes"].values() if "dashboard.py" in line]
    assert len(seen["processes"]) > 5
    assert not [pid for pid in seen["processes"] if alive(int(pid))]
    assert seen["mode"] == 0o700 and seen["folder"] in seen["rays"][0]
    assert not Path(seen["folder"]).exists()


def test_an_own_ray_whose_driver_is_gone_while_it_starts_ends_without_starting(alone):
    nodes = planned_nodes(read_cluster({"emulate": [{"cpu": 1}] * 3}))
    ray = EmbeddedRay(nodes, alone.path / "ray.log")
    address, _ = ray.process.communicate()
    assert not address and not Path(ray.folder).exists()


def test_an_unchanged_app_runs_on_this_machine_with_nothing_to_start(alone):
    shutil.copytree(ROOT / "examples/unchanged_app", alone.path, dirs_exist_ok=True)
    alone.env["TMPDIR"] = str(alone.path / ("long" * 30))
    alone.write(f"{'long' * 30}/file", "")
    done = alone.run("hydra/sweeper=hetero", "x=0,1,2", "hydra.sweeper.preload=[]").expect(0)
    assert done.best["best_params"] == {"x": 1}
    lines = [line for line in done.stdout.splitlines() if line and "Measured:" not in line]
    assert [line.split()[0] for line in lines] == [
        *("hetero:", "cpu", "trial", "trial", "trial"),
        *("3", "Best:", "python", "Results:", "Report:"),
    ]
    assert done.stderr == "" and (done.folder / "ray.log").is_file()  # all of Ray's goes there
    [group] = done.events("cluster")[0]["groups"]
    assert 1 <= group["slots"] <= usable_cores()


@pytest.mark.slow
def test_a_job_that_fails_under_the_launcher_starts_no_second_ray_at_exit(alone):
    alone.app("def task(cfg):\n    raise RuntimeError('boom')\n")
    alone.write("conf/config.yaml", "x: 0\n")
    alone.env["RAY_ENABLE_AUTO_CONNECT"] = "0"  # so that the fault, too, would start none
    done = alone.run("hydra/launcher=hetero", "hydra.launcher.preload=[]", "x=0").expect(1)
    assert "boom" in done.stderr and "atexit" not in done.stderr
