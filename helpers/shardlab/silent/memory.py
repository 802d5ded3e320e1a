"""Looks at tensors without running an operator, so that no meter, mode or profiler can notice."""

import ctypes
import gc
import zlib
from types import SimpleNamespace
from typing import Any

import numpy
import torch
from torch import nn

from shardlab.torch_private import StorageWeakRef, storage_key
from shardlab.torch_private.observing import local_of

PLAIN = (torch.Tensor, nn.Parameter)
FIRST_BYTES = 64


def is_readable(tensor: Any) -> bool:
    """Whether it is an ordinary CPU tensor with memory behind it. FSDP frees that of some."""
    return (
        type(tensor) in PLAIN
        and tensor.is_cpu
        and tensor.layout is torch.strided
        and not tensor.is_nested
        and tensor.itemsize <= 8
        and tensor.numel() > 0
        and tensor.untyped_storage().nbytes() >= span_of(tensor).stop
    )


def live_tensors() -> list[torch.Tensor]:
    """The plain tensors that Python knows of. It takes time in proportion to all live objects."""
    return [thing for thing in gc.get_referrers(*PLAIN) if type(thing) in PLAIN]


def bits_of(tensor: torch.Tensor) -> numpy.ndarray:
    """A readable tensor's memory, as integers. `Tensor.numpy` would forbid resizing it."""
    width = tensor.itemsize
    interface = {
        "version": 3,
        "data": (tensor.data_ptr(), True),
        "typestr": f"<u{width}",
        "shape": tuple(tensor.shape) or (1,),
        "strides": tuple(stride * width for stride in tensor.stride()) or None,
    }
    return numpy.asarray(SimpleNamespace(__array_interface__=interface))


def checksum(tensor: torch.Tensor) -> int:
    return zlib.crc32(numpy.ascontiguousarray(bits_of(tensor)).data)


def quick_checksum(tensor: torch.Tensor) -> int:
    """Quick enough for every step. Unlike `checksum`, it misses values that changed places."""
    bits = bits_of(tensor)
    return int(numpy.add.reduce(bits, axis=None, dtype=bits.dtype))


def first_bytes(storage: torch.UntypedStorage, span: range) -> bytes:
    """The first few bytes of a span, which nearly any rewriting of the span changes."""
    length = min(FIRST_BYTES, len(span), storage.nbytes() - span.start)
    return ctypes.string_at(storage.data_ptr() + span.start, length) if length > 0 else b""


def span_of(tensor: torch.Tensor) -> range:
    """The bytes of its storage from a tensor's first element to its last."""
    start = int(tensor.storage_offset()) * tensor.itemsize
    if tensor.is_contiguous():
        return range(start, start + tensor.nbytes)
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return range(start, start + (1 + sum((n - 1) * step for n, step in steps)) * tensor.itemsize)


def covers(outer: range, inner: range) -> bool:
    return outer.start <= inner.start and inner.stop <= outer.stop


def touches(tensor: torch.Tensor, span: range) -> bool:
    """Whether any of the tensor's elements lies in this span of its storage."""
    own = span_of(tensor)
    if not own or own.stop <= span.start or span.stop <= own.start:
        return False
    if tensor.is_contiguous():
        return True
    strides = (stride * tensor.itemsize for stride in tensor.stride())
    steps = sorted(zip(strides, tensor.shape, strict=True), reverse=True)
    return _reaches(own.start, len(own), [step for step in steps if step[0]], span)


def _reaches(start: int, length: int, steps: list[tuple[int, int]], span: range) -> bool:
    """Try each slice along the widest stride that begins before the span ends and ends in it."""
    if not steps:
        return True
    (stride, size), *rest = steps
    length -= (size - 1) * stride
    first = max(0, (span.start - start - length) // stride + 1)
    last = min(size - 1, (span.stop - 1 - start) // stride)
    return any(_reaches(start + i * stride, length, rest, span) for i in range(first, last + 1))


def storage_of(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    """The storage of a plain tensor, or of a DTensor's piece."""
    local = local_of(tensor)
    is_simple = type(local) in PLAIN and local.layout is torch.strided
    return local.untyped_storage() if is_simple else None


class TensorNotes:
    """Something known about each of several tensors, filed under the tensor's `id`.

    A weak reference to a parameter would make `Module.to` fail, and a strong one would keep its
    memory. So a note remembers the storage, to tell the tensor from a later one with that `id`.
    """

    def __init__(self) -> None:
        self._notes: dict[int, tuple[StorageWeakRef, Any]] = {}

    def put(self, tensor: torch.Tensor, value: Any) -> None:
        if (storage := storage_of(tensor)) is not None:
            self._notes[id(tensor)] = StorageWeakRef(storage), value

    def get(self, tensor: torch.Tensor) -> Any:
        if id(tensor) not in self._notes or (storage := storage_of(tensor)) is None:
            return None
        noted_storage, value = self._notes[id(tensor)]
        return value if storage_key(storage) == noted_storage.cdata else None

    def drop(self, tensor: torch.Tensor) -> None:
        self._notes.pop(id(tensor), None)
