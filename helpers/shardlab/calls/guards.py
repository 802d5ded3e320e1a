"""Mistakes that one rank can see alone, and that gloo answers with a wrong number or a hang."""

import warnings
from typing import Any

import torch

from shardlab.calls.call import Call
from shardlab.calls.describe import IN_PLACE, tensors_in, tensors_on_side


def guard(call: Call, tensors: list[torch.Tensor], arguments: dict[str, Any]) -> None:
    """Refuse or warn about `call`, which is about `tensors`, before it is made."""
    if call.is_message and call.peer == call.rank:
        raise ValueError(f"Rank {call.rank} cannot {call.op} to or from itself. Copy the tensor.")
    _refuse_views(call, arguments)
    _warn_of_shared_outputs(call, arguments)
    if call.op in (*IN_PLACE, "reduce_scatter") and torch.is_grad_enabled():
        for tensor in tensors:
            if tensor.grad_fn is not None or (tensor.requires_grad and call.op not in IN_PLACE):
                tensor.register_hook(lambda _: _warn_of_backward(call))


def _is_dense(tensor: torch.Tensor) -> bool:
    """Whether the elements fill one stretch of memory, in any order, as a transpose's do."""
    expected = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size != 1 and stride != expected:
            return False
        expected *= size
    return True


def _refuse_views(call: Call, arguments: dict[str, Any]) -> None:
    if call.op == "all_gather":  # gloo copies in and out with care for strides
        return
    for tensor in tensors_in(list(arguments.values())):
        if tensor.is_sparse or tensor.is_contiguous():
            continue
        if call.op in IN_PLACE and _is_dense(tensor):  # right if all ranks have the same strides
            continue
        if call.form == "gather_" and tensor is not arguments["input_tensors"][0]:  # copied into
            continue
        raise ValueError(
            f"`{call.op}` was given a view that is not contiguous (shape {tuple(tensor.shape)}, "
            f"strides {tensor.stride()}). Gloo needs contiguous memory, and would use the wrong "
            "elements. Call it on `view.contiguous()`, and copy any result back."
        )


def _warn_of_shared_outputs(call: Call, arguments: dict[str, Any]) -> None:
    outputs = tensors_on_side("output", arguments)
    starts = [tensor.data_ptr() for tensor in outputs if not tensor.is_sparse and tensor.numel()]
    if len(set(starts)) < len(starts):
        warnings.warn(
            f"`{call.op}` was given the same tensor for several of its outputs ({call.site}), so "
            "each piece overwrites the one before. `[tensor] * n` lists one tensor n times. Give "
            "each piece its own, as in `[torch.empty_like(x) for _ in range(n)]`.",
            stacklevel=1,
        )


def _warn_of_backward(call: Call) -> None:
    warnings.warn(
        f"Backward went through `{call.op}` ({call.site}), which autograd cannot see. Each rank's "
        "gradient passed straight through, and was not combined with the other ranks' gradients. "
        "Put the call in a torch.autograd.Function whose backward makes the matching collective.",
        stacklevel=1,
    )
