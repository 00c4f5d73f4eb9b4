"""The tests of this file follow one lab from its first command to its last, in order."""

import hashlib
import itertools
from types import SimpleNamespace

import psutil
import pytest
import yaml

from hetero.cluster.local.embedded import PRIVATE
from hetero.cluster.local.host import Pidfile
from tests.harness import alive, require, wait_until
from tests.hosts.lab import Host, why_impossible

pytestmark = pytest.mark.slow

NEW, OLD = "NVIDIA GeForce RTX 2070 SUPER:7982", "NVIDIA GeForce GTX 1080:8119"
BOARD = """
import socket
BOARD, HOST = Path(os.environ["BOARD"]), socket.gethostname()
"""
_sweeps = itertools.count()


def on(host, **keys):
    return {"gpu": 1, "labels": {"hetero/machine": host}, **keys}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    require(why_impossible())
    disk, board = tmp_path_factory.mktemp("disk"), tmp_path_factory.mktemp("board")
    (disk / "project").mkdir()
    one = Host(disk, board, "one", 1, f"{NEW},{NEW}")
    hosts = [one, Host(disk, board, "two", 2, f"{NEW},{OLD}", one)]
    hosts.append(Host(disk, board, "three", 3, f"{OLD},{OLD}", one))
    # Ray's default would take a minute to give up a machine that is cut off.
    one.env.update(RAY_health_check_period_ms="500", RAY_health_check_timeout_ms="2500")
    one.env.update(RAY_health_check_failure_threshold="3")
    try:
        started = one.hetero("node", "start", "--head", "--cpu", "4").expect(0)
        token = (disk / "home/.ray/auth_token").read_text()
        yield SimpleNamespace(
            hosts=hosts, board=board, started=started, token=token, address="192.0.2.1:6379"
        )
    finally:
        for host in reversed(hosts):
            host.close()


def join(lab, host):
    host.put(host.disk / "home/.ray/auth_token", lab.token)
    return host.hetero("node", "start", "--address", lab.address, "--cpu", "4").expect(0)


def app(lab, body, groups, **keys):
    one = lab.hosts[0]
    one.sweep = one.path / f"sweep{next(_sweeps)}"
    return one.app(BOARD + body, cluster={"address": "auto", "groups": groups}, **keys)


def test_the_head_says_how_to_join_and_each_mistake_gets_one_message(lab):
    one, two, _ = lab.hosts
    assert f"hetero node start --address {lab.address}" in lab.started.stdout
    assert "scp" in lab.started.stdout and lab.token not in lab.started.stdout
    assert (one.disk / "home/.ray/auth_token").stat().st_mode & 0o077 == 0

    def refusal(address):
        done = two.hetero("node", "start", "--address", address)
        assert "gcs_client.cc" not in done.stdout + done.stderr
        return done.refusal()

    assert "HOST:PORT" in refusal("192.0.2.1")
    assert "No Ray cluster answers" in refusal("192.0.2.1:6380")
    assert "this machine has none" in refusal(lab.address)
    two.put(two.disk / "home/.ray/auth_token", "wrong")
    assert "rejects this machine's token" in refusal(lab.address)
    two.put(two.disk / "home/.ray/auth_token", lab.token)
    two.put(two.packages / "sitecustomize.py", 'import ray; ray.__version__ = "2.9.0"')
    assert "this machine has Ray 2.9.0" in refusal(lab.address)
    two.shell(f"rm {two.packages}/sitecustomize.py")
    assert "already in the cluster" in one.hetero("node", "start", "--head").refusal()


