"""Finds the storages behind tensors, modules and optimizers, and says what each is for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from shardlab import torch_private
from shardlab.meters.memory import GRADIENTS, OPTIMIZER, OTHER, WEIGHTS

_PLAIN = (torch.Tensor, nn.Parameter)


def storages_of(*tensors: torch.Tensor) -> list[torch.UntypedStorage]:
    """The blocks of memory that these tensors keep alive on this rank."""
    storages = []
    for tensor in tensors:
        if type(tensor) in _PLAIN and tensor.layout is torch.strided and not tensor.is_meta:
            storages.append(tensor.untyped_storage())  # as nearly all are
        else:
            storages += [local.untyped_storage() for local in torch_private.local_tensors(tensor)]
    return storages


def tensors_by_kind(thing: Any, strict: bool = True) -> Iterator[tuple[str, torch.Tensor]]:
    """Each tensor in a tensor, module, optimizer or collection of them, with its kind.

    Unless `strict`, any other object is passed over, and so is an iterator, which a loop uses up.
    """
    if isinstance(thing, torch.Tensor):
        yield WEIGHTS if isinstance(thing, nn.Parameter) else OTHER, thing
        if thing.is_leaf and thing.grad is not None:
            yield GRADIENTS, thing.grad
    elif isinstance(thing, nn.Module):
        yield from tensors_by_kind([*thing.parameters(), *thing.buffers()])
    elif isinstance(thing, torch.optim.Optimizer):
        for group in thing.param_groups:
            for kind, tensor in tensors_by_kind(group["params"]):
                yield GRADIENTS if kind == GRADIENTS else WEIGHTS, tensor
        yield from ((OPTIMIZER, tensor) for _, tensor in tensors_by_kind(thing.state, strict))
        # ZeroRedundancyOptimizer keeps its state in an optimizer of its own.
        yield from tensors_by_kind(getattr(thing, "optim", None), strict)
    elif isinstance(thing, Mapping):
        yield from tensors_by_kind(list(thing.values()), strict)
    elif isinstance(thing, int | float | str | bytes | None):
        return
    elif isinstance(thing, Iterable if strict else Sequence):
        for item in thing:
            yield from tensors_by_kind(item, strict)
    elif strict:
        raise TypeError(
            f"Cannot tell what memory a {type(thing).__name__} holds. Pass tensors, modules, "
            "optimizers, or lists or dicts of them, or make the object inside `with measure():`."
        )


def plain_tensors(things: Any) -> Iterator[torch.Tensor]:
    """The tensors in `things`, without the gradients that hang from them."""
    return (tensor for kind, tensor in tensors_by_kind(things) if kind != GRADIENTS)


def storage_bytes(*tensors: Any) -> int:
    """The bytes that these tensors, or collections of tensors, keep alive on this rank.

    A view counts as all the memory that it looks into, memory that two tensors share counts once,
    and a DTensor counts as this rank's shard. A parameter's gradient is not included.
    """
    storages = storages_of(*plain_tensors(tensors))
    unique = {torch_private.storage_key(storage): storage for storage in storages}
    return sum(storage.nbytes() for storage in unique.values())
