"""Checks `feature_stats` against one process that has every rank's rows."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist

from shardlab.calls.call import Call
from shardlab.checks.assertions import require_calls, require_traffic, require_tuple
from shardlab.checks.cases import Cases, require_carried, run_cases, where
from shardlab.checks.core import CheckFailed, require_close, show
from shardlab.checks.in_flight import require_arrived, worst_timing
from shardlab.checks.own_work import fresh_seed

NAME = "feature_stats"
Shapes = Cases[tuple[int, int]]  # one rank's rows and features
_HINTS = {
    "mean": "Does every row of every rank count once?",
    "variance": "Which mean do you subtract from each row?",
    "largest": "Which ranks could hold the largest value? Can that value be negative?",
}


def _all_inputs(shape: tuple[int, int], seed: int) -> torch.Tensor:
    """Every rank's rows, stacked. Each rank has the largest values of some feature."""
    size, features = dist.get_world_size(), torch.arange(shape[1])
    generator = torch.Generator().manual_seed(seed)
    noise = torch.rand(size, *shape, generator=generator, dtype=torch.float64)
    levels = (torch.arange(size).view(size, 1, 1) + features) % size
    return noise + levels - 2 * size * (features % 2)  # every other feature is below zero


def _run(
    feature_stats: Callable[..., Any], shape: tuple[int, int], seed: int, may_be_wrong: int
) -> tuple[str, Sequence[Call]]:
    """Fail if more than `may_be_wrong` of the three results are wrong."""
    all_inputs = _all_inputs(shape, seed)
    mine, pooled = all_inputs[dist.get_rank()].clone(), all_inputs.flatten(0, 1)
    case = where(NAME, show(mine))
    with worst_timing(case) as flights:
        results = feature_stats(mine)
    require_tuple(case, results, *_HINTS)
    expected = pooled.mean(0), pooled.var(0, correction=0), pooled.amax(0)
    failures = []
    for (name, hint), seen, right in zip(_HINTS.items(), results, expected, strict=True):
        try:
            require_arrived(f"{case} `{name}`", seen, right, hint)
        except CheckFailed as failure:
            failures.append(failure)
    if len(failures) > may_be_wrong:
        raise failures[0]
    if not may_be_wrong:
        hint = "Your function must not change `rows`. Which of your operations work in place?"
        require_close(f"{case} after the call, `rows`", mine, all_inputs[dist.get_rank()], hint, 0)
    require_carried(case, flights.calls, 1)
    return case, flights.calls


def check_stats_values(feature_stats: Callable[..., Any], shapes: Shapes) -> None:
    seed = fresh_seed()

    def check(shape: tuple[int, int]) -> None:
        _run(feature_stats, shape, seed, may_be_wrong=0)

    run_cases(NAME, feature_stats, check, shapes)


def check_stats_calls(feature_stats: Callable[..., Any], shapes: Shapes, most: int) -> None:
    """A rank may make `most` calls. Collectives and sends count, and receives do not."""
    seed = fresh_seed()

    def check(shape: tuple[int, int]) -> None:
        case, calls = _run(feature_stats, shape, seed, may_be_wrong=1)
        counted = [call for call in calls if call.op != "recv"]
        hint = "Every call pays the latency. Which values could be sent in one call?"
        require_calls(case, counted, most, hint)

    run_cases(NAME, feature_stats, check, shapes)


def check_stats_traffic(feature_stats: Callable[..., Any], shapes: Shapes, values: int) -> None:
    """A rank may send `values` × N values for each feature, on N ranks."""
    seed = fresh_seed()

    def check(shape: tuple[int, int]) -> None:
        case, calls = _run(feature_stats, shape, seed, may_be_wrong=1)
        allowed = values * shape[1] * dist.get_world_size() * torch.float64.itemsize
        hint = "How much can a rank compute from its own rows before it communicates?"
        require_traffic(case, calls, allowed, hint)

    run_cases(NAME, feature_stats, check, shapes)
