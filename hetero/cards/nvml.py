"""The NVIDIA cards that this process may use, and their load, read without touching CUDA."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hetero.errors import UsageError

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA_VENDOR = "0x10de"
_DISPLAY_CLASS = "0x03"
# NVML's compute modes EXCLUSIVE_THREAD and EXCLUSIVE_PROCESS.
_EXCLUSIVE_MODES = (1, 3)
# What AMD's GPUs compute through.
_AMD_DRIVER = Path("/dev/kfd")


@dataclass(frozen=True)
class Card:
    """One GPU, or one MIG instance of it."""

    # As CUDA_VISIBLE_DEVICES names it, under CUDA_DEVICE_ORDER=PCI_BUS_ID.
    id: str
    model: str
    # The size that it is sold under. NVML leaves out the few percent that it reserves.
    memory: int | None = None
    real_memory: int | None = field(default=None, compare=False)
    # Its number in nvidia-smi. The MIG instances of one card share it.
    index: int = field(default=0, compare=False)
    uuid: str = field(default="", compare=False)
    # Its compute mode lets only one process use it at a time.
    exclusive: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class Reading:
    """A card at one moment. What NVML doesn't tell is None."""

    # The part of the last moment in which a kernel ran.
    use: float | None = None
    memory: int | None = None
    # The bytes of each process that computes on it, by process id.
    processes: Mapping[int, int] = field(default_factory=dict)


def detect_cards() -> list[Card]:
    """The cards that CUDA_VISIBLE_DEVICES lets this process use."""
    with _nvml() as nvml:
        found, lost, _ = _survey(nvml)
    return visible_cards(found, os.environ.get("CUDA_VISIBLE_DEVICES"), lost)


def all_cards() -> list[Card]:
    """This machine's cards by UUID, also those that CUDA_VISIBLE_DEVICES hides."""
    with _nvml() as nvml:
        return _survey(nvml)[0]


def lost_cards() -> list[int]:
    """The numbers of the cards that the driver lists, but can't reach."""
    with _nvml() as nvml:
        return _survey(nvml)[1]


def why_no_cards() -> str | None:
    """Why `detect_cards` finds none although the machine has GPUs. None if it has no GPU."""
    if all_cards():
        mask = os.environ.get("CUDA_VISIBLE_DEVICES")
        return f"CUDA_VISIBLE_DEVICES is '{mask}', which names none of the machine's cards"
    if lost_cards():
        return "the driver can't reach the machine's cards"
    import pynvml

    try:
        pynvml.nvmlInit()
        pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        no_driver = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
        if error.value not in no_driver or _has_nvidia_hardware():
            return f"NVIDIA's driver doesn't answer ({error}); see what nvidia-smi says"
    if _has_nvidia_hardware():
        return "NVIDIA's driver lists no card that this process may open"
    if _AMD_DRIVER.exists():
        return "the machine's GPUs are AMD's, and hetero knows only NVIDIA's"
    return None


def refuse_to_declare(offer: str) -> None:
    """Before GPUs that can't be found are declared: refuses that on a machine which has some."""
    why = why_no_cards()
    if why:
        raise UsageError(f"{offer}, but hetero finds none: {why}.")


def driver_version() -> str | None:
    with _nvml() as nvml:
        version: str | None = _ask(nvml, "SystemGetDriverVersion")
    return version


def keep_open() -> None:
    """Holds NVML open for frequent reads. A driver that nobody holds takes seconds to come up."""
    import pynvml

    _ask(pynvml, "Init")


def read_cards(cards: Sequence[Card]) -> dict[str, Reading | None]:
    """Each card's load by its id, or None if it is lost. Empty if NVML doesn't answer at all."""
    with _nvml() as nvml:
        _, lost, handles = _survey(nvml)
        readings: dict[str, Reading | None] = {}
        for card in cards:
            if card.uuid in handles:
                readings[card.id] = _read(nvml, handles[card.uuid])
            elif card.index in lost:
                readings[card.id] = None
    return readings


def visible_cards(found: list[Card], visible: str | None, lost: Sequence[int] = ()) -> list[Card]:
    """Those that CUDA_VISIBLE_DEVICES lets through, named as it does. `found` has their UUIDs.

    Beside a lost card or a MIG instance, CUDA's numbers are unsure, so all are named by UUID.
    """
    by_uuid = bool(lost) or any(is_mig(card.id) for card in found)
    order = sorted({*lost, *(card.index for card in found)})
    names = [str(number) for number in range(len(order))] if visible is None else visible.split(",")
    cards: list[Card] = []
    for name in map(str.strip, names):
        numbered = [index for number, index in enumerate(order) if name == str(number)]
        is_uuid = name.startswith(("GPU-", "MIG-"))
        named = [card for card in found if is_uuid and card.id.startswith(name)]
        matching = [card for card in found if card.index in numbered] or named
        if lost and not matching and (numbered or name.startswith("GPU-")):
            continue
        is_repeated = any(card.index in numbered for card in cards)
        if is_repeated or not (numbered or len(named) == 1):
            break  # CUDA, too, ignores everything from the first entry that it can't match
        if not (by_uuid and numbered):
            matching = [replace(card, id=name) for card in matching]
        cards += [card for card in matching if card not in cards]
    return cards


