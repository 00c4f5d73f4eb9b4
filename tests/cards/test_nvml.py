from types import SimpleNamespace

import pynvml
import pytest

from hetero.cards import nvml as nvml_module
from hetero.cards.nvml import Card, Reading, detect_cards, lost_cards, read_cards, visible_cards
from hetero.cluster.local.embedded import planned_nodes
from hetero.cluster.providers.slurm import node as slurm_node
from hetero.config.cluster import Cluster, Group, Limits, Request
from hetero.errors import UsageError
from hetero.node.backend import BackendSpec
from hetero.node.info import AgentSpec, NodeComparison
from hetero.node.local import local_backend
from hetero.placement.capacity.nodes import Node
from hetero.record.code.snapshot import Snapshot

FOUND = [("GPU-aa11", "NVIDIA GeForce RTX 2070 SUPER"), ("GPU-ab22", "Tesla V100-SXM2-16GB")]
MEMORY = {"GPU-aa11": 7982, "GPU-ab22": 16160}
V100 = ("V100-SXM2-16GB", 16 << 30)


class Nvml:
    """Stands in for the driver: calls fail outside init and shutdown, or as `errors` says."""

    def __init__(self):
        self.open, self.errors = False, {}

    def call(self, name, *arguments):
        if code := self.errors.get((name, *arguments)):
            raise pynvml.NVMLError(code)
        if name != "Init" and not self.open:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_UNINITIALIZED)
        self.open = name != "Shutdown"
        return ANSWERS[name](*arguments)


ANSWERS = {
    "Init": lambda: None,
    "Shutdown": lambda: None,
    "DeviceGetCount": lambda: len(FOUND),
    "DeviceGetHandleByIndex": FOUND.__getitem__,
    "DeviceGetUUID": lambda handle: handle[0],
    "DeviceGetMemoryInfo": lambda handle: SimpleNamespace(total=MEMORY[handle[0]] << 20),
    "DeviceGetName": lambda handle: handle[1],
}


@pytest.fixture
def nvml(monkeypatch, tmp_path):
    driver = Nvml()
    monkeypatch.setattr(nvml_module, "_PCI_DEVICES", tmp_path / "pci")
    monkeypatch.setattr(nvml_module, "_AMD_DRIVER", tmp_path / "kfd")
    for name in ANSWERS:
        monkeypatch.setattr(pynvml, f"nvml{name}", lambda *a, name=name: driver.call(name, *a))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return driver


@pytest.mark.parametrize(
    ("visible", "ids"),
    [
        (None, ["0", "1"]),
        ("", []),
        ("1, 0", ["1", "0"]),
        ("0,-1,1", ["0"]),
        ("7", []),
        ("GPU-ab", ["GPU-ab"]),
        ("GPU-a", []),
        ("0,0", ["0"]),
    ],
)
def test_cuda_visible_devices_selects_cards(visible, ids):
    assert [
        card.id for card in visible_cards([Card(*c, index=i) for i, c in enumerate(FOUND)], visible)
    ] == ids


def test_cards_get_models_that_are_ray_labels_and_nvml_is_shut_down(nvml):
    assert detect_cards() == [Card("0", "RTX-2070-SUPER", 8 << 30), Card("1", *V100)]
    assert not nvml.open


