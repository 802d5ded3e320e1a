"""Notices a buffer that is used before its asynchronous call has been waited for.

From the call until its wait, each tensor that shares memory with a buffer has a subclass that
shows us its uses. What counts is the order of the user's own lines, and never how far gloo has got.
A torch mode would see the same uses, but would slow every operation and turn off fused kernels.
"""

import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any, ClassVar

import torch
import torch.distributed as dist
from torch import nn

from shardlab.calls.call import Call
from shardlab.calls.describe import read_and_filled, tensors_in
from shardlab.calls.sites import is_plumbing, is_shardlab
from shardlab.silent.evidence import Finding, Place
from shardlab.silent.memory import PLAIN, covers, live_tensors, span_of, touches
from shardlab.silent.uses import Use, is_in_place, uses_in
from shardlab.silent.witness import Witness, stack
from shardlab.torch_private import StorageWeakRef, never_compiled, storage_key
from shardlab.torch_private.observing import base_of, count_tensors, version_of

_CURE = (
    "Keep the handle that the call returns, and call its `.wait()` before you {verb} the tensor or "
    "any view of it."
)


@dataclass(eq=False)
class _Buffer:
    call: Call
    place: Place
    storage: StorageWeakRef
    span: range
    is_filled: bool  # or else only read, so that the user may read it too
    tensor: weakref.ref[torch.Tensor]
    version: int | None  # None if a change of the version would prove nothing


class _Watched:
    """Shows each use of a tensor to `BusyBuffers`. The tensor is plain during that use."""

    busy: ClassVar["BusyBuffers | None"] = None

    @classmethod
    @never_compiled
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        watched = [t for t in tensors_in(args, list(kwargs.values())) if type(t) in _PLAIN_CLASS]
        for tensor in watched:
            _make_plain(tensor)
        result = None
        try:
            result = func(*args, **kwargs)
            if _Watched.busy:
                _Watched.busy.used(func, args, kwargs, result)
            return result
        finally:
            if _Watched.busy:
                _Watched.busy.follow(watched + tensors_in(result))


class InFlightTensor(_Watched, torch.Tensor):
    pass


class InFlightParameter(_Watched, nn.Parameter):  # type: ignore[misc]
    pass


_PLAIN_CLASS: dict[type, type] = {InFlightTensor: torch.Tensor, InFlightParameter: nn.Parameter}
_WATCHED_CLASS = {plain: watched for watched, plain in _PLAIN_CLASS.items()}


def _make_plain(tensor: torch.Tensor) -> None:
    tensor.__class__ = _PLAIN_CLASS.get(type(tensor), type(tensor))


def _key(tensor: torch.Tensor) -> int | None:
    """Which storage a plain CPU tensor looks into."""
    if type(tensor) not in PLAIN or tensor.layout is not torch.strided or tensor.is_nested:
        return None
    try:
        return storage_key(tensor.untyped_storage()) if tensor.is_cpu else None
    except NotImplementedError:  # as inside `torch.vmap`
        return None


