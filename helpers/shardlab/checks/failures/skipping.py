"""Checks `step_or_skip` against a copy of each rank's stage that takes only the right steps."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import torch
import torch.distributed as dist
from torch import nn
from torch.optim.lr_scheduler import ExponentialLR

from shardlab.calls.call import Call
from shardlab.checks.assertions import require_traffic, stated
from shardlab.checks.call_log import logged_calls
from shardlab.checks.cases import Cases, require_carried, run_cases, where
from shardlab.checks.core import on_ranks, require, require_close, show
from shardlab.checks.own_work import fresh_seed
from shardlab.checks.references import flat_weights
from shardlab.tables import Table

NAME = "step_or_skip"
TENSORS = 24  # on rank 0; each later rank has one more
Mark = Literal["verdict", "state", "traffic"]


class Planted(NamedTuple):
    """What is wrong with one step's gradients. `Planted()` is a healthy step."""

    value: float = 0.0  # is put in one element of one gradient
    ranks: Sequence[int] = ()  # the ranks on which `value` is put
    tensor: int = TENSORS // 2  # the index of the parameter whose gradient gets `value`
    unused: Sequence[int] = ()  # parameters that have no gradient, on any rank
    idle: Sequence[int] = ()  # ranks that have no gradient at all

    def __str__(self) -> str:
        parts = [f"{self.value} on ranks {list(self.ranks)}"] if self.ranks else ["all finite"]
        parts += ["some gradients None"] * bool(self.unused)
        parts += [f"no gradients on ranks {list(self.idle)}"] * bool(self.idle)
        return ", ".join(parts)


class _Stage(NamedTuple):
    model: nn.ParameterList
    optimizer: torch.optim.Adam
    schedule: ExponentialLR


def _stage(model: nn.ParameterList, decay: float) -> _Stage:
    optimizer = torch.optim.Adam(model.parameters(), lr=0.08, foreach=True)
    return _Stage(model, optimizer, ExponentialLR(optimizer, decay))


def _steps(
    answer: Callable[..., Any], faults: Sequence[Planted], seed: int, decay: float
) -> Iterator[tuple[Any, list[Call], _Stage, _Stage]]:
    """After each step: what the answer returned, its calls, its stage and the twin."""
    rank = dist.get_rank()
    generator = torch.Generator().manual_seed(seed + rank)
    size = (TENSORS + rank, 3, 5)
    model = nn.ParameterList(map(torch.clone, torch.randn(size, generator=generator).double()))
    mine, twin = _stage(model, decay), _stage(copy.deepcopy(model), decay)
    for fault in faults:
        gradients = torch.randn(size, generator=generator).double()
        if rank in fault.ranks:
            gradients[fault.tensor, 1, 3] = fault.value
        used = [i for i in range(size[0]) if i not in fault.unused and rank not in fault.idle]
        for stage in (mine, twin) if used else ():
            torch.autograd.backward([stage.model[i] for i in used], list(gradients[used]))
        with logged_calls() as calls:
            result = answer(*mine)
        if _is_healthy(fault):
            twin.optimizer.step()
            twin.schedule.step()
        twin.optimizer.zero_grad()
        yield result, calls, mine, twin


def _is_healthy(fault: Planted) -> bool:
    return math.isfinite(fault.value) or set(fault.ranks) <= set(fault.idle)


def check_skipping(
    step_or_skip: Callable[..., Any],
    cases: Cases[Sequence[Planted]],
    hint: str,
    mark: Mark = "verdict",
    allowed: int | None = None,
) -> None:
    """A case is a run, with a `Planted` for each step. A rank may send `allowed` bytes in a step.

    Only the mark "state" checks the schedule and the clearing of gradients. For the other marks,
    the learning rate is constant and the check clears the gradients itself.
    """
    seed = fresh_seed()

    def check(faults: Sequence[Planted]) -> None:
        steps = _steps(step_or_skip, faults, seed, 0.5 if mark == "state" else 1.0)
        for fault, (result, calls, mine, twin) in zip(faults, steps, strict=True):
            case, is_healthy = where(NAME, f"a step with {fault}"), _is_healthy(fault)
            require(
                result is not None and bool(result) == is_healthy,
                f"{case} the result should be {is_healthy}, but is {show(result)}.\n{hint}",
            )
            if mark == "state":
                _require_same_state(case, mine, twin)
            require_close(
                f"{case} the list of this rank's weights",
                flat_weights(mine.model),
                flat_weights(twin.model),
                "Is a good step taken once, and before the schedule advances? Does a skipped "
                "step leave Adam's state unchanged?",
            )
            if len(fault.ranks) == 1:
                require_carried(case, calls, 1)
            if mark == "traffic":
                most = stated(allowed, "allowed")
                require_traffic(
                    case, calls, most, "What is the least that the other ranks need to know?"
                )
            mine.optimizer.zero_grad()

    run_cases(NAME, step_or_skip, check, cases)


def _require_same_state(case: str, mine: _Stage, twin: _Stage) -> None:
    left = sum(parameter.grad is not None for parameter in mine.model)
    require(
        not left,
        f"{case} {left} parameters still have a gradient.\nWhat will the next backward do with "
        "them?",
    )
    rate, expected = (stage.optimizer.param_groups[0]["lr"] for stage in (mine, twin))
    require(
        math.isclose(rate, expected),
        f"{case} the next learning rate should be {expected:g}, but is {rate:g}.\n"
        "Which steps does the schedule count?",
    )


def measure_skipping(
    step_or_skip: Callable[..., Any], faults: Sequence[Planted], ranks: int = 3
) -> Table:
    """Run a step for each fault, and list each rank's state after it.

    The learning rate should halve after each step that is taken.
    """

    def readings() -> list[tuple[Any, ...]]:
        return [
            (
                result if result is None else bool(result),
                int(mine.optimizer.state.get(mine.model[0], {}).get("step", 0)),
                mine.optimizer.param_groups[0]["lr"],
                bool(flat_weights(mine.model).isfinite().all()),
            )
            for result, _, mine, _ in _steps(step_or_skip, faults, 0, 0.5)
        ]

    by_step = zip(*on_ranks(NAME, readings, world_size=ranks), strict=True)
    rows = [
        [str(fault), *(" ".join(map(str, column)) for column in zip(*step, strict=True))]
        for fault, step in zip(faults, by_step, strict=True)
    ]
    return Table(["planted", "returned", "Adam's steps", "next rate", "weights finite"], rows)
