"""Per-sample gradients of the ready-made models, beside a loop over samples and Opacus."""

import copy
import statistics
import sys
import time
import warnings
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from benchmarks.stage import verdict
from hetero.integrations.gradients import per_sample_gradients
from hetero.training.data import load_digits
from hetero.training.models import CNN, MLP
from tests.harness import PEERS

BATCH = 128
ROUNDS = 30
Method = Callable[[], list[Tensor]]


def methods(model: nn.Module, x: Tensor, y: Tensor) -> dict[str, Method]:
    from opacus import GradSampleModule

    parameters, hooked = list(model.parameters()), GradSampleModule(copy.deepcopy(model))

    def loop() -> list[Tensor]:
        rows = [
            torch.autograd.grad(cross_entropy(model(one), label), parameters)
            for one, label in zip(x.split(1), y.split(1), strict=True)
        ]
        return [torch.stack(column) for column in zip(*rows, strict=True)]

    def hetero() -> list[Tensor]:
        return list(per_sample_gradients(model, cross_entropy, x, y).values())

    def opacus() -> list[Tensor]:
        cross_entropy(hooked(x), y).backward()
        found = [parameter.grad_sample for parameter in hooked.parameters()]
        hooked.zero_grad(set_to_none=True)
        return found

    return {"loop": loop, "hetero": hetero, "Opacus": opacus}


def milliseconds(timed: dict[str, Method]) -> dict[str, float]:
    """Median CPU time. The methods take turns, so that a busy machine slows them alike."""
    times: dict[str, list[float]] = {name: [] for name in timed}
    for _ in range(ROUNDS):
        for name, method in timed.items():
            began = time.thread_time()
            method()
            times[name].append(time.thread_time() - began)
    return {name: 1000 * statistics.median(seconds) for name, seconds in times.items()}


def measure(kind: type[nn.Module]) -> dict[str, float]:
    x, y = load_digits()[0][:BATCH]
    torch.manual_seed(0)
    timed = methods(kind(x.shape[1:], 10), x, y)
    for method in timed.values():
        torch.testing.assert_close(method(), timed["loop"]())
    took = milliseconds(timed)
    each = ", ".join(f"{name} {value:.1f}" for name, value in took.items())
    print(f"  {kind.__name__}, ms for a batch of {BATCH} on one thread: {each}")
    print(f"    {took['loop'] / took['hetero']:.1f} times as fast as the loop")
    print(f"    time over Opacus's: {took['hetero'] / took['Opacus']:.2f}")
    return took


def main() -> None:
    # Last on the path, since the folder also holds an old Optuna.
    sys.path.append(str(PEERS))
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Full backward hook is firing")
            mlp = measure(MLP)
            measure(CNN)
    finally:
        torch.set_num_threads(threads)
        sys.path.remove(str(PEERS))
    verdict("the MLP's time over the loop's", mlp["hetero"] / mlp["loop"], 0.2)
