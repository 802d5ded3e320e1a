"""Follows each storage from the operation that makes it to the moment it is freed."""

import contextlib
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.optim.optimizer import register_optimizer_step_post_hook

from shardlab import torch_private
from shardlab.calls.describe import tensors_in
from shardlab.calls.tap import tap
from shardlab.calls.unprofiled import unprofiled_mode
from shardlab.meters.memory import ACTIVATIONS, OTHER, WEIGHTS, MemoryLog
from shardlab.meters.operations import OperationLog
from shardlab.meters.storages import storages_of, tensors_by_kind
from shardlab.torch_private import storage_key

_aten = torch.ops.aten
# Not each operator that says `is_view`: `reshape` and `to` may copy. By id, as hashing one is slow.
_VIEWS = frozenset(
    id(operator)
    for operator in (
        *(_aten.alias.default, _aten.as_strided.default, _aten.detach.default),
        *(_aten.expand.default, _aten.permute.default, _aten.select.int, _aten.slice.Tensor),
        *(_aten.split.Tensor, _aten.t.default, _aten.transpose.int, _aten.unbind.int),
        *(_aten.unsqueeze.default, _aten.view.default),
    )
)


@dataclass
class _Entry:
    number: int
    reference: weakref.ref[torch.UntypedStorage]
    nbytes: int = 0
    labelled: bool = False  # by the user, whose word is final


@unprofiled_mode
class StorageTracker(torch_private.TorchDispatchMode):
    def __init__(self, log: MemoryLog, operations: OperationLog | None = None) -> None:
        super().__init__()
        self._log, self._operations = log, operations
        self._entries: dict[int, _Entry] = {}
        self._thread = threading.get_ident()
        self._owners: weakref.WeakSet[nn.Module | torch.optim.Optimizer] = weakref.WeakSet()
        self._parameters: weakref.WeakValueDictionary[int, torch.Tensor]
        self._parameters = weakref.WeakValueDictionary()  # the plain ones that have our hook
        self._hooks = contextlib.ExitStack()

    def admit(self, existing: tuple[Any, ...]) -> None:
        """Enter what was made before the block."""
        for kind, tensor in tensors_by_kind(existing):
            for storage in storages_of(tensor):
                self._update(storage, kind)
            if isinstance(tensor, nn.Parameter):
                self._meet(tensor)
        self._log.tick()
        self._owners.update(t for t in existing if isinstance(t, nn.Module | torch.optim.Optimizer))

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        def resize_and_record(resize: Any, storage: torch.UntypedStorage, nbytes: int) -> Any:
            """FSDP frees and refills gathered weights this way, and no operator is involved."""
            result = resize(storage, nbytes)
            self.settle()
            if storage.device.type != "meta" and self._update(storage, OTHER):
                self._log.tick()
            return result

        with self._hooks as hooks:
            hooks.enter_context(torch_private.wrapping_storage_resize(resize_and_record))
            hooks.enter_context(register_optimizer_step_post_hook(self._after_step))
            hooks.enter_context(register_module_parameter_registration_hook(self._on_parameter))
            with self:
                yield

    def close(self) -> None:
        self.settle()
        self.review()
        self._entries.clear()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch_private.is_faking():  # as DTensor does, to work out a result's shape
            return func(*args, **kwargs)
        inputs = tensors_in(*args, *kwargs.values())
        # Gloo's threads run DDP's callbacks, at moments that differ from run to run.
        if threading.get_ident() != self._thread and all(tensor.is_cpu for tensor in inputs):
            return func(*args, **kwargs)
        for tensor in inputs:
            if type(tensor) is not torch.Tensor and isinstance(tensor, nn.Parameter):  # a slow test
                self._meet(tensor)
        if types and any(map(torch_private.is_wrapper, types)):
            return NotImplemented  # a DTensor then comes back as operations on its shard
        if id(func) in _VIEWS:  # they are common, and none makes a storage
            if self._operations:
                self._operations.note(func, args, inputs)
            return func(*args, **kwargs)
        self.settle()
        given = {storage_key(s): s.nbytes() for s in storages_of(*inputs)}
        result = func(*args, **kwargs)
        outputs = tensors_in(result)
        if self._operations:
            self._operations.note(func, args, inputs + outputs)
        # `torch.tensor(data)` fills its storage first, and only then announces it.
        is_fresh = func is _aten.lift_fresh.default
        changed = False
        for storage in storages_of(*outputs):
            if is_fresh or given.get(storage_key(storage)) != storage.nbytes():
                changed |= self._update(storage, self._kind_of_result(inputs, given))
        if changed:
            self._log.tick()
        return result

    def _kind_of_result(self, inputs: list[torch.Tensor], given: dict[int, int]) -> str:
        """An activation is what a forward pass computes while autograd is recording."""
        if torch.is_grad_enabled() or (
            torch_private.in_function_forward() and not torch_private.in_backward()
        ):
            kinds = [self._log.kinds[e.number] for e in map(self._entries.get, given) if e]
            if WEIGHTS in kinds or ACTIVATIONS in kinds or any(t.requires_grad for t in inputs):
                return ACTIVATIONS
        return OTHER

    def _update(self, storage: torch.UntypedStorage, kind: str) -> bool:
        """Enter a new storage as `kind`, or a known one's new size. Says if anything changed."""
        key = storage_key(storage)
        if key not in self._entries:
            reference = weakref.ref(storage, lambda _: self._free(key))
            self._entries[key] = _Entry(len(self._log.kinds), reference)
            self._log.kinds.append(kind)
        entry = self._entries[key]
        if growth := storage.nbytes() - entry.nbytes:
            entry.nbytes += growth
            self._log.change(entry.number, growth)
        return bool(growth)

    def _free(self, key: int) -> None:
        if entry := self._entries.pop(key, None):
            self._log.change(entry.number, -entry.nbytes)

    def settle(self) -> None:
        """Count as freed what only gloo still holds."""
        for key in tap().settle():
            self._free(key)

    def label(self, kind: str, tensor: torch.Tensor, final: bool = False) -> None:
        for storage in storages_of(tensor):
            entry = self._entries.get(storage_key(storage))
            if entry and (final or not entry.labelled):
                self._log.kinds[entry.number] = kind
                entry.labelled = final

    def review(self) -> None:
        """Label what the known parameters, modules and optimizers hold now."""
        self._sort([*self._parameters.values(), *self._owners])

    def _sort(self, things: Any) -> None:
        for kind, tensor in tensors_by_kind(things):
            if kind != OTHER:
                self.label(kind, tensor)

    def _meet(self, parameter: nn.Parameter) -> None:
        self.label(WEIGHTS, parameter)
        # `to_empty` and `to` swap meta tensors and DTensors, which a weak reference forbids.
        # Their gradients are found through their module or optimizer instead.
        plain = type(parameter) is nn.Parameter and not parameter.is_meta
        if plain and id(parameter) not in self._parameters and parameter.requires_grad:
            self._parameters[id(parameter)] = parameter
            self._hooks.enter_context(parameter.register_post_accumulate_grad_hook(self._sort))

    def _after_step(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        self._sort(optimizer)

    def _on_parameter(self, module: nn.Module, *_: Any) -> None:
        self._owners.add(module)
