"""The FLOPs of one operation, by torch's own formulas wherever it has one."""

import functools
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.utils.flop_counter import flop_registry

# Operators that do far more arithmetic than their bytes suggest.
_HEAVY = re.compile(
    r"mm($|_)|matmul|linear(?!\dd)|einsum|tensordot|conv(\d|_|olution)|attention|transformer|rnn|lstm"
    r"|gru|fft|cdist|cholesky|solve|linalg_(?!vector_norm|norm|cross)"
)
# torch's own namespaces. What an operator in any other does is unknown, so it may be heavy.
_KNOWN = re.compile(r"aten|prims?|profiler|fsdp|_?c10d.*|_dtensor")


class Matmul(NamedTuple):
    """One or more matmuls of the same sides, or an operator that does the same kind of work."""

    flops: int
    sides: tuple[float, float, float] | None  # rows, inner and columns. None for fused attention
    element_size: int
    is_bf16: bool


Formula = Callable[[Any, Any, Any], Matmul]  # of an operation's args, kwargs and result


def is_heavy(func: Any) -> bool:
    return not _KNOWN.fullmatch(func.namespace) or bool(_HEAVY.search(func.overloadpacket.__name__))


def formula_for(func: Any) -> Formula | None:
    name = func.overloadpacket.__name__
    if "scaled_dot_product" in name:  # torch has no formula for the CPU's kernel
        return functools.partial(_attention, "backward" in name)
    if name == "_grouped_mm":
        return _grouped
    if formula := flop_registry.get(func.overloadpacket):
        return functools.partial(_by_formula, formula, name)
    return None


def _matmul(flops: int, sides: Any, like: torch.Tensor) -> Matmul:
    return Matmul(flops, sides, like.element_size(), like.dtype == torch.bfloat16)


def _attention(is_backward: bool, args: Any, kwargs: Any, result: Any) -> Matmul:
    query, key = args[is_backward:][:2]
    flops = (5 if is_backward else 2) * query.numel() * key.shape[-2]  # if half is masked
    return _matmul(flops, None, query)


def _grouped(args: Any, kwargs: Any, result: Any) -> Matmul:
    """A 2-D operand is cut into the groups along one side, which we take to be cut evenly."""
    left, right = args[:2]
    (rows, inner), columns = left.shape[-2:], right.shape[-1]
    groups = len(left if left.ndim == 3 else right if right.ndim == 3 else result)
    cut = {(2, 3): 0, (2, 2): 1, (3, 2): 2}.get((left.ndim, right.ndim))
    sides = [n / max(1, groups) if i == cut else n for i, n in enumerate((rows, inner, columns))]
    return _matmul(round(2 * groups * math.prod(sides)), tuple(sides), left)


def _by_formula(formula: Any, name: str, args: Any, kwargs: Any, result: Any) -> Matmul:
    flops = formula(*args, **kwargs, out_val=result)
    tensors = [each for each in (*args, *kwargs.values()) if isinstance(each, torch.Tensor)]
    if not flops:
        return Matmul(0, None, 0, False)
    if name in ("mm", "bmm", "addmm", "baddbmm", "_scaled_mm"):
        left, right = tensors["add" in name :][:2]
        return _matmul(flops, (*left.shape[-2:], right.shape[-1]), left)
    if re.search("convolution|_slow_conv", name):
        weight = tensors[2 if "backward" in name else 1]  # each output position is a row
        return _matmul(
            flops, (flops / 2 / weight.numel(), weight.numel() // len(weight), len(weight)), weight
        )
    side = (flops / 2) ** (1 / 3)  # its sides are unknown, so it is priced as a square matmul
    return _matmul(flops, None if "attention" in name else (side,) * 3, tensors[0])
