"""Checks for a cross-entropy whose logits are split by vocabulary."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.distributed as dist

from shardlab.checks.assertions import (
    require_float32,
    require_loss,
    require_traffic,
    require_unchanged,
)
from shardlab.checks.call_log import logged_calls
from shardlab.checks.cases import Cases
from shardlab.checks.core import require, require_close
from shardlab.checks.memory_use import memory_use
from shardlab.checks.outside_torch import HINT
from shardlab.checks.own_work import reference
from shardlab.checks.references import own_slice
from shardlab.checks.tensor_parallel.common import (
    backward,
    each_case,
    each_enlarged,
    gradient_of,
    randn,
)
from shardlab.model import next_token_loss

NAME = "vocab_parallel_loss"
SCALE = 0.375  # the loss's own gradient: not 1, as when it is one of several microbatches'
ENOUGH_BYTES, SLACK_BYTES = 1_000_000, 64_000  # of full logits, and for Python's own objects
Tensors = tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]


@dataclass(frozen=True)
class LossCase:
    batch: int
    length: int
    vocab: int
    spread: float = 1.0  # of one token's logits
    shift: float = 0.0  # tokens' logits are moved by up to this much, some up and some down

    def __str__(self) -> str:
        size = "very large " if self.extreme else ""
        return f"{size}logits of full shape {self.batch, self.length, self.vocab}"

    @property
    def extreme(self) -> bool:
        return max(self.spread, self.shift) > 100

    @reference
    def tensors(self) -> Tensors:
        """This rank's logits and the targets, then one process's loss and this rank's gradient."""
        shape, tokens = (self.batch, self.length), self.batch * self.length
        shifts = torch.linspace(-self.shift, self.shift, tokens).view(*shape, 1)
        whole = (self.spread * randn(*shape, self.vocab) + shifts).requires_grad_()
        # With enough positions, every token id is a target, so both ends of each slice are tried.
        targets = (torch.randperm(max(tokens, self.vocab))[:tokens] % self.vocab).view(shape)
        loss = next_token_loss(whole, targets)
        (SCALE * loss).backward()
        return (
            own_slice(whole, -1).requires_grad_(),
            targets,
            loss.detach(),
            own_slice(gradient_of(whole), -1),
        )


def _require_loss(where: str, case: LossCase, loss: Any, expected: torch.Tensor) -> None:
    hint = (
        "What must be subtracted so that `exp` neither overflows nor underflows to all zeros? "
        "Is it one number for each token, and do the ranks agree on it?"
        if case.extreme
        else "Is the softmax over the whole vocabulary, and does each target's logit come from "
        "exactly one rank? Where does this rank's slice begin? The loss is a mean over tokens."
    )
    require_loss(where, loss, expected, hint)


def check_loss_value(loss_fn: Callable[..., Any], cases: Cases[LossCase]) -> None:
    def check(case: LossCase, where: str, tensors: Tensors) -> None:
        logits, targets, expected, _ = tensors
        given = logits.clone(), targets.clone()  # not a leaf, like the output of a real layer
        _require_loss(where, case, loss_fn(*given, case.vocab), expected)
        require_unchanged(where, given, (logits, targets))
        require_float32(where, loss_fn(logits.float(), targets, case.vocab))

    each_case(NAME, loss_fn, LossCase.tensors, check, cases, twice=True)


def _gradient(
    loss_fn: Callable[..., Any], case: LossCase, where: str, tensors: Tensors, given: torch.Tensor
) -> torch.Tensor:
    """Forward and backward on `given`, a copy of the logits. The gradient need not be right."""
    logits, targets, expected, _ = tensors
    loss = loss_fn(given, targets, case.vocab)
    _require_loss(where, case, loss, expected)
    backward(where, loss, expected.new_tensor(SCALE))
    require(logits.grad is not None, f"{where} backward left the logits without a gradient.")
    return gradient_of(logits)


def check_loss_gradient(loss_fn: Callable[..., Any], cases: Cases[LossCase]) -> None:
    """Check the gradient. If it is wrong for small logits, it need only be finite for large."""

    def draw(case: LossCase) -> tuple[Tensors, Tensors | None]:
        return case.tensors(), _with_small_logits(case).tensors() if case.extreme else None

    def check(case: LossCase, where: str, drawn: tuple[Tensors, Tensors | None]) -> None:
        tensors, small = drawn
        gradient = _gradient(loss_fn, case, where, tensors, tensors[0].clone())
        if small:
            usual = _gradient(loss_fn, _with_small_logits(case), where, small, small[0].clone())
            if gradient.isfinite().all() and not torch.allclose(usual, small[3], 1e-9, 1e-9):
                return
        require_close(
            f"{where} the logits' gradient from ({SCALE} * loss).backward()",
            gradient,
            tensors[3],
            "Every rank has the same loss. What should backward do at each sum over the ranks, "
            "and does your backward multiply by the gradient that it is given?",
        )

    each_case(NAME, loss_fn, draw, check, cases)


def _with_small_logits(case: LossCase) -> LossCase:
    return LossCase(case.batch, case.length, case.vocab)


def _full_bytes(case: LossCase) -> int:
    return case.batch * case.length * case.vocab * torch.float64.itemsize


def check_loss_memory(loss_fn: Callable[..., Any], cases: Cases[LossCase]) -> None:
    """Check the peak memory. A small vocabulary is enlarged first."""

    def enlarge(case: LossCase) -> LossCase:
        return replace(case, vocab=case.vocab * math.ceil(ENOUGH_BYTES / _full_bytes(case)))

    def check(case: LossCase, where: str, tensors: Tensors) -> None:
        given = tensors[0].clone()
        with memory_use(given.detach(), joint_peak=True, peak_slack=SLACK_BYTES) as memory:
            _gradient(loss_fn, case, where, tensors, given)
        peak, whole = memory.peak_bytes, _full_bytes(case)
        require(
            peak < whole,
            f"{where} the loss is right, but the peak memory is {peak:,} bytes. It must be below "
            f"the {whole:,} bytes of the full logits.\nIs any tensor as wide as the whole "
            f"vocabulary? How many tensors of the slice's size are alive at once? {HINT}",
        )

    each_case(NAME, loss_fn, LossCase.tensors, check, each_enlarged(cases, enlarge))


def check_loss_traffic(loss_fn: Callable[..., Any], cases: Cases[LossCase], values: float) -> None:
    """On N ranks, a rank may send N times `values` numbers for each token."""

    def check(case: LossCase, where: str, tensors: Tensors) -> None:
        with logged_calls() as calls:
            _gradient(loss_fn, case, where, tensors, tensors[0].clone())
        allowed = int(values * dist.get_world_size() * _full_bytes(case) / case.vocab)
        hint = "What can a rank sum over its own slice of the vocabulary before it sends anything?"
        require_traffic(where, calls, allowed, hint)

    each_case(NAME, loss_fn, LossCase.tensors, check, cases)