def test_a_sweep_fills_six_cards_as_a_machine_joins_and_all_results_come_home(lab):
    one, two, three = lab.hosts
    assert "1 RTX-2070-SUPER card; 1 node with 2 cores and 1 GTX-1080" in join(lab, two).stdout
    printed = yaml.safe_load(two.hetero("node", "status", "--yaml").expect(0).stdout)
    old = {"accelerator_type": "GTX-1080", "gpu": 1, "cpu": 2, "card_memory": "8GiB"}
    assert (printed["address"], printed["groups"]["GTX-1080"]) == ("auto", old)
    one.write("helper.py", "WORDS = open('words.txt').read()")
    one.write("words.txt", "from the project")
    sweep = app(
        lab,
        """
import helper

def task(cfg):
    (BOARD / f"met{cfg.x}").touch()
    wait_until(lambda: len(list(BOARD.glob("met*"))) == 6)
    (hetero.get_context().folder / "own.txt").write_text(helper.WORDS)
    Path(hydra.utils.get_original_cwd(), f"stray{cfg.x}.txt").write_text(HOST)
    print("ran on", HOST)
    hetero.report({"card": f"{HOST}:{os.environ['CUDA_VISIBLE_DEVICES']}"})
""",
        {**printed["groups"], "late": on("three", cpu=2, autoscale=True)},
    ).start("x=range(6)")
    sweep.until(lambda: len(list(lab.board.glob("met*"))) == 4 and "autoscaler" in sweep.stdout)
    table = f"import ray; ray.init('{lab.address}'); print(ray.util.placement_group_table())"
    settings = [f"{name}={value}" for name, value in PRIVATE.items()]
    assert "'PENDING'" in one.command("env", *settings, one.python, "-c", table).stdout
    join(lab, three)
    done = sweep.wait().expect(0)
    assert sorted(done.column("card")) == [
        f"{h}:{c}" for h in ("one", "three", "two") for c in "01"
    ]
    assert "three/GTX-1080 has joined" in done.stdout
    for row in done.rows:
        job, host = done.folder / row["trial"], row["card"].partition(":")[0]
        assert (job / "own.txt").read_text() == "from the project"
        assert f"ran on {host}" in (job / "stdout.log").read_text()
        assert (job / ".hydra/config.yaml").is_file()
        [stray] = one.path.rglob(f"stray{row['trial']}.txt")
        assert stray.read_text() == host
    wait_until(
        lambda: not any(host.shell(f"ls {host.disk}/tmp").count("copies") for host in lab.hosts), 20
    )


def test_a_gang_spans_machines_and_unlike_cards_and_its_shards_make_one_checkpoint(lab):
    done = (
        app(
            lab,
            """
import torch, torch.distributed as dist

def task(cfg):
    context = hetero.get_context()
    dist.init_process_group("gloo")
    ranks = [None] * 6
    dist.all_gather_object(ranks, f"{HOST} {context.local_rank} {context.device} {os.environ['CUDA_VISIBLE_DEVICES']}")
    print("I am rank", context.rank)
    hetero.report({"ranks": ranks}, collective=True, total=1,
                  save=lambda folder: (folder / f"shard{context.rank}").write_text(HOST))
""",
            {"any": {"gpu": 1}},
            resources={"workers": 6},
        )
        .run()
        .expect(0)
    )
    ranks = done.events("reported")[0]["metrics"]["ranks"]
    for host in ("one", "two", "three"):
        first, second = (rank.split()[1:] for rank in ranks if rank.startswith(host))
        assert first[:2] + second[:2] == ["0", "cuda:0", "1", "cuda:1"]
        assert first[2] == second[2] and sorted(first[2].split(",")) == ["0", "1"]
    shards = sorted((done.folder / "0/checkpoints/trial0-step000001").iterdir())
    assert [shard.read_text() for shard in shards] == [rank.split()[0] for rank in ranks]
    assert "I am rank 5" in (done.folder / "0/stdout.rank5.log").read_text()


