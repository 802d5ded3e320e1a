"""Follows each storage from the operation that makes it to the moment it is freed."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.optim.optimizer import register_optimizer_step_post_hook

from shardlab import torch_private
from shardlab.calls.describe import tensors_in
from shardlab.calls.tap import tap
from shardlab.calls.unprofiled import unprofiled
from shardlab.meters.memory import ACTIVATIONS, OTHER, WEIGHTS, MemoryLog
from shardlab.meters.operations import OperationLog
from shardlab.meters.storages import storages_of, tensors_by_kind
from shardlab.torch_private import bare, is_faking, is_wrapper, never_compiled, storage_key

_aten, _Tensor = torch.ops.aten, torch.Tensor
FRESH = _aten.lift_fresh.default  # announces a tensor that was made from data
_NO_KEYWORDS: dict[str, Any] = {}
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


class _Entry(weakref.ref[torch.UntypedStorage]):
    __slots__ = ("key", "labelled", "nbytes", "number")
    key: int
    number: int
    nbytes: int
    labelled: bool  # by the user, whose word is final


class StorageTracker(torch_private.LeanMode):
    def __init__(self, log: MemoryLog, operations: OperationLog | None = None) -> None:
        super().__init__()
        # Is shown each operation before it runs, and so needs no dispatch mode of its own.
        self.onlooker: Callable[[Any, Any], None] | None = None
        self._log, self._operations, self._tap = log, operations, tap()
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
                self._follow_parameter(tensor)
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

    @never_compiled
    @unprofiled
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Every step here is paid for on each operation, so the usual cases leave early."""
        run, kwargs = bare(func), kwargs or _NO_KEYWORDS
        is_view = id(func) in _VIEWS  # they are common, and none makes a storage
        if is_view and type(args[0]) is _Tensor and not (self._operations or self.onlooker):
            return run(*args, **kwargs)
        if is_faking():  # as DTensor does, to work out a result's shape
            return run(*args, **kwargs)
        inputs = tensors_in(*args, *kwargs.values()) if kwargs else tensors_in(*args)
        # Gloo's threads run DDP's callbacks, at moments that differ from run to run.
        is_ours = threading.get_ident() == self._thread or not all(t.is_cpu for t in inputs)
        for tensor in inputs if is_ours else ():
            if type(tensor) is not _Tensor and isinstance(tensor, nn.Parameter):  # a slow test
                self._follow_parameter(tensor)
        if types and is_ours and any(map(is_wrapper, types)):
            return NotImplemented  # a DTensor then comes back as operations on its shard
        if self.onlooker:
            self.onlooker(func, args)
        if not is_ours:
            return run(*args, **kwargs)
        if is_view:
            if self._operations:
                self._operations.note(func, args, kwargs, None, inputs)
            return run(*args, **kwargs)
        self.settle()
        given = {}
        for storage in storages_of(*inputs):
            given[storage_key(storage)] = storage.nbytes()
        result = run(*args, **kwargs)
        outputs = [result] if type(result) is _Tensor else tensors_in(result)
        if self._operations:
            self._operations.note(func, args, kwargs, result, inputs + outputs)
        changed = False
        for storage in storages_of(*outputs):
            # `torch.tensor(data)` fills its storage first, and only then announces it.
            if func is FRESH or given.get(storage_key(storage)) != storage.nbytes():
                changed |= self._update(storage, self._kind_of_result(inputs, given))
        if changed:
            self._log.tick()
        return result

    def _kind_of_result(self, inputs: list[torch.Tensor], given: dict[int, int]) -> str:
        """An activation is what a forward pass computes while autograd is recording."""
        if inputs and (
            torch.is_grad_enabled()
            or (not torch_private.in_backward() and torch_private.in_function_forward())
        ):
            for tensor in inputs:
                if tensor.requires_grad:
                    return ACTIVATIONS
            for entry in map(self._entries.get, given):
                if entry and self._log.kinds[entry.number] in (WEIGHTS, ACTIVATIONS):
                    return ACTIVATIONS
        return OTHER

    def _update(self, storage: torch.UntypedStorage, kind: str) -> bool:
        """Enter a new storage as `kind`, or a known one's new size. Says if anything changed."""
        key = storage_key(storage)
        if (entry := self._entries.get(key)) is None:
            entry = self._entries[key] = _Entry(storage, self._free)
            entry.key, entry.number = key, len(self._log.kinds)
            entry.nbytes, entry.labelled = 0, False
            self._log.kinds.append(kind)
        if growth := storage.nbytes() - entry.nbytes:
            entry.nbytes += growth
            self._log.change(entry.number, growth)
        return bool(growth)

    def _free(self, entry: _Entry) -> None:
        if self._entries.pop(entry.key, None):
            self._log.change(entry.number, -entry.nbytes)

    def settle(self) -> None:
        """Count as freed what only gloo still holds."""
        for key in self._tap.settle():
            if entry := self._entries.get(key):
                self._free(entry)

    def forget_history(self) -> None:
        """Keep only what is alive now, as if the block had begun with it."""
        self.settle()
        log, alive = self._log, list(self._entries.values())
        kinds = [log.kinds[entry.number] for entry in alive]
        for number, entry in enumerate(alive):
            entry.number = number
        log.kinds, log.changes = kinds, [(0, entry.number, entry.nbytes) for entry in alive]
        log.ticks = log.peak = log.peak_tick = 0
        log.tick()

    def label(self, kind: str, tensor: torch.Tensor, final: bool = False) -> None:
        for storage in storages_of(tensor):
            entry = self._entries.get(storage_key(storage))
            if entry and (final or not entry.labelled):
                self._log.kinds[entry.number] = kind
                entry.labelled = final

    def review(self) -> None:
        """Label what the known parameters, modules and optimizers hold now."""
        self._label_contents([*self._parameters.values(), *self._owners])

    def _label_contents(self, things: Any) -> None:
        for kind, tensor in tensors_by_kind(things, strict=False):  # they are counted already
            if kind != OTHER:
                self.label(kind, tensor)

    def _follow_parameter(self, parameter: nn.Parameter) -> None:
        self.label(WEIGHTS, parameter)
        # `to_empty` and `to` swap meta tensors and DTensors, which a weak reference forbids.
        # Their gradients are found through their module or optimizer instead.
        plain = type(parameter) is nn.Parameter and not parameter.is_meta
        if plain and id(parameter) not in self._parameters and parameter.requires_grad:
            self._parameters[id(parameter)] = parameter
            hook = parameter.register_post_accumulate_grad_hook(self._label_contents)
            self._hooks.enter_context(hook)

    def _after_step(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        self._label_contents(optimizer)

    def _on_parameter(self, module: nn.Module, *_: Any) -> None:
        self._owners.add(module)
