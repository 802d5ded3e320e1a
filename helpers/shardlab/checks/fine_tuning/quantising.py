"""Checks `gather_quantised`: its error, that the ranks agree, and its traffic."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

from shardlab.checks.assertions import (
    require_calls,
    require_like,
    require_traffic,
    require_unchanged,
)
from shardlab.checks.cases import Cases, require_carried, run_cases, second_call, where
from shardlab.checks.core import CheckFailed, require
from shardlab.checks.in_flight import worst_timing
from shardlab.checks.own_work import fresh_seed, reference

NAME = "gather_quantised"


@dataclass(frozen=True)
class ShardCase:
    length: int
    block: int
    zeros: bool = False  # whether each rank has a block of nothing but zeros

    def __str__(self) -> str:
        about = f"shards of {self.length:,} values in blocks of {self.block}"
        return about + ", one of them all zeros" * self.zeros


@reference
def _draw(case: ShardCase, seed: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Every rank's shard, and beside each value the largest magnitude in its block."""
    generator, ranks = torch.Generator().manual_seed(seed), dist.get_world_size()
    shards = torch.rand(ranks, case.length, generator=generator) * 2 - 1
    sizes = torch.empty_like(shards)
    for rank in range(ranks):
        for number, start in enumerate(range(0, case.length, case.block)):
            # Neighbours differ a hundredfold or more, and the largest value is of either sign.
            size = 100.0 ** ((number + rank) % 3 - 2) * (1 + rank)
            size *= 1 + torch.rand((), generator=generator).item()
            size *= not (case.zeros and number == rank)
            values = shards[rank, start : start + case.block]
            values *= size / 2.5
            values[torch.randint(len(values), (), generator=generator)] = (-1) ** number * size
            sizes[rank, start : start + case.block] = size
    return shards, sizes


def _require_near(
    start: str, result: Any, shards: torch.Tensor, sizes: torch.Tensor, error: float, block: int
) -> None:
    wanted = shards.flatten()
    require_like(f"{start} the result", result, wanted)
    off, largest = (result - wanted).abs(), sizes.flatten()
    allowed = error * largest
    wrong = ~(off <= allowed)
    if wrong.any():
        place = int(wrong.nonzero()[0])
        rank, index = divmod(place, shards.shape[1])
        hint = (
            "Which block's scale is used for this value? Which values set that scale, and how is "
            "a value rounded?"
        )
        if result[place].isnan():
            hint = "What is the scale of that block? Was each call waited for?"
        elif (off <= largest / 16).all() and (off > largest / 100).any():  # as FP8's errors are
            hint = (
                "All the values are roughly right. How far apart are your format's values near a "
                "block's largest magnitude? How precisely is the scale sent?"
            )
        elif rank and shards.shape[1] % block:
            hint += " And after a short block, where does the next rank's shard begin?"
        raise CheckFailed(
            f"{start} {int(wrong.sum()):,} values are too far off. Value {index} of rank {rank} is "
            f"{wanted[place]:.6g} and arrived as {result[place]:.6g}, but it may be off by at most "
            f"{allowed[place]:.3g}.\n{hint}"
        )


def check_quantised(
    gather_quantised: Callable[..., Any],
    cases: Cases[ShardCase],
    error: float,
    alike: bool = False,
    block_bytes: int | None = None,
    calls: int | None = None,
) -> None:
    """Check the values, and that less is sent than in bf16. The options add requirements.

    `error` is a fraction of a block's largest magnitude. `alike` requires the same result on all
    ranks. With `block_bytes`, a shard may take one byte for each value plus that many for each
    block, and a short block counts as a full one. `calls` is the most calls that a rank may make.
    """
    seed = fresh_seed()

    def check(case: ShardCase) -> torch.Tensor:
        result = check_call(case, seed).clone()
        if not alike and block_bytes is None:
            with second_call():
                check_call(case, seed + 1)
        return result

    def check_call(case: ShardCase, seed: int) -> torch.Tensor:
        start, others = where(NAME, case), dist.get_world_size() - 1
        shards, sizes = _draw(case, seed)
        shard = shards[dist.get_rank()].clone()
        with worst_timing(start) as flights:
            result = gather_quantised(shard, case.block)
        _require_near(start, result, shards, sizes, error, case.block)
        require_unchanged(start, [shard], [shards[dist.get_rank()]])
        require_carried(start, flights.calls, others * case.length // 2)
        allowed, hint = others * 2 * case.length - 1, "A rank must send less than it would in bf16."
        require_traffic(start, flights.calls, allowed, hint)
        if block_bytes is not None:
            allowed = others * math.ceil(case.length / case.block) * (case.block + block_bytes)
            hint = "What are the dtype and the length of each tensor that you send?"
            require_traffic(start, flights.calls, allowed, hint)
        if calls is not None:
            hint = "Every call pays the latency. Which values could be sent in one call?"
            require_calls(start, flights.calls, calls, hint)
        return result

    for case, results in run_cases(NAME, gather_quantised, check, cases):
        for rank, result in enumerate(results):
            require(
                not alike or torch.equal(result, results[0]),
                f"{NAME}: for {case}, every value is within the allowed error, but ranks 0 and "
                f"{rank} differ in {int((result != results[0]).sum()):,} of them.\n"
                "Which values does a rank use for its own shard, and which values do the other "
                "ranks get?",
            )
