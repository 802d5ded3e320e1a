"""Checks `dispatch` and `combine` on random rows that an answer cannot predict."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from shardlab.checks.assertions import require_traffic, require_tuple, require_unchanged, stated
from shardlab.checks.call_log import logged_calls
from shardlab.checks.cases import by_size, run_cases
from shardlab.checks.core import require, require_close, show
from shardlab.checks.experts.moe import random_rows
from shardlab.checks.own_work import fresh_seed, reference

Splits = Sequence[Sequence[int]]  # [sender][receiver]: how many rows


class DispatchLimits(NamedTuple):
    count_bytes: int  # a rank may send N² times this, in addition to its rows


@reference
def _draw_rows(
    splits: Splits, width: int, dtype: torch.dtype, seed: int
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """This rank's rows, their destinations, and the rows that are addressed to it."""
    rank, generator = dist.get_rank(), torch.Generator().manual_seed(width)
    rows = [(1000 * r).to(dtype) for r in random_rows([sum(s) for s in splits], width, seed)]
    ordered = [torch.arange(len(s)).repeat_interleave(torch.tensor(s)) for s in splits]
    destinations = [to[torch.randperm(len(to), generator=generator)] for to in ordered]
    arriving = torch.cat([sent[to == rank] for sent, to in zip(rows, destinations, strict=True)])
    return rows[rank], destinations[rank], arriving


def _case(name: str, splits: Splits) -> str:
    rank = dist.get_rank()
    return (
        f"{name}: on rank {rank} of {len(splits)}, which dispatches {list(splits[rank])} rows to "
        f"the ranks and receives {[sent[rank] for sent in splits]},"
    )


def check_dispatch(
    dispatch: Callable[..., Any],
    cases: Sequence[Splits],
    width: int = 32,
    dtype: torch.dtype = torch.float64,
    traffic: bool = False,
    limits: DispatchLimits | None = None,
) -> None:
    seed = fresh_seed()

    def check(splits: Splits) -> None:
        rank, case = dist.get_rank(), _case("dispatch", splits)
        rows, destinations, arriving = _draw_rows(splits, width, dtype, seed)
        given = rows.clone(), destinations.clone()
        with logged_calls() as calls:
            result = dispatch(*given)
        require_tuple("dispatch:", result, "received", "counts")
        counts = result[1].tolist() if isinstance(result[1], torch.Tensor) else result[1]
        expected = [sent[rank] for sent in splits]
        require(
            isinstance(counts, tuple | list) and list(counts) == expected,
            f"{case} `counts` should be {expected}, but is {show(counts)}.\n"
            "Only the sender knows how many rows it has for this rank. How does this rank find "
            "out?",
        )
        hint = "Which rows are addressed to this rank, and in what order should they be returned?"
        require_close(f"{case} `received`", result[0], arriving, hint, tolerance=0)
        require_unchanged(case, given, (rows, destinations))
        if traffic:
            for_counts = stated(limits, "limits").count_bytes * len(splits) ** 2
            allowed = rows[destinations != rank].nbytes + for_counts
            hint = "What does this rank send apart from the rows for other ranks?"
            require_traffic(case, calls, allowed, hint)

    run_cases("dispatch", dispatch, check, by_size(cases, len))


def check_combine(
    combine: Callable[..., Any],
    cases: Sequence[Splits],
    width: int = 32,
    dtype: torch.dtype = torch.float64,
    traffic: bool = False,
) -> None:
    """A rank's result for a row is the row plus the rank's number."""
    seed = fresh_seed()

    def check(splits: Splits) -> None:
        rank, case = dist.get_rank(), _case("combine", splits)
        rows, destinations, arriving = _draw_rows(splits, width, dtype, seed)
        results, counts = arriving + rank, [sent[rank] for sent in splits]
        given = results.clone(), destinations.clone()
        with logged_calls() as calls:
            result = combine(given[0], list(counts), given[1])
        hint = "In what order do the results come back, and how do you restore the original order?"
        require_close(f"{case} the result", result, rows + destinations[:, None], hint, tolerance=0)
        require_unchanged(case, given, (results, destinations))
        if traffic:
            allowed = (sum(counts) - counts[rank]) * width * dtype.itemsize
            require_traffic(
                case, calls, allowed, "What do you send that the receiver does not need?"
            )

    run_cases("combine", combine, check, by_size(cases, len))
