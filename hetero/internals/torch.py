"""Every private part of torch that a trial's processes use."""

import multiprocessing


def spawned_as() -> int | None:
    """The index that `torch.multiprocessing.spawn` has given this process, if that started it."""
    process = vars(multiprocessing.current_process())
    is_spawned = getattr(process.get("_target"), "__module__", "") == "torch.multiprocessing.spawn"
    return int(process["_args"][1]) if is_spawned else None
