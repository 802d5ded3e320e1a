"""Answers that DTensor would search for, where they are evident.

At each new shape, DTensor runs an operation on fake tensors to find the result's layout, and prices
each way to shard it. On a small model that is most of the first step, on every new rank. A case
that is at all unusual, or wrong, is left to torch.
"""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from shardlab import torch_private

Layout = Any  # torch's named tuple of a shape, strides and a dtype

# Given only scalars, and floating tensors that are all laid out alike, each returns one more such.
_SAME_LAYOUT = frozenset(
    {"detach", "empty_like", "ones_like", "zeros_like", "sqrt", "add", "add_", "mul", "mul_"}
    | {"div", "div_", "lerp_", "addcmul_", "addcdiv_"}
)


def take_shortcuts() -> None:
    """For good, in this process."""
    torch_private.shorten_dtensor_searches(known_layout, known_spec)


def known_layout(schema: Any) -> Layout | tuple[Layout, ...] | None:
    """The layout of a DTensor operation's result if it is evident."""
    rule = _RULES.get(schema.op)
    if rule is None:
        return _same_layout(schema)
    if schema.kwargs_schema or not _is_floating(
        getattr(schema.args_schema[0], "tensor_meta", None)
    ):
        return None
    arguments = [getattr(value, "tensor_meta", value) for value in schema.args_schema]
    if not all(_are_lengths(each.shape) for each in arguments if hasattr(each, "shape")):
        return None
    return rule(*arguments)


def known_spec(schema: Any) -> Any:
    """How that result is sharded, if all the tensors are sharded alike, and not as a sum."""
    if _same_layout(schema) is None:
        return None
    spec = schema.args_schema[0]
    for placement in spec.placements:
        dim = getattr(placement, "dim", None)
        # torch may gather a dimension that has too few rows to go round.
        if not (
            placement.is_replicate() or (dim is not None and spec.shape[dim] >= spec.mesh.size())
        ):
            return None
    return copy.copy(spec) if all(each == spec for each in schema.args_spec[1:]) else None


def _same_layout(schema: Any) -> Layout | None:
    if schema.op.namespace != "aten" or schema.op.overloadpacket.__name__ not in _SAME_LAYOUT:
        return None
    layout = getattr(schema.args_schema[0], "tensor_meta", None)
    if layout is None or not (_is_floating(layout) and _are_lengths(layout.shape)):
        return None
    harmless = torch.preserve_format, torch.device("cpu"), layout.dtype, torch.strided
    for value in *schema.args_schema[1:], *schema.kwargs_schema.values():
        is_alike = getattr(value, "tensor_meta", None) == layout
        if not (is_alike or type(value) in (int, float) or value is False or value in harmless):
            return None
    return layout if _is_dense(layout) else None


def _is_floating(layout: Layout | None) -> bool:
    return layout is not None and layout.dtype.is_floating_point


def _are_lengths(shape: Sequence[Any], least: int = 1) -> bool:
    return all(type(length) is int and length >= least for length in shape)


def _dense(like: Layout, *shape: int) -> Layout:
    stride = tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape)))
    return type(like)(torch.Size(shape), stride, like.dtype)


def _is_dense(layout: Layout) -> bool:
    return tuple(layout.stride) == _dense(layout, *layout.shape).stride


def _t(x: Layout) -> Layout | None:
    return type(x)(x.shape[::-1], tuple(x.stride[::-1]), x.dtype) if len(x.shape) == 2 else None


def _view(x: Layout, shape: Sequence[int]) -> Layout | None:
    # The stride of a dimension of length 1 is anyone's choice.
    fits = _are_lengths(shape, least=2) and math.prod(shape) == math.prod(x.shape) > 1
    return _dense(x, *shape) if fits and _is_dense(x) else None


def _mm(left: Layout, right: Layout) -> Layout | None:
    if not (len(left.shape) == len(right.shape) == 2 and left.dtype == right.dtype):
        return None
    fits = left.shape[1] == right.shape[0] and _are_lengths((*left.shape, *right.shape), least=2)
    return _dense(left, left.shape[0], right.shape[1]) if fits else None


def _addmm(bias: Layout, left: Layout, right: Layout) -> Layout | None:
    product = _mm(left, right)
    fits = product and (bias.shape, bias.dtype) == (product.shape[1:], product.dtype)
    return product if fits else None


def _sum(x: Layout, dims: Sequence[int] | None, keepdim: bool = False) -> Layout | None:
    """Only as for the gradient of a bias."""
    return _dense(x, 1, x.shape[1]) if len(x.shape) == 2 and dims == [0] and keepdim else None


def _embedding(weight: Layout, tokens: Layout, *options: Any) -> Layout | None:
    fits = len(weight.shape) == len(tokens.shape) == 2 and tokens.dtype == torch.int64
    is_usual = _is_dense(weight) and _is_dense(tokens) and not options
    return _dense(weight, *tokens.shape, weight.shape[1]) if fits and is_usual else None


def _embedding_backward(
    gradient: Layout, tokens: Layout, rows: int, *options: Any
) -> Layout | None:
    fits = len(gradient.shape) == 3 and gradient.shape[:2] == tokens.shape and _are_lengths([rows])
    is_usual = tokens.dtype == torch.int64 and options == (-1, False)
    return _dense(gradient, rows, gradient.shape[2]) if fits and is_usual else None


def _to(x: Layout, dtype: torch.dtype, *options: Any) -> Layout | None:
    return x if dtype == x.dtype and not options else None


def _log_softmax(x: Layout, dim: int, half_to_float: bool) -> Layout | None:
    return (
        x if len(x.shape) == 2 and dim in (1, -1) and _is_dense(x) and not half_to_float else None
    )


def _is_plain_loss(x: Layout, targets: Layout, weight: Layout | None, reduction: int) -> bool:
    fits = len(x.shape) == 2 and targets.shape == x.shape[:1] and targets.dtype == torch.int64
    return fits and _is_dense(x) and weight is None and reduction in (1, 2)  # the mean, or the sum


def _nll_loss(x: Layout, *arguments: Any) -> tuple[Layout, Layout] | None:
    return (_dense(x), _dense(x)) if _is_plain_loss(x, *arguments[:3]) else None


def _nll_loss_backward(gradient: Layout, x: Layout, *arguments: Any) -> Layout | None:
    fits = gradient == arguments[-1] == _dense(x)
    return x if fits and _is_plain_loss(x, *arguments[:3]) else None


_aten = torch.ops.aten
# What a linear layer, an embedding and the loss run. Each takes the operator's own arguments.
_RULES: dict[Any, Callable[..., Any]] = {
    _aten.t.default: _t,
    _aten.view.default: _view,
    _aten._unsafe_view.default: _view,
    _aten.mm.default: _mm,
    _aten.addmm.default: _addmm,
    _aten.sum.dim_IntList: _sum,
    _aten.embedding.default: _embedding,
    _aten.embedding_dense_backward.default: _embedding_backward,
    _aten.to.dtype: _to,
    _aten._log_softmax.default: _log_softmax,
    _aten.nll_loss_forward.default: _nll_loss,
    _aten.nll_loss_backward.default: _nll_loss_backward,
}
