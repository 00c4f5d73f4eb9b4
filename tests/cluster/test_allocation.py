import os
import socket
import threading

import pytest

from hetero.cards.nvml import Card
from hetero.cluster.local import embedded
from hetero.cluster.network import check_address
from hetero.config.cluster import Cluster, Limits, Machine, Request
from hetero.errors import UsageError


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no affinity masks here")
def test_an_own_ray_keeps_to_the_affinity_mask():
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(before)})
    try:
        assert sum(node.cpu for node in embedded.planned_nodes(Cluster())) == 1
    finally:
        os.sched_setaffinity(0, before)


def test_it_keeps_to_the_quota_of_any_cgroup_above_it(monkeypatch):
    files = {
        "/proc/self/cgroup": "0::/slurm/job/step\n",
        "/sys/fs/cgroup/slurm/job/step/cpu.max": "max 100000",
        "/sys/fs/cgroup/slurm/job/cpu.max": "350000 100000",
    }
    monkeypatch.setattr(embedded, "usable_cores", lambda: 64)
    monkeypatch.setattr(embedded.Path, "read_text", lambda path: files.get(str(path), ""))
    monkeypatch.setattr(embedded.Path, "stat", lambda path, **_: os.stat("/"))
    assert sum(node.cpu for node in embedded.planned_nodes(Cluster())) == 3


def test_unlike_cards_become_a_labelled_node_each_under_the_names_they_were_given(monkeypatch):
    cards = [Card("GPU-aa", "new", 8 << 30), Card("GPU-bb", "old", 4 << 30)]
    monkeypatch.setattr(embedded, "detect_cards", lambda: cards)
    specs = list(map(embedded.node_spec, embedded.planned_nodes(Cluster())))
    assert [spec["cards"] for spec in specs] == [("GPU-aa",), ("GPU-bb",)]
    assert [spec["labels"]["hetero/card-memory"] for spec in specs] == ["8192MiB", "4096MiB"]


def test_a_port_that_is_not_rays_is_refused():
    def answer():
        with server.accept()[0] as client:
            client.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=answer).start()
        with pytest.raises(UsageError, match="not a Ray head"):
            check_address(f"127.0.0.1:{server.getsockname()[1]}")


def test_one_machines_cores_are_divided_so_that_its_cards_can_be_packed(monkeypatch):
    cards = [Card(str(n), *kind) for n, kind in enumerate([("S", 4 << 30), ("L", 12 << 30)] * 2)]
    monkeypatch.setattr(embedded, "detect_cards", lambda: cards)
    cluster, request = Cluster(limits=Limits(cpu=8)), Request(gpu_memory=4 << 30)
    assert [node.cpu for node in embedded.planned_nodes(cluster, [request])] == [2, 6]


def test_an_emulated_machine_keeps_its_card_memory():
    cluster = Cluster(emulate=(Machine(2, ("A",), card_memory=12 << 30),))
    assert embedded.planned_nodes(cluster)[0].card_memory == 12 << 30
