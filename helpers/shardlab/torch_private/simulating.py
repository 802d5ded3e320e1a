"""Storages with no memory, process groups with no peers, and the shapes of operators' results."""

import contextlib
import logging
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist

from shardlab.torch_private.lookup import SIMULATING, find, find_on_import, needed_to
from shardlab.torch_private.patches import _patch

TRUNCATED_NORMAL = "nn.init._no_grad_trunc_normal_"
_WITHOUT_PEERS: weakref.WeakSet[Any] = weakref.WeakSet()
_FAKES = "torch._subclasses.fake_tensor"
# What a fake tensor raises if an operator's result, or the shape of that, depends on values.
NEEDS_VALUES = tuple(
    find_on_import(SIMULATING, f"{_FAKES}:{name}", NotImplementedError)
    for name in ("DataDependentOutputException", "DynamicOutputShapeException")
)
NO_SHAPE_RULE = find_on_import(
    SIMULATING, f"{_FAKES}:UnsupportedOperatorException", NotImplementedError
)


@needed_to(SIMULATING, "torch._C:_construct_storage_from_data_pointer")
def storage_without_memory(nbytes: int) -> torch.UntypedStorage:
    """A CPU storage of this size at address 0. Any kernel that ran on it would crash."""
    storage: Any = torch._C._construct_storage_from_data_pointer(0, torch.device("cpu"), nbytes)
    return storage


def untyped(storage: Any) -> torch.UntypedStorage:
    """The public way to ask this of a typed storage gives a warning."""
    return getattr(storage, "_untyped_storage", storage)


def fake_tensors() -> Any:
    """A context in which new tensors have a shape and a device, and no memory."""
    return find(SIMULATING, f"{_FAKES}:FakeTensorMode")(allow_fallback_kernels=False)


@contextlib.contextmanager
def quiet_fake_tensors() -> Iterator[None]:
    """They log each error, with a long traceback, before they raise it."""
    with mock.patch.object(logging.getLogger(_FAKES), "disabled", True):
        yield


@needed_to(SIMULATING, "torch:ops.aten.view.default._schema")
def schema_of(operator: Any) -> Any:
    return operator._schema


@needed_to(SIMULATING, "torch._C:DispatchKey.CompositeImplicitAutograd")
def is_composite(operator: Any) -> bool:
    """Whether the operator is written in terms of other operators, and has no kernel of its own."""
    keys = torch._C.DispatchKey
    try:
        has_kernel = operator.has_kernel_for_dispatch_key
        return has_kernel(keys.CompositeImplicitAutograd) and not has_kernel(keys.CPU)
    except RuntimeError:  # such as `prim.device`, which the dispatcher does not know
        return False


@needed_to(SIMULATING, "torch._C:DispatchKeySet")
def cpu_kernel(operator: Any) -> Callable[..., Any]:
    """The operator's own code. A dispatch mode sees the operators that it calls, but not itself."""
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
    return lambda *args, **kwargs: operator.redispatch(keys, *args, **kwargs)


def finished_work(tensors: list[torch.Tensor]) -> Any:
    """The handle of a call that has already filled these tensors, as its operator returns it."""
    future: torch.futures.Future[list[torch.Tensor]] = torch.futures.Future()
    future.set_result(tensors)
    return find(SIMULATING, "torch._C:_distributed_c10d._create_work_from_future")(future).boxed()


@contextlib.contextmanager
def groups_without_peers(rank: int, world_size: int) -> Iterator[None]:
    """Join a default group whose other members do not exist. Every later group is of that kind.

    Each says that its backend is gloo, so that torch and the program choose as on a real rank.
    """
    store = find(SIMULATING, "torch.testing._internal.distributed.fake_pg:FakeStore")()
    create = dist.distributed_c10d._new_process_group_helper

    def create_fake(size: Any, own: Any, ranks: Any, backend: Any, *args: Any, **kw: Any) -> Any:
        group, its_store = create(size, own, ranks, dist.Backend("fake"), *args, **kw)
        if isinstance(group, dist.ProcessGroup):  # or this rank is not a member
            dist.distributed_c10d._world.pg_map[group] = dist.Backend("gloo"), its_store
        return group, its_store

    with mock.patch.object(dist.distributed_c10d, "_new_process_group_helper", create_fake):
        dist.init_process_group("fake", store=store, rank=rank, world_size=world_size)
        _WITHOUT_PEERS.add(dist.distributed_c10d._get_default_group())
        yield


@needed_to(SIMULATING, "torch._C:_DisableTorchDispatch")
def without_dispatch_modes() -> contextlib.AbstractContextManager[None]:
    return torch._C._DisableTorchDispatch()


@contextlib.contextmanager
def wrapping_memory_access(wrappers: Mapping[str, Callable[..., Any]]) -> Iterator[None]:
    """Each key is a name in torch, such as "Tensor.item". Its wrapper gets the original first."""
    with contextlib.ExitStack() as patches:
        for path, wrapper in wrappers.items():
            find(SIMULATING, f"torch:{path}")
            owner, _, name = path.rpartition(".")
            patches.enter_context(_patch(find(SIMULATING, f"torch:{owner}"), name, wrapper))
        yield


def wrapping_attention(wrapper: Callable[..., Any]) -> contextlib.AbstractContextManager[Any]:
    return _patch(torch.nn.functional, "scaled_dot_product_attention", wrapper)


def is_without_peers() -> bool:
    return dist.is_initialized() and dist.distributed_c10d._get_default_group() in _WITHOUT_PEERS
