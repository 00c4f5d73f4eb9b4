from types import SimpleNamespace

import pynvml
import pytest

from hetero.cards.nvml import Card, Reading, detect_cards, lost_cards, read_cards, visible_cards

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
def nvml(monkeypatch):
    driver = Nvml()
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
