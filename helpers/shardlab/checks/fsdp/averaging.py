"""Checks of `train_averaged`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.fsdp import FSDPModule
from torch.distributed.tensor import DTensor

from shardlab.checks.assertions import require_at_most, require_traffic
from shardlab.checks.cases import run_cases, where
from shardlab.checks.core import require, show
from shardlab.checks.fsdp import common
from shardlab.checks.outside_torch import HINT
from shardlab.checks.own_work import fresh_seed, reference
from shardlab.checks.references import mesh_of_all_ranks, seeded

NAME = "train_averaged"
ROWS = 2  # in one rank's batch. There are few, so that activations take little memory
Tensors = dict[str, torch.Tensor]


@dataclass(frozen=True)
class AveragingCase:
    width: int
    layers: int
    steps: int
    lr: float = 0.5
    decay: float = 0.75

    def __str__(self) -> str:
        return f"width={self.width}, layers={self.layers} and steps={self.steps}"

    def draw(self, ranks: int, seed: int) -> tuple[nn.Sequential, torch.Tensor]:
        """The model, and the data as (steps, inputs and targets, ranks, rows, width)."""
        with seeded(seed):
            linears = [nn.Linear(self.width, self.width, False) for _ in range(self.layers)]
            model = nn.Sequential(*(nn.Sequential(linear, nn.Tanh()) for linear in linears))
            data = torch.randn(self.steps, 2, ranks, ROWS, self.width, dtype=torch.float64)
        return model.double(), data


def check_averaging(
    train_averaged: Callable[..., Any],
    cases: Sequence[AveragingCase],
    ranks: int,
    room: float | None = None,
    rounds: float | None = None,
) -> None:
    """Check the values, and each limit that is given.

    The peak may be three times a rank's shards plus `room` layers. Use a width of 300 or more for
    that. A step may send `rounds` times what an all-gather of the whole model sends.
    """
    seeds = {case: fresh_seed() for case in cases}

    def check(case: AveragingCase) -> None:
        start, (model, data) = where(NAME, case), case.draw(ranks, seeds[case])
        batches = [tuple(pair[:, dist.get_rank()].clone()) for pair in data]
        shards, layer = common.shard_bytes(model.parameters(), ranks), 8 * case.width**2
        mesh = mesh_of_all_ranks()
        with common.watched(room is not None, model) as (calls, memory):
            average = train_averaged(model, mesh, batches, case.lr, case.decay)
        _require_values(start, model, average, *_one_process(case, *case.draw(ranks, seeds[case])))
        if memory and room is not None:
            budget = 3 * shards + int(room * layer)
            hint = f"Plot memory over time. What is as large on four ranks as on two? {HINT}"
            require_at_most(f"{start} the peak memory", memory.peak_bytes, budget, hint)
        if rounds is not None:
            allowed = int(rounds * case.steps * (ranks - 1) * shards)
            hint = (
                "Which of these calls does FSDP make for forward and backward? Which of your "
                "lines make the rest?"
            )
            require_traffic(start, calls, allowed, hint)

    run_cases(NAME, train_averaged, check, {ranks: cases})


@reference
def _one_process(
    case: AveragingCase, model: nn.Module, data: torch.Tensor
) -> tuple[Tensors, Tensors]:
    """The final weights, and their moving average, computed as a weighted sum over the steps."""
    weights = dict(model.named_parameters())
    sums = {name: case.decay**case.steps * weight.detach() for name, weight in weights.items()}
    for age, (inputs, targets) in zip(reversed(range(case.steps)), data, strict=True):
        gradients = torch.autograd.grad(F.mse_loss(model(inputs), targets), [*weights.values()])
        for (name, weight), gradient in zip(weights.items(), gradients, strict=True):
            moved = weight.detach().sub_(gradient, alpha=case.lr)
            sums[name].add_(moved, alpha=(1 - case.decay) * case.decay**age)
    return dict(weights), sums


def _require_values(
    start: str, model: nn.Module, average: Any, weights: Tensors, expected: Tensors
) -> None:
    require(
        isinstance(model, FSDPModule) and all(isinstance(p, DTensor) for p in model.parameters()),
        f"{start} the model should be left sharded by FSDP, but some or all of it is not.\n"
        "Did you call `fully_shard` on the model itself? Was its last forward pass followed by a "
        "backward pass?",
    )
    hint = (
        "Measure how far a step moves the weights. Are the tensors that get gradients the ones "
        "that the optimizer updates?"
    )
    common.require_same(start, "trained value", dict(model.named_parameters()), weights, hint)
    require(
        isinstance(average, Mapping) and average.keys() == expected.keys(),
        f"{start} the result should be a dict with the keys {show(list(expected))}, "
        f"but is {show(average)}.",
    )
    hint = (
        "The weights are right. Does the average start as a copy of the initial weights, and is "
        "it updated after each step? Each entry must be a whole tensor or a DTensor."
    )
    common.require_same(start, "average", average, expected, hint)
