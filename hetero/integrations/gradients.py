"""The gradient of each sample of a batch, from one vectorised pass in the trainer's own process."""

import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.instancenorm import _InstanceNorm

__all__ = ["per_sample_gradients"]

# Parameters by name, or inputs by the position or keyword under which the model takes them.
_Tensors = dict[Any, Tensor]


def per_sample_gradients(
    model: nn.Module,
    loss: Callable[..., Tensor],
    inputs: Tensor | Sequence[Tensor] | Mapping[str, Tensor],
    *targets: Tensor,
    wrt: Literal["parameters", "inputs"] = "parameters",
    chunk_size: int | None = None,
) -> Any:
    """The gradient of `loss(model(inputs), *targets)` for each sample, as a batch of one.

    `inputs` is a tensor, a tuple of positional arguments or a mapping of keyword arguments. In
    these and in `targets`, the first axis counts the samples. At most `chunk_size` of them go
    through the model at once.

    With respect to "parameters", the result maps each trainable one of `model.named_parameters()`
    to a tensor of shape (samples, *parameter.shape). With respect to "inputs" it has the form of
    `inputs`, with None for those that hold whole numbers.

    `model` may be wrapped in DistributedDataParallel. Nothing is sent to other ranks, and no
    `.grad` or buffer changes. A layer that can't work raises a ValueError that names it.
    """
    if wrt not in ("parameters", "inputs"):
        raise ValueError(f"wrt is {wrt!r}; it must be 'parameters' or 'inputs'.")
    if chunk_size is not None and (type(chunk_size) is not int or chunk_size < 1):
        raise ValueError(f"chunk_size is {chunk_size!r}; it must be None, or an int of 1 or more.")
    module = _unwrapped(model)
    arguments = _arguments(inputs)
    count = _count_samples(arguments, targets)
    _check_layers(module)
    sample_loss = _SampleLoss(model, loss, by_keyword=isinstance(inputs, Mapping))
    varied: _Tensors
    if wrt == "parameters":
        varied = {name: p for name, p in model.named_parameters() if p.requires_grad}
    else:
        varied = {key: x for key, x in arguments.items() if x.is_floating_point() or x.is_complex()}
    if not varied:
        raise ValueError(_NOTHING_VARIES[wrt])

    def gradients_of(rows: slice) -> _Tensors:
        batch = _take(arguments, rows)
        expected = [target[rows] for target in targets]
        if wrt == "parameters":
            each = vmap(grad(sample_loss.of_parameters), (None, 0, 0), randomness="different")
            return each(varied, batch, expected)
        each = vmap(grad(sample_loss.of_inputs), randomness="different")
        return each(_take(varied, rows), batch, expected)

    # `grad` records all the same. This keeps a second graph from being built around it, and so
    # keeps it away from the hooks through which DDP waits for a backward pass.
    with torch.no_grad():
        try:
            if count and (chunk_size is None or count <= chunk_size):
                result = _separate(gradients_of(slice(None)))
            else:
                # An input has the samples' axis already.
                leading = (count,) if wrt == "parameters" else ()
                result = {
                    key: like.new_empty((*leading, *like.shape)) for key, like in varied.items()
                }
                for rows in _chunks(count, chunk_size or 1):
                    for key, part in gradients_of(rows).items():
                        result[key][rows] = part
        except torch.cuda.OutOfMemoryError:
            raise
        except RuntimeError as error:
            # A mistake that has nothing to do with torch.func is raised here, as it is.
            for row in range(count):
                sample_loss.of_inputs({}, _take(arguments, row), [t[row] for t in targets])
            raise ValueError(_explain(module, error)) from error
    if wrt == "parameters":
        return result
    if isinstance(inputs, Mapping):
        return {key: result.get(key) for key in arguments}
    if isinstance(inputs, Tensor):
        return result[0]
    return tuple(result.get(key) for key in arguments)


_NOTHING_VARIES = {
    "parameters": "The model has no parameter that requires a gradient. Unfreeze one, or pass "
    "wrt='inputs'.",
    "inputs": "The inputs hold only whole numbers, which have no gradient. For tokens, give the "
    "model their embeddings.",
}


@dataclass(frozen=True)
class _SampleLoss:
    """One sample's loss as a pure function, whose first argument is what varies."""

    model: nn.Module
    loss: Callable[..., Tensor]
    by_keyword: bool

    def of_inputs(self, varied: _Tensors, sample: _Tensors, targets: list[Tensor]) -> Tensor:
        return self.of_parameters({}, {**sample, **varied}, targets)

    def of_parameters(self, varied: _Tensors, sample: _Tensors, targets: list[Tensor]) -> Tensor:
        batch = {key: tensor.unsqueeze(0) for key, tensor in sample.items()}
        args = () if self.by_keyword else tuple(batch.values())
        kwargs = batch if self.by_keyword else {}
        module = _unwrapped(self.model)
        state = self._state(varied)
        output = functional_call(module, state, args, kwargs, tie_weights=False)
        value = self.loss(output, *(target.unsqueeze(0) for target in targets))
        if not isinstance(value, Tensor) or value.numel() != 1:
            found = f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else type(value)
            raise ValueError(
                f"For a batch of one, loss returned {found}; it must return a tensor with one "
                "number. Sum or average it."
            )
        return value.reshape(())

    def _state(self, varied: _Tensors) -> _Tensors:
        """Stand-ins for all of the model's tensors, with tied ones still tied.

        Torch's own `tie_weights` swaps those of a layer that is listed twice two times over, and so
        leaves the model with the stand-ins in place of its parameters.
        """
        stand_ins = {id(buffer): buffer.clone() for buffer in self.model.buffers()}
        for name, parameter in self.model.named_parameters():
            stand_ins[id(parameter)] = varied[name] if name in varied else parameter.detach()
        return {
            name: stand_ins[id(tensor)]
            for prefix, layer in _unwrapped(self.model).named_modules()
            for own in (layer.named_parameters, layer.named_buffers)
            for name, tensor in own(prefix, recurse=False, remove_duplicate=False)
        }