def has_unsure_numbers(variables: Mapping[str, str]) -> bool:
    """Whether CUDA by itself may take the numbers in CUDA_VISIBLE_DEVICES for other cards.

    hetero reads them as nvidia-smi does. CUDA puts the fastest card first, unless it is told.
    """
    mask = variables.get("CUDA_VISIBLE_DEVICES", "")
    numbers = {name for name in map(str.strip, mask.split(",")) if name.isdigit()}
    if not numbers or variables.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID":
        return False
    cards = all_cards()
    return len({card.model for card in cards}) > 1 and len(numbers) < len(cards)


def is_mig(card: str) -> bool:
    return card.startswith("MIG-")


def model_label(name: str) -> str:
    """'NVIDIA GeForce RTX 2070 SUPER' as 'RTX-2070-SUPER', which is valid as a Ray label."""
    words = re.findall(r"[A-Za-z0-9.]+", name)
    return "-".join(word for word in words if word not in ("NVIDIA", "GeForce", "Tesla"))


def _has_nvidia_hardware() -> bool:
    """Whether a card is plugged in, which shows without a driver, and inside a container."""
    for device in _PCI_DEVICES.glob("*"):
        with suppress(OSError):
            is_nvidias = (device / "vendor").read_text().startswith(_NVIDIA_VENDOR)
            if is_nvidias and (device / "class").read_text().startswith(_DISPLAY_CLASS):
                return True
    return False


@contextmanager
def _nvml() -> Iterator[Any]:
    import pynvml

    _ask(pynvml, "Init")
    try:
        yield pynvml
    finally:
        _ask(pynvml, "Shutdown")


def _ask(nvml: Any, call: str, *arguments: object) -> Any:
    """None where the card, the driver or the library has no answer."""
    try:
        return getattr(nvml, f"nvml{call}")(*arguments)
    except Exception:  # beside its own errors, pynvml has others for old drivers and odd names
        return None


def _survey(nvml: Any) -> tuple[list[Card], list[int], dict[str, object]]:
    """The cards that answer, the numbers of those that are lost, and the handles by UUID."""
    found = []
    lost = []
    handles = {}
    for index in range(_ask(nvml, "DeviceGetCount") or 0):
        try:
            whole = nvml.nvmlDeviceGetHandleByIndex(index)
            for handle in _instances(nvml, whole):
                uuid = nvml.nvmlDeviceGetUUID(handle)
                model = model_label(_ask(nvml, "DeviceGetName", handle) or "") or "GPU"
                # Cards that share the main memory have no size.
                total = getattr(_ask(nvml, "DeviceGetMemoryInfo", handle), "total", None)
                mode = _ask(nvml, "DeviceGetComputeMode", handle)
                exclusive = mode in _EXCLUSIVE_MODES and not _mps_runs()
                found.append(Card(uuid, model, _sold_size(total), total, index, uuid, exclusive))
                handles[uuid] = handle
        except nvml.NVMLError as error:
            # NVML also counts cards that this process may not open. CUDA doesn't number those.
            if error.value != nvml.NVML_ERROR_NO_PERMISSION:
                lost.append(index)
    return found, lost, handles


def _mps_runs() -> bool:
    """Under the Multi-Process Service, its server is a card's one process, and serves many."""
    return os.path.exists(
        Path(os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps"), "control")
    )


def _sold_size(total: int | None) -> int | None:
    """Rounded to whole GiB, unless that would leave none."""
    if not total:
        return total
    return round(total / 2**30) << 30 or total


def _instances(nvml: Any, card: object) -> list[object]:
    """A card in MIG mode computes only through its instances."""
    modes = _ask(nvml, "DeviceGetMigMode", card)  # the current one, and the pending one
    if not modes or not modes[0]:
        return [card]
    places = range(_ask(nvml, "DeviceGetMaxMigDeviceCount", card) or 0)
    found = (_ask(nvml, "DeviceGetMigDeviceHandleByIndex", card, place) for place in places)
    return [handle for handle in found if handle is not None]


def _read(nvml: Any, card: object) -> Reading:
    rates = _ask(nvml, "DeviceGetUtilizationRates", card)
    processes = _ask(nvml, "DeviceGetComputeRunningProcesses", card) or ()
    return Reading(
        use=None if rates is None else rates.gpu / 100,
        memory=getattr(_ask(nvml, "DeviceGetMemoryInfo", card), "used", None),
        processes={process.pid: process.usedGpuMemory or 0 for process in processes},
    )
