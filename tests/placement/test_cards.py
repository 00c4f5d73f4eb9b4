from types import SimpleNamespace

import pynvml
import pytest

from hetero.placement.capacity.cards import Card, detect_cards, visible_cards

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
    assert [card.id for card in visible_cards([Card(*card) for card in FOUND], visible)] == ids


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
