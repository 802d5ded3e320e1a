"""Requirements that many exercises share. `where` or `what` begins each message."""

import math
import numbers
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import torch

from shardlab.calls.call import Call
from shardlab.checks.core import require, show

Budget = TypeVar("Budget")
DTYPE_HINT = "Does each tensor that you create take its dtype from the arguments?"


def stated(budget: Budget | None, argument: str) -> Budget:
    """Return a budget that the test cell must pass. Budgets are set only in the notebook."""
    if budget is None:
        raise TypeError(
            f"This check marks a budget, so it needs the argument `{argument}`. If you are a "
            "student, your notebook is older than Shardlab: ask your instructor for the new one."
        )
    return budget


def is_like(actual: Any, expected: torch.Tensor) -> bool:
    """Whether `actual` is a tensor with the shape and dtype of `expected`."""
    is_tensor = isinstance(actual, torch.Tensor)
    return is_tensor and (actual.shape, actual.dtype) == (expected.shape, expected.dtype)


def require_like(what: str, actual: Any, expected: torch.Tensor) -> None:
    require(is_like(actual, expected), f"{what} should be {show(expected)}, but is {show(actual)}.")


def require_tuple(where: str, result: Any, *names: str) -> None:
    """Fail unless `result` is a tuple or a list with one item for each name."""
    require(
        isinstance(result, tuple | list) and len(result) == len(names),
        f"{where} the result should be ({', '.join(names)}), but is {show(result)}.",
    )


def require_float32(where: str, result: Any) -> None:
    """Check a second run with float32 arguments, which catches a hard-coded float64."""
    require(
        isinstance(result, torch.Tensor) and result.dtype == torch.float32,
        f"{where} float32 arguments should give a float32 result, but give {show(result)}.\n"
        + DTYPE_HINT,
    )


def require_unchanged(
    where: str, given: Iterable[torch.Tensor], originals: Iterable[torch.Tensor]
) -> None:
    require(
        all(map(torch.equal, given, originals)),
        f"{where} your code changed one of its arguments.\nWhich of your operations work in place?",
    )


def require_number(call: str, result: Any, expected: float, hint: str, tolerance: float) -> None:
    """Fail unless the result of `call` is one number, within a relative `tolerance`."""
    is_number = isinstance(result, numbers.Real) or getattr(result, "ndim", None) == 0
    require(is_number, f"{call} should return one number, but returned {show(result)}.")
    require(
        math.isclose(result, expected, rel_tol=tolerance, abs_tol=1e-12),
        f"{call} should return {'about ' * (tolerance > 1e-9)}{expected:,.12g}, but returned "
        f"{float(result):,.12g}.\n{hint}",
    )


def require_loss(
    where: str, loss: Any, expected: torch.Tensor, hint: str, tolerance: float = 1e-9
) -> None:
    """Fail unless `loss` is a tensor of shape `()` with the expected dtype and value."""
    require_like(f"{where} the loss", loss, expected)
    if torch.isclose(loss, expected, rtol=1e-6):
        hint = (
            "The error is as small as float32's rounding. Does a step use float32? What dtype "
            "does torch give when it divides integer tensors?"
        )
    require(
        torch.isclose(loss, expected, rtol=tolerance, atol=tolerance),
        f"{where} the loss should be {expected.item():.12g}, but is {loss.item():.12g}.\n{hint}",
    )


def require_at_most(what: str, amount: int, limit: int, hint: str, unit: str = "bytes") -> None:
    require(amount <= limit, f"{what} is {amount:,} {unit}, but the limit is {limit:,}.\n{hint}")


def require_calls(where: str, calls: Sequence[Call], limit: int, hint: str) -> None:
    require(
        len(calls) <= limit,
        f"{where} your code made {len(calls):,} calls, but the limit is {limit}. "
        f"The calls were {count_calls(calls)}.\n{hint}",
    )


def require_traffic(where: str, calls: Sequence[Call], allowed: int, hint: str) -> None:
    sent = sum(call.sent_bytes for call in calls)
    require(
        sent <= allowed,
        f"{where} {sent:,} bytes were sent, but the limit is {allowed:,}. "
        f"The calls were {count_calls(calls)}.\n{hint}",
    )


def count_calls(calls: Iterable[Call]) -> str:
    """`2 × all_gather, 1 × send`."""
    return ", ".join(f"{n} × {op}" for op, n in Counter(call.op for call in calls).items())


def list_bytes(by_kind: Mapping[str, int]) -> str:
    """`weights: 4,000, other: 12`."""
    return ", ".join(f"{kind}: {nbytes:,}" for kind, nbytes in by_kind.items() if nbytes)