class BusyBuffers:
    def __init__(self, witness: Witness) -> None:
        self._witness = witness
        self._thread = threading.get_ident()
        self._lock = threading.RLock()
        self._buffers: dict[int, list[_Buffer]] = {}  # by storage
        self._by_serial: dict[int, list[_Buffer]] = {}
        self._watched: dict[int, dict[int, weakref.ref[torch.Tensor]]] = {}  # by storage and id
        self._starting: dict[int, tuple[int, list[tuple[weakref.ref[torch.Tensor], bool]]]] = {}
        self._serials: weakref.WeakKeyDictionary[dist.Work, int] = weakref.WeakKeyDictionary()
        self.used: Callable[..., None] = witness.safe_hook(self._used)

    def __enter__(self) -> "BusyBuffers":
        _Watched.busy = self
        return self

    def __exit__(self, *_: Any) -> None:
        _Watched.busy = None
        for serial in list(self._by_serial):
            self._release(serial)

    def issuing(self, call: Call, arguments: dict[str, Any]) -> None:
        is_async = _is_users_async_call(call, arguments)
        if "barrier" in call.op or not (is_async or self._buffers):
            return
        read, filled = read_and_filled(call, arguments)
        uses = [
            Use(tensor, writes=name in filled)
            for name in read + filled
            for tensor in tensors_in(arguments[name])
        ]
        with self._lock:
            for use in uses:
                _make_plain(use.tensor)
                self._check_use(use)
            self.follow([use.tensor for use in uses])
        if is_async:
            tensors = [(weakref.ref(use.tensor), use.writes) for use in uses]
            self._starting[threading.get_ident()] = call.serial, tensors

    def issued(self, call: Call, work: dist.Work) -> None:
        serial, tensors = self._starting.pop(threading.get_ident(), (None, []))
        if serial != call.serial or not (place := self._witness.here()):
            return
        self._serials[work] = call.serial
        with self._lock:
            alive = [(t, writes) for ref, writes in tensors if (t := ref()) is not None]
            for tensor, _ in alive:
                _make_plain(tensor)
            # Gloo changes the version of its outputs, except in a plain all-reduce.
            filled = {_key(tensor) for tensor, is_filled in alive if is_filled}
            for tensor, is_filled in alive:
                keeps_version = call.form == "allreduce_" or _key(tensor) not in filled
                self._add(call, place, tensor, is_filled, keeps_version)
            self.follow(self._with_views([tensor for tensor, _ in alive], place))

    def _add(
        self, call: Call, place: Place, tensor: torch.Tensor, is_filled: bool, keeps_version: bool
    ) -> None:
        if (key := _key(tensor)) is None or not tensor.numel():
            return
        storage, span = tensor.untyped_storage(), span_of(tensor)
        if len(span) != tensor.nbytes:  # the gaps between its elements are free to use
            return
        is_whole = len(span) == storage.nbytes()  # all the views of a storage share one version
        version = version_of(tensor) if keeps_version and is_whole else None
        buffer = _Buffer(
            call, place, StorageWeakRef(storage), span, is_filled, weakref.ref(tensor), version
        )
        self._buffers.setdefault(key, []).append(buffer)
        self._by_serial.setdefault(call.serial, []).append(buffer)

    def _with_views(self, tensors: list[torch.Tensor], place: Place) -> list[torch.Tensor]:
        """These tensors, and those that already look into their storages."""
        tensors = [tensor for tensor in tensors if _key(tensor) is not None]
        bases = [base for tensor in tensors if (base := base_of(tensor)) is not None]
        has_others = any(
            count_tensors(tensor.untyped_storage()) > 1 + (base_of(tensor) is not None)
            for tensor in tensors
        )
        if has_others and self._witness.sample(("views", place)):
            return tensors + bases + live_tensors()
        return tensors + bases

    def follow(self, tensors: list[torch.Tensor]) -> None:
        """Watch those of these tensors that look into a storage with a buffer in it."""
        with self._lock:
            for tensor in tensors:
                if (key := _key(tensor)) in self._buffers:
                    self._watched.setdefault(key, {})[id(tensor)] = weakref.ref(tensor)
                    tensor.__class__ = _WATCHED_CLASS[type(tensor)]

    def _used(self, func: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        name = getattr(func, "__name__", "")
        if hasattr(func, "overloadpacket"):
            return  # a dispatch mode is passing an operator on, which may be gloo's own
        if getattr(func, "__module__", None) == dist.all_reduce.__module__:
            return  # `issuing` has seen it
        with self._lock:
            for use in uses_in(name, args, kwargs, result):
                self._check_use(use)
            if is_in_place(name):  # it may only have changed a shape
                for tensor in tensors_in(args[:1]):
                    for buffer in self._buffers.get(_key(tensor) or 0, ()):
                        buffer.version = None

    def _check_use(self, use: Use) -> None:
        """Warn if the use touches a buffer in a way that its call does not allow yet."""
        for buffer in list(self._buffers.get(_key(use.tensor) or 0, ())):
            if not (use.writes or buffer.is_filled):
                continue
            if use.is_partial and not covers(buffer.span, span_of(use.tensor)):
                continue
            if touches(use.tensor, buffer.span):
                place = self._witness.here()
                if place or threading.get_ident() == self._thread:  # and not one of gloo's
                    verb = "changed" if use.writes else "read" if place else "returned"
                    self._report(buffer, verb, f"{verb} at", place)

    def _report(self, buffer: _Buffer, verb: str, label: str, place: Place | None) -> None:
        call = buffer.call
        name = f"i{call.op}" if call.is_message else call.op
        effect = (
            "Until then the call may still be writing to it, so its values depend on timing."
            if buffer.is_filled
            else "Until then the call may still be reading it, so what is sent depends on timing."
        )
        self._witness.tell(
            Finding(
                "wait",
                f"On {{ranks}}, a tensor was {verb} before its `{name}` had been waited for. "
                + effect,
                (("started at", buffer.place), *([(label, place)] if place else [])),
                _CURE.format(verb="use" if buffer.is_filled else "change"),
            )
        )
        self._release(call.serial)  # one warning for a call is enough

    def waited(self, call: Call) -> None:
        with self._lock:
            for buffer in self._by_serial.get(call.serial, ()):
                if self._was_changed_unseen(buffer):
                    self._report(buffer, "changed", "waited for at", self._witness.here())
                    break
            self._release(call.serial)
            if call.op == "barrier":  # gloo's barrier waits for the group's earlier collectives
                for serial, [buffer, *_] in list(self._by_serial.items()):
                    is_earlier = serial < call.serial and buffer.call.group == call.group
                    if is_earlier and not buffer.call.is_message:
                        self._release(serial)

    def _was_changed_unseen(self, buffer: _Buffer) -> bool:
        """Backward adds to a gradient in C++, where no subclass is asked."""
        tensor = buffer.tensor()
        if tensor is None or buffer.version is None:
            return False
        return version_of(tensor) != buffer.version

    def asked(self, work: dist.Work) -> None:
        """The user polls the handle or takes its future, and so may know when the call is done."""
        if work not in self._serials:
            return
        # A meter takes the future too, while the tap tells it of the call.
        if not any(_is_listener(frame) for frame in stack()):
            self._release(self._serials[work])

    def _release(self, serial: int) -> None:
        """Stop watching the buffers of this call."""
        with self._lock:
            for buffer in self._by_serial.pop(serial, ()):
                key = buffer.storage.cdata
                self._buffers[key].remove(buffer)
                if not self._buffers[key]:
                    del self._buffers[key]
                    for ref in self._watched.pop(key, {}).values():
                        if (tensor := ref()) is not None:
                            _make_plain(tensor)


def _is_listener(frame: FrameType) -> bool:
    return frame.f_code.co_name == "issued" and is_shardlab(frame.f_code.co_filename)


def _is_users_async_call(call: Call, arguments: dict[str, Any]) -> bool:
    """torch waits for its own calls, often in C++. `send` and `recv` wait before they return."""
    if not call.site or call.site.via or len(call.ranks) == 1 or call.op == "new_group":
        return False
    if not call.is_message:
        return bool(arguments.get("async_op", True))
    for frame in stack():
        if not is_plumbing(frame.f_code.co_filename):
            break
        if frame.f_code.co_name in ("send", "recv"):
            return False
    return True
