"""Says which tensors a function of torch has read or written, from its name and its result."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from shardlab.calls.describe import tensors_in
from shardlab.silent.memory import storage_of
from shardlab.torch_private.observing import is_given_to_backward, unobserved

# Functions that read values, although they return no tensor.
_EXPORTS_VALUES = frozenset(
    {"item", "tolist", "numpy", "equal", "allclose", "is_nonzero", "__array__", "__reduce_ex__"}
    | {"__repr__", "__format__", "__bool__", "__int__", "__float__", "__index__", "__contains__"}
)
_READS_NO_VALUES = frozenset(
    {"__get__", "__set__", "requires_grad_", "detach_", "share_memory_", "set_", "as_strided_"}
    | {"squeeze_", "unsqueeze_", "t_", "transpose_", "resize_", "resize_as_", "new", "grad"}
)
# Of their other arguments, these take only the shape, dtype or device.
_READS_ONLY_FIRST = frozenset({"to", "type_as", "view_as", "expand_as", "reshape_as"})
_ASSIGNMENTS = frozenset(
    f"__{name}__"
    for name in "setitem iadd isub imul idiv itruediv ifloordiv imod ipow iand ior ixor".split()  # noqa: SIM905
)
# These use only the elements that an index picks from their first argument.
_PICKING = ("index", "gather", "scatter", "masked", "take", "put", "embedding", "narrow_copy")
_INDEXING = ("__getitem__", "__setitem__")


@dataclass(frozen=True)
class Use:
    tensor: torch.Tensor
    writes: bool
    is_partial: bool = False  # if so, we do not know which of the tensor's elements were used


def is_in_place(name: str) -> bool:
    """Whether a function has a name such as `add_`."""
    return name.endswith("_") and not name.endswith("__")


def uses_in(name: str, args: Any, kwargs: dict[str, Any], result: Any) -> Iterator[Use]:
    if name == "__get__" and is_given_to_backward(args[0]):  # the reading itself happens in C++
        yield Use(args[0], writes=False)
    if name in _READS_NO_VALUES or name.startswith("new_") or name.endswith("_like"):
        return
    first = tensors_in(args[0] if args else kwargs.get("input", kwargs.get("tensor")))
    outputs = tensors_in(kwargs.get("out"))
    others = [t for t in tensors_in(args[1:], list(kwargs.values())) if not _among(t, outputs)]
    others = [] if name in _READS_ONLY_FIRST else others
    yield from (Use(tensor, writes=True) for tensor in outputs)
    picks = name in _INDEXING or name.startswith(_PICKING)

    if name == "__setitem__" and (part := _part(args[0], args[1])) is not None:
        yield Use(part, writes=True)
    elif name in _ASSIGNMENTS or kwargs.get("inplace") or is_in_place(name):
        yield from (Use(tensor, True, picks) for tensor in first)
    else:
        results = tensors_in(result)
        if not results and name not in _EXPORTS_VALUES:
            return
        viewed = [storage_of(tensor) for tensor in results if not _among(tensor, outputs)]
        if any(storage_of(tensor) in viewed for tensor in first):
            return
        yield from (Use(tensor, False, picks) for tensor in first)
    yield from (Use(tensor, False, name == "embedding") for tensor in others)


def _among(tensor: torch.Tensor, tensors: list[torch.Tensor]) -> bool:
    return any(tensor is other for other in tensors)


def _part(tensor: torch.Tensor, index: Any) -> torch.Tensor | None:
    """The view that a simple index picks, or None for an index with a tensor or a list in it."""
    parts = index if isinstance(index, tuple) else (index,)
    if not all(type(part) in (int, slice, type(...), type(None)) for part in parts):
        return None
    with unobserved():
        return tensor[index]
