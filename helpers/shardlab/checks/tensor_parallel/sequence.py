"""Checks for the collective that joins the ranks' pieces of a sequence, and for its backward."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

from shardlab.checks.assertions import require_float32, require_traffic
from shardlab.checks.call_log import logged_calls
from shardlab.checks.cases import Cases
from shardlab.checks.core import require_close
from shardlab.checks.own_work import reference
from shardlab.checks.references import own_slice
from shardlab.checks.tensor_parallel.common import backward, each_case, randn

NAME = "gather_sequence"
Tensors = tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]


@dataclass(frozen=True)
class SequenceCase:
    batch: int
    length: int  # of one rank's piece
    width: int
    contiguous: bool = True

    def __str__(self) -> str:
        kind = "pieces" if self.contiguous else "non-contiguous pieces and gradients"
        return f"{kind} of shape {self.batch, self.length, self.width}"

    @reference
    def tensors(self) -> Tensors:
        """This rank's tokens and upstream gradient, then the expected result and gradient."""
        size = dist.get_world_size()
        whole = randn(self.batch, size * self.length, self.width)
        upstream = randn(size, *whole.shape)
        piece, mine = own_slice(whole, 1), upstream[dist.get_rank()]
        if not self.contiguous:
            piece, mine = (t.mT.contiguous().mT for t in (piece, mine))
        return piece.requires_grad_(), mine, whole, own_slice(upstream.sum(0), 1)


ORDER_HINT = (
    "Along which dimension must the ranks' tokens be joined? Along which dimension does an "
    "all-gather join them?"
)


def check_sequence_output(gather_sequence: Callable[..., Any], cases: Cases[SequenceCase]) -> None:
    def check(case: SequenceCase, where: str, tensors: Tensors) -> None:
        piece, _, whole, _ = tensors
        require_close(f"{where} the result", gather_sequence(piece), whole, ORDER_HINT)

    each_case(NAME, gather_sequence, SequenceCase.tensors, check, cases)


def check_sequence_gradient(
    gather_sequence: Callable[..., Any], cases: Cases[SequenceCase]
) -> None:
    def check(case: SequenceCase, where: str, tensors: Tensors) -> None:
        piece, upstream, whole, expected = tensors
        result = gather_sequence(piece)
        require_close(f"{where} the result", result, whole, ORDER_HINT)
        backward(where, result, upstream)
        hint = (
            "Every rank used this rank's tokens. Which ranks' gradients must be summed, and which "
            "part of the sum does this rank need?"
        )
        require_close(f"{where} the gradient of `x`", piece.grad, expected, hint)
        require_float32(where, gather_sequence(piece.detach().float()))

    each_case(NAME, gather_sequence, SequenceCase.tensors, check, cases, twice=True)


def check_sequence_traffic(gather_sequence: Callable[..., Any], cases: Cases[SequenceCase]) -> None:
    def check(case: SequenceCase, where: str, tensors: Tensors) -> None:
        piece, upstream, whole, expected = tensors
        with logged_calls() as made:
            result = gather_sequence(piece)
            forward = list(made)
            backward(where, result, upstream)
        hint = "Traffic is only marked when the result and the gradient are right."
        require_close(f"{where} the result", result, whole, hint)
        require_close(f"{where} the gradient of `x`", piece.grad, expected, hint)
        allowed = (dist.get_world_size() - 1) * piece.nbytes
        for name, calls in ("forward", forward), ("backward", made[len(forward) :]):
            hint = "Does a rank receive values that it does not need?"
            require_traffic(f"{where} in {name},", calls, allowed, hint)

    each_case(NAME, gather_sequence, SequenceCase.tensors, check, cases)
