"""Compares a pipeline's gradients and loss with those of one process."""

import numbers
from typing import Any

import torch

from shardlab.checks.core import require, require_close, show


def require_gradient(
    what: str, seen: torch.Tensor | None, expected: torch.Tensor, hint: str, tolerance: float = 1e-9
) -> None:
    """`require_close`, with another hint if the gradient is a multiple of the right one."""
    if seen is not None and torch.allclose(seen / seen.norm(), expected / expected.norm()):
        hint = (
            f"Your gradient is {seen.norm() / expected.norm():.3g} times the right one. How many "
            "times is the mean taken? Which code divides the loss or the gradients, and by what?"
        )
    require_close(what, seen, expected, hint, tolerance)


def require_batch_loss(where: str, result: Any, loss: float, hint: str, tolerance: float) -> None:
    """The result may be a number, or a tensor of one element."""
    if isinstance(result, torch.Tensor) and result.numel() == 1:
        result = result.item()
    require(
        isinstance(result, numbers.Real) and abs(float(result) - loss) < tolerance,
        f"{where} the gradients are right, but the result should be the loss {loss:.6g}, and your "
        f"function returned {show(result)}.\n{hint}",
    )