def test_a_node_that_lacks_a_package_is_named_and_costs_no_trial(lab):
    one, two, _ = lab.hosts
    for host, version in ((one, "2.0"), (two, "1.0")):
        host.put(host.packages / "labkit.py", "")
        host.put(host.packages / "labkit.dist-info/METADATA", f"Name: labkit\nVersion: {version}\n")
        host.put(host.packages / "labkit.dist-info/top_level.txt", "labkit")
    groups = {"three": on("three", slots=1), "two": on("two", slots=1)}
    done = (
        app(lab, "def task(cfg):\n    import labkit\n    return 1", groups).run("x=0,1").expect(0)
    )
    assert done.column("status") == ["completed"] * 2 and done.column("group") == ["two"] * 2
    warnings = " ".join(
        event["text"]
        for event in itertools.takewhile(lambda e: e["event"] != "started", done.events())
        if "text" in event
    )
    assert "three/GTX-1080 differs from this machine: it lacks labkit" in warnings
    assert "it has labkit 1.0 and not 2.0" in warnings
    assert "three/GTX-1080 is left out: it lacks the module labkit" in done.stdout


TRAVELLER = """
import hashlib

def task(cfg):
    context = hetero.get_context()
    if cfg.x == 0:
        return [time.sleep(0.02) or hetero.report({"loss": 9}, total=9) for _ in range(9)]
    weights = (context.checkpoint / "weights").read_bytes() if context.checkpoint else b"w" * 20_000_000
    print("on", HOST, "from", context.step)
    for step in range(context.step + 1, 101):
        time.sleep(0.5 if HOST == "two" and step < 60 else 0)
        weights += bytes([step])
        hetero.report({"loss": 1}, save=lambda folder: (folder / "weights").write_bytes(weights), total=100)
        if HOST == "three" and step == 80:
            time.sleep(600)
    hetero.report({"loss": 0, "digest": hashlib.sha256(weights).hexdigest()})
"""


def test_a_checkpoint_follows_a_move_between_machines_and_outlives_one_that_is_cut_off(lab):
    groups = {"fast": on("three", slots=1), "slow": on("two", slots=1)}
    project = app(lab, TRAVELLER, groups, metric="loss", checkpoint_every=0)
    sweep = project.start("x=0,1")
    sweep.until((project.sweep / "1/checkpoints/trial1-step000080").is_dir)
    lab.hosts[2].cut_off()
    done = sweep.wait().expect(0)
    starts = [(event["group"], event["step"]) for event in done.events("started", trial=1)]
    assert starts[0] == ("slow", 0) and starts[1][0] == "fast" and starts[2] == ("slow", 80)
    assert [event["why"] for event in done.events("stopped")] == ["moved", "lost"]
    assert "goes again from step 80" in done.stdout and "three/GTX-1080 is lost" in done.stdout
    weights = b"w" * 20_000_000 + bytes(range(1, 101))
    assert done.column("digest")[1] == hashlib.sha256(weights).hexdigest()
    log = (done.folder / "1/stdout.log").read_text().splitlines()
    assert log == ["on two from 0", f"on three from {starts[1][1]}", "on two from 80"]
    assert len(list((done.folder / "1/checkpoints").iterdir())) <= 2


def test_stop_ends_what_start_began_and_nothing_else_and_nothing_left_the_lab(lab):
    one, two, _ = lab.hosts
    began = {}
    for host in (one, two):
        noted = yaml.safe_load(
            host.shell(f"cat {host.disk}/home/.local/state/hetero/node-{host.name}.json")
        )
        process = psutil.Process(Pidfile(**noted).pid)
        began[host] = [child.pid for child in (process, *process.children(recursive=True))]
    two.hetero("node", "stop").expect(0)
    assert not any(map(alive, began[two])) and alive(began[one][0])
    assert "two/" not in one.hetero("node", "status").expect(0).stdout
    one.hetero("node", "stop").expect(0)
    assert not any(map(alive, began[one]))
    assert "No node" in one.hetero("node", "stop").expect(0).stdout
    assert [host.packets_sent_out() for host in lab.hosts] == [0, 0, 0]
