"""Checks for a gated MLP whose two input weights are stored as one. The notebook defines it."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from shardlab.checks.assertions import require_at_most, require_float32, require_traffic
from shardlab.checks.call_log import logged_calls
from shardlab.checks.cases import Cases, second_call
from shardlab.checks.core import require, require_close, show
from shardlab.checks.outside_torch import HINT
from shardlab.checks.own_work import fresh_seed
from shardlab.checks.references import as_on_a_rank, seeded
from shardlab.checks.tensor_parallel.common import (
    backward,
    built_from,
    each_case,
    gradient_of,
    randn,
    sgd_step,
)
from shardlab.torch_private import flop_counter

NAME = "ParallelGatedMLP"


@dataclass(frozen=True)
class GatedCase:
    width: int
    hidden: int
    batch: tuple[int, ...] = (5,)

    def __str__(self) -> str:
        return f"GatedMLP({self.width}, {self.hidden})"


@dataclass(frozen=True)
class _Run:
    """What one process does. It runs in the notebook, where no answer can change its class."""

    case: GatedCase
    whole: nn.Module
    x: torch.Tensor
    upstream: torch.Tensor
    output: torch.Tensor
    gradient: torch.Tensor
    stepped_outputs: list[torch.Tensor]  # after one step of SGD, and after two

    def __str__(self) -> str:
        return str(self.case)


@as_on_a_rank()
def _one_process(whole_class: Callable[[int, int], nn.Module], case: GatedCase) -> _Run:
    with seeded(fresh_seed()):
        whole = whole_class(case.width, case.hidden).double()
        x, upstream = randn(*case.batch, case.width), randn(*case.batch, case.width)
    trained, leaf = copy.deepcopy(whole), x.clone().requires_grad_()
    output = trained(leaf)
    output.backward(upstream)
    sgd_step(trained)
    trained.zero_grad()
    (once := trained(x)).backward(upstream)
    sgd_step(trained)
    stepped = [once.detach(), trained(x).detach()]
    return _Run(case, whole, x, upstream, output.detach(), gradient_of(leaf), stepped)


def check_gated(
    parallel_class: Callable[..., Any],
    whole_class: Callable[[int, int], nn.Module],
    cases: Cases[GatedCase],
    flop_shares: float,
    step: bool = False,
    memory: bool = False,
    all_reduces: float | None = None,
) -> None:
    """Check the output and the input's gradient. A rank may do `flop_shares` / N of the FLOPs.

    `step` adds the output after one step of SGD and after two. For `memory`, `width * hidden`
    should be at least 8,000, so that Python's own objects are negligible. If `all_reduces` is
    given, both passes together may send as much as that many all-reduces of the input.
    """

    def check(run: _Run, where: str, _: None) -> None:
        ranks, case, held = dist.get_world_size(), run.case, 0
        if memory:
            mine, held = built_from(parallel_class, run.whole)
        else:
            mine = parallel_class(copy.deepcopy(run.whole))
        require(isinstance(mine, nn.Module), f"{where} {show(mine)} should be an nn.Module.")
        x = run.x.clone().requires_grad_()
        with logged_calls() as calls:
            with flop_counter() as counter:
                output = mine(x)
            hint = (
                "Try one rank, then two. Which elements does one process multiply together, and "
                "does a rank multiply the same ones?"
            )
            require_close(f"{where} the output", output, run.output, hint)
            backward(where, output, run.upstream)
        hint = "By which paths does the input reach the output, and on which ranks?"
        require_close(f"{where} the input's gradient", x.grad, run.gradient, hint)
        done, unsplit = counter.get_total_flops(), 6 * x.numel() * case.hidden
        hint = (
            f"The whole MLP takes {unsplit:,}. Does this rank compute hidden features that belong "
            "to other ranks?"
        )
        allowed = int(flop_shares * unsplit / ranks)
        require_at_most(f"{where} the arithmetic of forward", done, allowed, hint, "FLOPs")
        share = (3 * case.width * math.ceil(case.hidden / ranks) + 1) * x.element_size()  # and beta
        hint = f"Does anything still refer to the unsharded weights? {HINT}"
        require_at_most(f"{where} the memory that stays alive", held, share, hint)
        if all_reduces is not None:
            allowed = int(all_reduces * 2 * (ranks - 1) * x.nbytes / ranks)
            hint = "In which pass is each call made, and which calls could be merged into one?"
            require_traffic(where, calls, allowed, hint)
        if step:
            sgd_step(mine)
            mine.zero_grad()
            require_close(
                f"{where} the output after a step of SGD",
                output := mine(run.x.clone().requires_grad_()),
                run.stepped_outputs[0],
                "The output was right before the step. On each rank, compare each parameter's "
                "gradient with that of one process. Which gradients differ?",
            )
            with second_call():
                backward(where, output, run.upstream)
                sgd_step(mine)
                what = f"{where} the output after two steps of SGD"
                require_close(what, mine(run.x.clone()), run.stepped_outputs[1])
            require_float32(where, parallel_class(run.whole.float())(run.x.float()))

    runs = {size: [_one_process(whole_class, c) for c in some] for size, some in cases.items()}
    each_case(NAME, parallel_class, lambda _: None, check, runs)