def test_detection_follows_the_environment(nvml, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert detect_cards() == [Card("1", *V100)]


@pytest.mark.parametrize(
    ("call", "code"),
    [
        ("Init", pynvml.NVML_ERROR_LIBRARY_NOT_FOUND),
        ("Init", pynvml.NVML_ERROR_DRIVER_NOT_LOADED),
        ("DeviceGetCount", pynvml.NVML_ERROR_UNKNOWN),
    ],
)
def test_without_a_working_driver_there_are_no_cards(nvml, call, code):
    nvml.errors[call,] = code
    assert detect_cards() == []


def test_a_card_that_may_not_be_opened_is_left_out(nvml):
    nvml.errors["DeviceGetHandleByIndex", 0] = pynvml.NVML_ERROR_NO_PERMISSION
    assert detect_cards() == [Card("0", *V100)]


def test_a_card_whose_memory_cannot_be_read_is_still_a_card(nvml):
    nvml.errors["DeviceGetMemoryInfo", FOUND[0]] = pynvml.NVML_ERROR_NOT_SUPPORTED
    assert [card.memory for card in detect_cards()] == [None, 16 << 30]


@pytest.mark.parametrize(
    ("visible", "ids"), [(None, ["GPU-ab22"]), ("0,1", ["GPU-ab22"]), ("0", [])]
)
def test_beside_a_lost_card_the_others_keep_their_numbers_and_go_by_uuid(
    nvml, monkeypatch, visible, ids
):
    before = detect_cards()
    nvml.errors["DeviceGetHandleByIndex", 0] = pynvml.NVML_ERROR_GPU_IS_LOST
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [card.id for card in detect_cards()] == ids and lost_cards() == [0]
    assert read_cards(before) == {"0": None, "1": Reading()}


def test_a_name_that_is_no_text_still_gives_a_card(nvml, monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlDeviceGetName", lambda _: b"\xf8".decode())
    assert [card.model for card in detect_cards()] == ["GPU", "GPU"]


def test_mig_instances_are_cards(nvml, monkeypatch):
    def instance(card, place):
        if place == 1:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        return f"MIG-{place}", "NVIDIA A100-SXM4-40GB MIG 1g.5gb"

    monkeypatch.setattr(pynvml, "nvmlDeviceGetMigMode", lambda card: [card == FOUND[0], 0])
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMaxMigDeviceCount", lambda card: 3)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMigDeviceHandleByIndex", instance)
    monkeypatch.setitem(MEMORY, "MIG-0", 4864)
    monkeypatch.setitem(MEMORY, "MIG-2", 4864)
    small = ("A100-SXM4-40GB-MIG-1g.5gb", 5 << 30)
    assert detect_cards() == [Card("MIG-0", *small), Card("MIG-2", *small), Card("GPU-ab22", *V100)]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-2")
    assert detect_cards() == [Card("MIG-2", *small)]


def joined(folder, gpu=1):
    """The pool with a node that offers Ray two GPUs, once its agent has described it."""
    program = SimpleNamespace(sys_path=(), snapshot=Snapshot(), script=None, cwd=str(folder))
    spec = BackendSpec(Cluster(groups=(Group("gpu", gpu=gpu),)), folder, [Request()], program)
    with local_backend(spec, [Node("n", "n", "n", 8, ("0", "1"))]) as backend:
        return backend.pool


def test_gpus_are_declared_only_on_a_machine_without_any_and_that_is_said(nvml, tmp_path):
    nvml.errors["Init",] = pynvml.NVML_ERROR_LIBRARY_NOT_FOUND
    pool = joined(tmp_path)
    assert pool.nodes["n"].declared
    assert pool.warnings == [
        "The node n offers Ray GPUs, but its machine has none, so they count as declared."
    ]
    assert planned_nodes(Cluster(limits=Limits(gpus=1)))[0].declared


@pytest.mark.parametrize(
    ("error", "files", "why"),
    [
        (None, {}, "CUDA_VISIBLE_DEVICES is '7'"),
        (pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH, {}, "driver doesn't answer .*mismatch"),
        (
            pynvml.NVML_ERROR_LIBRARY_NOT_FOUND,
            {"pci/1/vendor": "0x10de\n", "pci/1/class": "0x030200\n"},
            "driver doesn't answer .*Library Not Found",
        ),
        (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, {"kfd": ""}, "AMD"),
    ],
)
def test_real_gpus_that_are_not_found_are_refused_and_never_declared(
    nvml, monkeypatch, tmp_path, error, files, why
):
    nvml.errors["Init",] = error
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    with pytest.raises(UsageError, match=f"n is left out: it offers Ray 2 GPUs, but .*{why}"):
        joined(tmp_path)
    with pytest.raises(UsageError, match=f"Ray is to have 1 GPU, but .*{why}"):
        planned_nodes(Cluster(limits=Limits(gpus=1)))
    with pytest.raises(UsageError, match=f"Slurm has given this job GPUs .*{why}"):
        slurm_node._nodes("pool", "A")


@pytest.mark.parametrize(
    ("mode", "under_mps", "share"), [(0, False, 0.5), (3, False, 1), (3, True, 0.5)]
)
def test_cards_in_exclusive_compute_mode_are_used_whole(
    nvml, monkeypatch, tmp_path, mode, under_mps, share
):
    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeMode", lambda card: mode)
    monkeypatch.setenv("CUDA_MPS_PIPE_DIRECTORY", str(tmp_path))
    if under_mps:
        (tmp_path / "control").touch()
    pool = joined(tmp_path, gpu=0.5)
    assert [group.gpu for group in pool.ledger.groups_for(Request())] == [share]
    assert len(pool.warnings) == planned_nodes(Cluster())[0].exclusive == (share == 1)


@pytest.mark.parametrize(
    ("mask", "order", "is_unsure"),
    [("1", "", True), ("1", "PCI_BUS_ID", False), ("0,1", "", False), ("GPU-ab22", "", False)],
)
def test_numbers_that_cuda_may_read_otherwise_are_warned_of(nvml, mask, order, is_unsure):
    variables = {"CUDA_VISIBLE_DEVICES": mask, "CUDA_DEVICE_ORDER": order}
    spec = AgentSpec(SimpleNamespace(script=None, cwd="/"), (), variables, "", "", "template")
    info = SimpleNamespace(
        has_real_cards=True, packages=None, has_project=True, applied_to=lambda node: node
    )
    remarks = NodeComparison(spec).remarks(Node("n", "n", "n", 1, ("1",)), info)
    assert ["CUDA_DEVICE_ORDER" in remark for remark in remarks] == [True] * is_unsure
