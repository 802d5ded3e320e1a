"""Storages, tensor subclasses and dispatch modes, for the meters."""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch

from shardlab.torch_private.lookup import (
    MEASURING,
    Function,
    find_on_import,
    lost,
    needed_to,
    require,
)

__all__ = ["StorageWeakRef", "TorchDispatchMode"]


class _NoMode:
    def __enter__(self) -> None:
        require(MEASURING)

    def __exit__(self, *_: Any) -> None: ...


if TYPE_CHECKING:
    from torch.multiprocessing.reductions import StorageWeakRef
    from torch.utils._python_dispatch import TorchDispatchMode
else:
    StorageWeakRef = find_on_import(MEASURING, "torch.multiprocessing.reductions:StorageWeakRef")
    TorchDispatchMode = find_on_import(
        MEASURING, "torch.utils._python_dispatch:TorchDispatchMode", _NoMode
    )
_FakeTensor = find_on_import(MEASURING, "torch._subclasses:FakeTensor")
_is_wrapper = find_on_import(
    MEASURING, "torch.utils._python_dispatch:is_traceable_wrapper_subclass_type"
)
ITEM = find_on_import(
    MEASURING, "torch:ops.aten._local_scalar_dense.default"
)  # runs for `tensor.item()`


@needed_to(MEASURING)
@functools.cache
def is_wrapper(kind: type) -> bool:
    """Whether tensors of this type, such as DTensor, only wrap other tensors."""
    return _is_wrapper(kind)


@needed_to(MEASURING, "torch:Tensor._indices", "torch:Tensor._values")
def local_tensors(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    """The tensors with real memory behind `tensor`: for a DTensor, this rank's shard."""
    if is_wrapper(type(tensor)):
        for name in tensor.__tensor_flatten__()[0]:  # type: ignore[attr-defined]
            if isinstance(inner := getattr(tensor, name), torch.Tensor):
                yield from local_tensors(inner)
    elif tensor.is_sparse:
        yield from (tensor._indices(), tensor._values())
    elif tensor.layout == torch.strided and not (tensor.is_meta or isinstance(tensor, _FakeTensor)):
        yield tensor


# The identity of a storage. Unlike its address, it survives a resize.
storage_key: Callable[[torch.UntypedStorage], int]
storage_key = needed_to(MEASURING, "torch:UntypedStorage._cdata")(operator.attrgetter("_cdata"))
# What calling an operator calls.
bare: Callable[[Any], Callable[..., Any]]
bare = needed_to(MEASURING, "torch:ops.aten.view.default._op")(operator.attrgetter("_op"))


@needed_to(MEASURING, "torch._C:_storage_Use_Count")
def has_tensors(storage: torch.UntypedStorage) -> bool:
    """Whether anything but this Python object still refers to the storage."""
    return torch._C._storage_Use_Count(storage._cdata) > 1


@needed_to(
    MEASURING, "torch._C:_construct_storage_from_data_pointer", "torch._C:_DisableTorchDispatch"
)
def borrow(tensor: torch.Tensor) -> torch.Tensor:
    """The same memory under a storage of its own, which does not keep that memory alive."""
    owner = tensor.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(
        owner.data_ptr(), owner.device, owner.nbytes()
    )
    with torch._C._DisableTorchDispatch():
        alias = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
        return alias.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


@needed_to(
    MEASURING,
    "torch._C:_len_torch_dispatch_stack",
    "torch._C:_get_dispatch_mode",
    "torch._C:_TorchDispatchModeKey.FAKE",
)
def is_faking() -> bool:
    if not torch._C._len_torch_dispatch_stack():  # the quicker question
        return False
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None


@needed_to(MEASURING, "torch.utils._python_dispatch:_get_current_dispatch_mode")
def innermost_mode() -> Any:
    return torch.utils._python_dispatch._get_current_dispatch_mode()


class LeanMode(TorchDispatchMode):
    """A dispatch mode without the two wrappers by which torch hides one from `torch.compile`.

    Its `__torch_dispatch__` must be `never_compiled` instead.
    """

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


_FRAMES = find_on_import(MEASURING, "torch._C:_dynamo.eval_frame")
for _name in "set_code_exec_strategy", "_FrameExecStrategy", "_FrameAction.SKIP":
    find_on_import(MEASURING, f"torch._C:_dynamo.eval_frame.{_name}")


def never_compiled(function: Function) -> Function:
    """Have `torch.compile` pass over this function and all that it calls, at no cost to a call."""
    vars(function)["_torchdynamo_disable"] = True  # or compiled code that calls it would inline it
    if MEASURING not in lost:
        skip = _FRAMES._FrameAction.SKIP
        _FRAMES.set_code_exec_strategy(function.__code__, _FRAMES._FrameExecStrategy(skip, skip))
    return function


@needed_to(MEASURING, "torch._C:_current_graph_task_id")
def in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


@needed_to(MEASURING, "torch._C:_is_fwd_grad_enabled")
def in_function_forward() -> bool:
    """Whether a custom `autograd.Function` is running its forward, which turns grad mode off."""
    return not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()