def _unwrapped(model: nn.Module) -> nn.Module:
    if isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return _unwrapped(model.module)
    if "_orig_mod" in model._modules:  # what torch.compile returns
        return _unwrapped(model.get_submodule("_orig_mod"))
    return model


def _arguments(inputs: Any) -> _Tensors:
    if isinstance(inputs, Mapping):
        return dict(inputs)
    return dict(enumerate(inputs if isinstance(inputs, tuple | list) else [inputs]))


def _count_samples(arguments: _Tensors, targets: Sequence[Tensor]) -> int:
    tensors = [*arguments.values(), *targets]
    lengths = {len(t) if isinstance(t, Tensor) and t.ndim else -1 for t in tensors}
    if len(lengths) != 1 or -1 in lengths or not arguments:
        found = [tuple(t.shape) if isinstance(t, Tensor) else type(t).__name__ for t in tensors]
        raise ValueError(
            f"The inputs and targets are {found}; each must be a tensor whose first axis counts "
            "the same samples."
        )
    return lengths.pop()


def _take(tensors: _Tensors, rows: slice | int) -> _Tensors:
    return {key: tensor[rows] for key, tensor in tensors.items()}


def _chunks(count: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, count, size))


def _separate(gradients: _Tensors) -> _Tensors:
    """Give each gradient its own memory: equal ones share it, and callers clip them in place."""
    seen = set()
    for key, tensor in gradients.items():
        memory = tensor.untyped_storage().data_ptr()
        if memory in seen or 0 in tensor.stride():
            gradients[key] = tensor.clone()
        seen.add(memory)
    return gradients


def _check_layers(module: nn.Module) -> None:
    for name, layer in module.named_modules():
        reason = _obstacle(layer)
        if reason:
            raise ValueError(f"No per-sample gradients through {_label(name, layer)}: {reason}")


def _obstacle(layer: nn.Module) -> str | None:
    """Why the layer has no per-sample gradients, if it has none."""
    if isinstance(layer, _BatchNorm) and (layer.training or layer.running_mean is None):
        frozen = ", or call .eval() on it" if layer.running_mean is not None else ""
        return (
            "it normalises by the statistics of the batch, so each sample's loss depends on all "
            f"the others. Replace it with GroupNorm or LayerNorm{frozen}."
        )
    if isinstance(layer, _InstanceNorm) and layer.training and layer.track_running_stats:
        return (
            "it updates running statistics from the batch. Build it with "
            "track_running_stats=False, or call .eval() on it."
        )
    if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
        if layer.max_norm is not None:
            return "with max_norm it rewrites the rows that a batch reads. Build it without."
        if layer.sparse and layer.weight.requires_grad:
            return "torch.func has no sparse gradients. Build it with sparse=False."
    if any(map(nn.parameter.is_lazy, layer.parameters(recurse=False))):
        return "it has no weights yet. Run the model on a batch first."
    if isinstance(layer, torch.jit.ScriptModule):
        return "torch.func can't run TorchScript. Pass the module that it was made from."
    return None


def _explain(module: nn.Module, error: RuntimeError) -> str:
    """Blames the innermost layer that was running when `error` was raised."""
    layers = {id(layer): (name, layer) for name, layer in module.named_modules()}
    owners = (id(frame.f_locals.get("self")) for frame, _ in traceback.walk_tb(error.__traceback__))
    running = [layers[owner] for owner in owners if owner in layers]
    where = _label(*running[-1]) if running else "the loss or the backward pass"
    advice = (
        "Common causes are .item() or an `if` on a tensor's value, writing a sample's values into "
        "a tensor that wasn't made from it, activation checkpointing, and an autograd.Function "
        "without setup_context and generate_vmap_rule."
    )
    if running and isinstance(running[-1][1], nn.RNNBase | nn.RNNCellBase):
        advice = "Give it an initial state that is made from its input, as by x.new_zeros(...)."
    return (
        f"No per-sample gradients through {where}: it runs on one sample, but torch.func can't "
        f"vectorise it. {advice}\nTorch says: {error}"
    )


def _label(name: str, layer: nn.Module) -> str:
    return f"the layer '{name}' ({type(layer).__name__})" if name else type(layer).__name__
