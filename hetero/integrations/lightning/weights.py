"""A module's weights: a digest by which to know them again, and a copy to put back."""

import itertools
import zlib
from collections.abc import Iterator

import torch

from hetero.integrations.digests import tensor_digest

Copy = dict[str, torch.Tensor]


def digest_of(module: torch.nn.Module) -> int:
    """The same for the same parameters, also in another process. Of shards, it has this rank's."""
    digests = []
    for parameter in module.parameters():
        tensor = parameter.to_local() if hasattr(parameter, "to_local") else parameter
        # A module that `load_from_checkpoint` builds has rounded them so.
        digests.append(tensor_digest(tensor.float() if tensor.dtype == torch.float64 else tensor))
    return zlib.crc32(repr(digests).encode())


def copy_of(module: torch.nn.Module) -> Copy:
    return {name: tensor.detach().to("cpu", copy=True) for name, tensor in saved_tensors(module)}


def put_back(module: torch.nn.Module, copy: Copy) -> None:
    for name, tensor in saved_tensors(module):
        if name in copy and copy[name].shape == tensor.shape:
            tensor.data.copy_(copy[name])


def saved_tensors(module: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """The parameters and the buffers of a checkpoint, but for sparse, sharded and lazy ones."""
    for prefix, part in module.named_modules():
        for name, tensor in itertools.chain(part._parameters.items(), part._buffers.items()):
            if tensor is not None and name not in part._non_persistent_buffers_set:
                is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
                if is_plain and tensor.layout == torch.strided and not tensor.is_meta:
                    yield f"{prefix}.{name}", tensor
