"""Checks for a whole transformer block. They ask nothing about how its parameters are laid out."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
import torch.distributed as dist
from torch import nn

from shardlab.checks.assertions import require_at_most, require_float32
from shardlab.checks.call_log import logged_calls
from shardlab.checks.cases import Cases, second_call
from shardlab.checks.core import require, require_close, show
from shardlab.checks.outside_torch import HINT
from shardlab.checks.references import own_slice
from shardlab.checks.tensor_parallel.common import (
    ENOUGH_BYTES,
    backward,
    built_from,
    each_case,
    each_enlarged,
    gradient_of,
    randn,
    require_all_reduces,
    sgd_step,
)
from shardlab.model import Block
from shardlab.torch_private import flop_counter

NAME = "ParallelBlock"
OUTPUT_HINT = (
    "Does each rank have whole heads, and the same heads in all four layers of attention? "
    "When you sum over the ranks, how many times are each bias and the residual added?"
)


@dataclass(frozen=True)
class BlockCase:
    width: int
    heads: int
    batch: int = 2
    length: int = 5

    def __str__(self) -> str:
        return f"Block(width={self.width}, heads={self.heads})"

    def build(self, biases: bool = True) -> Block:
        """A block whose norms have random weights and biases, as they would after training."""
        block = Block(self.width, self.heads).double()
        for name, parameter in block.named_parameters():
            if name.endswith("bias") and not biases:
                nn.init.zeros_(parameter)
            elif "norm" in name:
                nn.init.uniform_(parameter, 0.5, 1.5)
        return block

    def activations(self) -> torch.Tensor:
        return randn(self.batch, self.length, self.width)


Drawn = tuple[Block, torch.Tensor, torch.Tensor, torch.Tensor]


def _draw(case: BlockCase, biases: bool = True) -> Drawn:
    return case.build(biases), case.activations(), case.activations(), case.activations()


def _draw_without_biases(case: BlockCase) -> Drawn:
    return _draw(case, biases=False)


def check_block_output(block_class: Callable[..., Any], cases: Cases[BlockCase]) -> None:
    def check(case: BlockCase, where: str, drawn: Drawn) -> None:
        block, x, _, _ = drawn
        output = block_class(copy.deepcopy(block))(x.clone())
        require_close(f"{where} the output", output, block(x), OUTPUT_HINT)

    each_case(NAME, block_class, _draw, check, cases)


def check_block_training(block_class: Callable[..., Any], cases: Cases[BlockCase]) -> None:
    def check(case: BlockCase, where: str, drawn: Drawn) -> None:
        block, whole, upstream, later = drawn
        mine = block_class(copy.deepcopy(block))
        require(isinstance(mine, nn.Module), f"{where} {show(mine)} should be an nn.Module.")
        check_step(where, mine, block, whole, upstream, later)
        mine.zero_grad()
        block.zero_grad()
        with second_call():
            check_step(where, mine, block, later.clone(), upstream, whole.detach())
        require_float32(where, block_class(block.float())(later.float()))

    def check_step(where: str, mine: nn.Module, block: Block, *tensors: torch.Tensor) -> None:
        whole, upstream, later = tensors
        x = own_slice(whole.requires_grad_(), None).requires_grad_()
        expected, output = block(whole), mine(x)
        require_close(f"{where} the output", output, expected, OUTPUT_HINT)
        expected.backward(upstream)
        backward(where, output, upstream)
        hint = (
            "Where is a replicated tensor the input of a sharded layer? What must backward do "
            "there?"
        )
        require_close(f"{where} the input's gradient", x.grad, gradient_of(whole), hint)
        sgd_step(block)
        sgd_step(mine)
        require_close(
            f"{where} the output after a step of SGD",
            mine(later.clone()),
            block(later),
            "The output was right before the step. Is every weight among the module's "
            "parameters()? Do the replicated norms and biases get their complete gradients on "
            "every rank?",
        )

    each_case(NAME, block_class, _draw, check, cases)


def check_block_memory(block_class: Callable[..., Any], cases: Cases[BlockCase]) -> None:
    """Check the memory that a rank keeps. A small block is enlarged first."""

    def enlarge(case: BlockCase) -> BlockCase:
        nbytes = 12 * case.width**2 * torch.float64.itemsize
        return replace(case, width=case.width * math.ceil(math.sqrt(ENOUGH_BYTES / nbytes)))

    def check(case: BlockCase, where: str, drawn: Drawn) -> None:
        block, x, _, _ = drawn
        mine, held = built_from(block_class, block)
        hint = "Memory is only marked for a block with the right output."
        require_close(f"{where} the output", mine(x.clone()), block(x), hint)
        total = sum(parameter.nbytes for parameter in block.parameters())
        whole = 6 * case.width * x.element_size()  # two norms' weights and biases, and two biases
        allowed = whole + (total - whole) // dist.get_world_size()
        hint = (
            f"The whole block is {total:,} bytes. Are all six linear layers sharded? Does anything "
            f"still refer to the unsharded layers? {HINT}"
        )
        require_at_most(f"{where} the memory that stays alive", held, allowed, hint)

    each_case(NAME, block_class, _draw_without_biases, check, each_enlarged(cases, enlarge))


def check_block_traffic(
    block_class: Callable[..., Any],
    direction: Literal["forward", "backward"],
    cases: Cases[BlockCase],
    flop_shares: float,
) -> None:
    """Check one pass's calls. A rank may do `flop_shares` / N of the whole block's FLOPs."""

    def check(case: BlockCase, where: str, drawn: Drawn) -> None:
        block, whole, upstream, _ = drawn
        mine = block_class(copy.deepcopy(block))
        x = own_slice(whole.requires_grad_(), None).requires_grad_()
        expected, unmarked = block(whole), "Traffic is only marked for the right values."
        if direction == "forward":
            with logged_calls() as calls, flop_counter() as counter:
                output = mine(x)
            require_close(f"{where} the output", output, expected, unmarked)
            hint = "Which results can stay sharded until the next layer has used them?"
        else:
            expected.backward(upstream)
            output = mine(x)
            with logged_calls() as calls, flop_counter() as counter:
                backward(where, output, upstream)
            require_close(f"{where} the input's gradient", x.grad, gradient_of(whole), unmarked)
            hint = "Which gradients could a rank add up by itself before it sends anything?"
        require_all_reduces(f"{where} {direction}", calls, 2, x.nbytes, hint)
        done, unsplit = counter.get_total_flops(), _flops(case) * (1 + (direction == "backward"))
        allowed = int(flop_shares * unsplit) // dist.get_world_size()
        hint = (
            f"The whole block takes {unsplit:,}. Does this rank compute heads or features that "
            "belong to other ranks?"
        )
        require_at_most(f"{where} the arithmetic of {direction}", done, allowed, hint, "FLOPs")

    each_case(NAME, block_class, _draw_without_biases, check, cases)


def _flops(case: BlockCase) -> int:
    """The FLOPs of a whole block's forward: six linear layers, and attention's two matmuls."""
    return case.batch * case.length * case.width * (24 * case.width + 4 * case.length)
