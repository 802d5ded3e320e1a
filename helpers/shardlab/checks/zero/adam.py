"""Checks `ShardedAdam` against `torch.optim.Adam` on a whole copy of the same weights."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from shardlab.checks.assertions import require_at_most
from shardlab.checks.cases import Cases, run_cases, where
from shardlab.checks.core import require
from shardlab.checks.in_flight import require_arrived
from shardlab.checks.memory_use import memory_use
from shardlab.checks.outside_torch import HINT
from shardlab.checks.own_work import reference
from shardlab.checks.zero.cases import by_hand, random, reseeded, watched

NAME = "ShardedAdam"


@dataclass(frozen=True)
class Weights:
    shapes: Sequence[tuple[int, ...]]
    lr: float = 0.01
    steps: int = 3
    frozen: Sequence[int] = ()  # indices into `shapes`
    generator: bool = False  # whether the optimizer is given a generator, and not a list
    gradient_size: float = 1.0
    seed: int = field(default=0, repr=False)  # the checks draw their own

    def build(self) -> list[nn.Parameter]:
        return [
            nn.Parameter(random(shape, self.seed, i), requires_grad=i not in self.frozen)
            for i, shape in enumerate(self.shapes)
        ]

    def optimizer(self, kind: Callable[..., Any], params: list[nn.Parameter]) -> Any:
        return kind((p for p in params) if self.generator else list(params), self.lr)

    def backward(self, params: list[nn.Parameter], step: int) -> None:
        """The same gradients on every rank, and new ones at every step."""
        terms = [
            (p * random(p.shape, self.seed, i, step)).sin().sum() for i, p in enumerate(params)
        ]
        (self.gradient_size * torch.stack(terms).sum()).backward()

    @reference
    def reference(self) -> list[list[torch.Tensor]]:
        """The weights at the start and after each step."""
        params = self.build()
        adam = self.optimizer(torch.optim.Adam, params)
        history = [[p.detach().clone() for p in params]]
        for step in range(self.steps):
            self.backward(params, step)
            adam.step()
            adam.zero_grad()
            history.append([p.detach().clone() for p in params])
        return history


def check_adam_values(sharded_adam: Callable[..., Any], cases: Cases[Weights]) -> None:
    def check(case: Weights) -> None:
        params = case.build()
        with by_hand(NAME):
            optimizer = case.optimizer(sharded_adam, params)
            optimizer.zero_grad()  # as most loops begin, before there is any gradient
        for step, expected in enumerate(case.reference()[1:]):
            case.backward(params, step)
            with watched(NAME):
                optimizer.step()
            for i, (param, weights) in enumerate(zip(params, expected, strict=True)):
                hint = (
                    "Is the update Adam's, and how does each rank get the weights that the other "
                    "ranks updated?"
                )
                if i in case.frozen:
                    hint = "This parameter is frozen. What should a step do to it?"
                elif step:
                    hint = "The first step was right. What state must be kept for the next step?"
                what = f"{where(NAME)} after step {step + 1}, parameter {i}"
                require_arrived(what, param, weights, hint)
            with by_hand(NAME):
                optimizer.zero_grad()
            require(
                not any(p.grad is not None and p.grad.any() for p in params),
                f"{where(NAME)} a parameter still has its gradient after zero_grad().\n"
                "Which tensors' gradients will the next backward pass add to?",
            )

    run_cases(NAME, sharded_adam, check, reseeded(cases))


def check_adam_memory(
    sharded_adam: Callable[..., Any], cases: Cases[Weights], shares: int, slack: int
) -> None:
    """A rank may keep `shares` times its share of the elements, plus `slack` bytes per tensor."""

    def check(case: Weights) -> int:
        _require_downhill(sharded_adam, case)
        gradients = [
            random(shape, case.seed) for i, shape in enumerate(case.shapes) if i not in case.frozen
        ]
        with memory_use() as memory:
            params = case.build()  # in the block, so that moving them to a flat tensor is free
            optimizer = case.optimizer(sharded_adam, params)
            for _ in range(case.steps):
                torch.autograd.backward([p for p in params if p.requires_grad], gradients)
                optimizer.step()
                optimizer.zero_grad()
        model = sum(t.nbytes for p in params for t in (p, p.grad) if t is not None)
        kept, count = memory.held_bytes - model, sum(p.numel() for p in params)
        share = math.ceil(count / dist.get_world_size())
        allowed = shares * share * params[0].element_size() + slack * len(params)
        what = f"{where(NAME, f'shapes {list(case.shapes)}')} the memory kept between steps"
        hint = (
            "Does every rank have an equal share? Is a gradient, a buffer or a view of a larger "
            f"tensor still alive after the step? {HINT}"
        )
        require_at_most(what, kept, allowed, hint)
        return memory.meter.held_bytes - model

    for case, kept in run_cases(NAME, sharded_adam, check, reseeded(cases)):
        moments = 2 * sum(p.nbytes for p in case.build() if p.requires_grad)
        require(
            sum(kept) >= moments,
            f"{NAME}: all the ranks together keep {sum(kept):,} bytes of tensors, but Adam's two "
            f"moments alone take {moments:,} bytes.\nWhere are the moments kept between steps?",
        )


def _require_downhill(sharded_adam: Callable[..., Any], case: Weights) -> None:
    """A mistake in Adam's formula keeps the marks for memory, but doing nothing loses them."""
    params, start = case.build(), case.build()
    case.backward(start, 0)
    with by_hand(NAME):
        optimizer = case.optimizer(sharded_adam, params)
    case.backward(params, 0)
    with watched(NAME):
        optimizer.step()
    for i, (param, before) in enumerate(zip(params, start, strict=True)):
        downhill = torch.zeros_like(before) if before.grad is None else -before.grad.sign()
        require(
            param.shape == before.shape and (param - before).sign().equal(downhill),
            f"{where(NAME)} the first step did not move every element of parameter {i} in the "
            "same direction as Adam.\nMemory is only marked once every weight is updated on "
            "every rank.",
        )
