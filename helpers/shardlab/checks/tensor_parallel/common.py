"""What the checks of this assignment share: running cases, backward, and counting all-reduces."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import nn

from shardlab import torch_private
from shardlab.calls.call import Call
from shardlab.checks.cases import Case, Cases, run_cases, second_call, where
from shardlab.checks.core import require, show
from shardlab.checks.forbidden_calls import forbidden
from shardlab.checks.memory_use import memory_use
from shardlab.checks.own_work import fresh_seed
from shardlab.checks.references import seeded

Inputs = TypeVar("Inputs")

ENOUGH_BYTES = 200_000  # of weights, so that Python's own objects are negligible
LIBRARY_PARALLELISM = (
    "torch.distributed.tensor",
    "torch.distributed.fsdp",
    "torch.distributed.nn",
    torch_private.FUNCTIONAL_COLLECTIVES,
)


def each_case(
    name: str,
    answer: Any,
    draw: Callable[[Case], Inputs],
    check: Callable[[Case, str, Inputs], None],
    cases: Cases[Case],
    twice: bool = False,
) -> None:
    """Call `check(case, the start of a message, draw(case))` on every rank, for each case.

    The ranks draw the same values, from a seed that the answer cannot read from torch's generator.
    With `twice`, each case is checked again with a new draw.
    """

    def check_drawn(pair: tuple[int, Case]) -> None:
        seed, case = pair
        check_call(seed, case)
        if twice:
            with second_call():
                check_call(seed + 1, case)

    def check_call(seed: int, case: Case) -> None:
        torch.default_generator.manual_seed(0)
        with seeded(seed):
            inputs = draw(case)
        with forbidden(name, *LIBRARY_PARALLELISM):
            check(case, where(name, case), inputs)

    pairs = {size: [(fresh_seed(), case) for case in some] for size, some in cases.items()}
    run_cases(name, answer, check_drawn, pairs)


def each_enlarged(cases: Cases[Case], enlarge: Callable[[Case], Case]) -> Cases[Case]:
    return {size: list(map(enlarge, some)) for size, some in cases.items()}


def built_from(module_class: Callable[..., Any], whole: nn.Module) -> tuple[Any, int]:
    """The answer's module, and the bytes that it keeps alive, as tensors or otherwise."""
    with memory_use() as memory:
        module = module_class(copy.deepcopy(whole))
    return module, memory.held_bytes


def randn(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.float64)


def gradient_of(tensor: torch.Tensor) -> torch.Tensor:
    """The gradient of a tensor of the one-process reference."""
    assert tensor.grad is not None
    return tensor.grad


def backward(where: str, result: Any, gradient: torch.Tensor) -> None:
    """Run backward from a copy of `gradient`, because the answer may change it in place."""
    require(
        isinstance(result, torch.Tensor) and result.shape == gradient.shape,
        f"{where} the result should be {show(gradient)}, but is {show(result)}.",
    )
    require(
        result.requires_grad,
        f"{where} the result does not require a gradient, so backward cannot start.\n"
        "Which step between the input and the result is hidden from autograd?",
    )
    result.backward(gradient.clone())


def sgd_step(module: nn.Module) -> None:
    """One step of plain SGD."""
    with torch.no_grad():
        for parameter in module.parameters():
            if parameter.grad is not None:
                parameter.sub_(parameter.grad, alpha=0.05)


def require_all_reduces(
    what: str, calls: Sequence[Call], count: int, nbytes: int, hint: str
) -> None:
    """Fail unless `calls` are exactly `count` all-reduces, none of more than `nbytes`."""
    wanted = f"make {count} all-reduce{'s' * (count > 1)} of {nbytes:,} bytes and no other call"
    made = ", ".join(f"{call.op} of {call.nbytes:,} bytes" for call in calls) or "no call"
    require(
        len(calls) == count and all(c.op == "all_reduce" and c.nbytes <= nbytes for c in calls),
        f"{what} should {wanted if count else 'make no call'}, but made: {made}.\n{hint}",
    )
