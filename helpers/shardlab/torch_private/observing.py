"""What the warnings of `shardlab.silent` need from torch, where it has no public hook.

Each patch calls the original and returns its result. The table of patches in docs/launch.md lists
each one, so change it together with this file.
"""

import contextlib
import itertools
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import BatchSampler, DistributedSampler

from shardlab.torch_private.lookup import needed_to
from shardlab.torch_private.patches import _patch, wrapping_imports

WARNING = "warn of silent mistakes"

Patch = contextlib.AbstractContextManager[Any]


@needed_to(WARNING, "torch:Tensor._version")
def version_of(tensor: torch.Tensor) -> int | None:
    """How often the tensor and its views were changed in place. Inference tensors do not count."""
    return None if tensor.is_inference() else tensor._version


@needed_to(WARNING, "torch:Tensor._base")
def base_of(tensor: torch.Tensor) -> torch.Tensor | None:
    return tensor._base


@needed_to(WARNING, "torch._C:_storage_Use_Count")
def count_tensors(storage: torch.UntypedStorage) -> int:
    """How many tensors look into this storage."""
    return torch._C._storage_Use_Count(storage._cdata) - 1


@needed_to(WARNING, "torch._C:_DisableTorchDispatch")
def unobserved() -> Any:
    """A block whose operators no dispatch mode, and so no meter, can see."""
    return torch._C._DisableTorchDispatch()


def is_given_to_backward(tensor: torch.Tensor) -> bool:
    """Whether `backward` is now checking this tensor's shape, as a gradient to start from."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    for frame in itertools.islice(frames, 8):
        if frame.f_code.co_name == "_make_grads":
            return any(tensor is gradient for gradient in frame.f_locals.get("grads", ()))
    return False


def is_dtensor(tensor: torch.Tensor) -> bool:
    """Asking `isinstance` would make every rank import DTensor, which takes a second."""
    return hasattr(tensor, "_local_tensor") and hasattr(tensor, "placements")


def local_of(tensor: torch.Tensor) -> torch.Tensor:
    """A DTensor's own piece, or any other tensor itself. `to_local` would run an operator."""
    return getattr(tensor, "_local_tensor", tensor)


def registered_parameter(module: nn.Module, name: str) -> nn.Parameter | None:
    """`getattr` could run the module's own code."""
    return vars(module).get("_parameters", {}).get(name)


@contextlib.contextmanager
def _once_imported(*patches: tuple[str, str, Callable[..., Any]]) -> Iterator[None]:
    """Patch a method of each "module:Class", now or when the program imports it.

    A script that never uses FSDP or DTensor should not wait for them to be imported.
    """
    pending = list(patches)

    def apply() -> None:
        for patch in list(pending):
            path, method, wrapper = patch
            module, _, name = path.partition(":")
            if owner := getattr(sys.modules.get(module), name, None):
                pending.remove(patch)
                applied.enter_context(_patch(owner, method, wrapper))

    def load(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        module = original(*args, **kwargs)
        apply()
        return module

    with contextlib.ExitStack() as applied:
        apply()
        if pending:
            applied.enter_context(wrapping_imports(load))
        yield


@contextlib.contextmanager
def wrapping_other_waits(observe: Callable[[dist.Work], None]) -> Iterator[None]:
    """Show `observe` each handle that is asked whether it is done, or for its future."""

    def ask(original: Callable[..., Any], work: dist.Work) -> Any:
        observe(work)
        return original(work)

    with _patch(dist.Work, "is_completed", ask), _patch(dist.Work, "get_future", ask):
        yield


def wrapping_fsdp_parameters(observe: Callable[[nn.Parameter], None]) -> Patch:
    """Show `observe` each parameter that FSDP replaces. FSDP goes round the module's hooks."""

    def shard(original: Callable[..., None], new: Any, param: Any, *args: Any, **kw: Any) -> None:
        original(new, param, *args, **kw)
        observe(param)

    def flatten(
        original: Callable[..., None], new: Any, params: Any, *args: Any, **kw: Any
    ) -> None:
        original(new, params, *args, **kw)
        for param in () if getattr(new, "_use_orig_params", True) else params:
            observe(param)

    return _once_imported(
        ("torch.distributed.fsdp._fully_shard._fsdp_param:FSDPParam", "__init__", shard),
        ("torch.distributed.fsdp._flat_param:FlatParamHandle", "__init__", flatten),
    )


def wrapping_from_local(observe: Callable[[Any], None]) -> Patch:
    """Show `observe` each result of `DTensor.from_local`.

    `torch.compile` recognises that method by its identity, so we wrap the function that it calls.
    """

    def apply(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        observe(made := original(*args, **kwargs))
        return made

    return _once_imported(("torch.distributed.tensor._api:_FromTorchTensor", "apply", apply))


@contextlib.contextmanager
def wrapping_samplers(follow: Callable[[Any, Iterator[Any]], Iterator[Any]]) -> Iterator[None]:
    """Pass the iterator of each `DistributedSampler` through `follow(sampler, iterator)`.

    A subclass with an `__iter__` of its own is followed where a `BatchSampler` draws from it.
    """

    def is_plain(sampler: Any) -> bool:
        return type(sampler).__iter__ is DistributedSampler.__iter__

    def indices(original: Callable[..., Any], sampler: Any) -> Iterator[Any]:
        return follow(sampler, original(sampler)) if is_plain(sampler) else original(sampler)

    def batches(original: Callable[..., Any], batcher: Any) -> Iterator[Any]:
        sampler = getattr(batcher, "sampler", None)
        is_subclass = isinstance(sampler, DistributedSampler) and not is_plain(sampler)
        return follow(sampler, original(batcher)) if is_subclass else original(batcher)

    with _patch(DistributedSampler, "__iter__", indices), _patch(BatchSampler, "__iter__", batches):
        yield
