"""Checks of `take_shard` and of its inverse, `gather_full`."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

from shardlab.checks.assertions import require_traffic
from shardlab.checks.call_log import logged_calls
from shardlab.checks.cases import Cases, require_carried, run_cases, second_call, where
from shardlab.checks.core import require, require_close, show
from shardlab.checks.outside_torch import HINT, SLACK_BYTES, outside_torch
from shardlab.checks.own_work import fresh_seed
from shardlab.meters.meter import measure_bytes
from shardlab.meters.storages import storage_bytes

Shape = tuple[int, ...]
Shapes = Cases[Shape]
LONG_PIECE = SLACK_BYTES // 2  # elements: in float32, twice what `outside_torch` overlooks
LIBRARY_SHARDING = ("torch.distributed.fsdp", "torch.distributed.tensor")


@dataclass(frozen=True)
class Full:
    """A shape with its own dtype and layout, so that one launch can try several dtypes."""

    shape: Shape
    dtype: torch.dtype
    transposed: bool = False


def _described(shape: Shape | Full, dtype: torch.dtype, transposed: bool = False) -> Full:
    return shape if isinstance(shape, Full) else Full(shape, dtype, transposed)


def _draw(shape: Shape, dtype: torch.dtype, seed: int) -> tuple[torch.Tensor, torch.Tensor]:
    """A tensor, the same on every rank, and this rank's piece of it.

    Its values are distinct and shuffled. If it needs padding, its first or last element is 0.
    """
    count, size = math.prod(shape), dist.get_world_size()
    values = torch.randperm(count, generator=torch.Generator().manual_seed(seed + count))
    values = 2 * (values - count // 3) + 1
    if count % size and count > 2:
        values[0 if count % 2 else -1] = 0
    values = (values.double() / 7 if dtype.is_floating_point else values).to(dtype)
    rows = torch.zeros(size, -(-count // size), dtype=dtype)
    rows.view(-1)[:count] = values
    return values.reshape(shape), rows[dist.get_rank()].clone()


def check_shard_values(
    take_shard: Callable[..., Any],
    shapes: Cases[Shape | Full],
    dtype: torch.dtype = torch.float64,
    transposed: bool = False,
) -> None:
    seed = fresh_seed()

    def check(shape: Shape | Full) -> None:
        check_call(_described(shape, dtype, transposed), seed)
        with second_call():
            check_call(_described(shape, dtype, transposed), seed + 1)

    def check_call(kind: Full, seed: int) -> None:
        full, expected = _draw(kind.shape, kind.dtype, seed)
        if kind.transposed:
            backwards = tuple(reversed(range(full.ndim)))
            full = full.permute(backwards).contiguous().permute(backwards)
        case = where("take_shard", show(full))
        hint = "Which elements of the flattened tensor belong to this rank, and in what dtype?"
        if full.numel() % dist.get_world_size():
            hint = (
                "How long must a piece be for all the elements to fit, and where do the zeros go?"
            )
        require_close(f"{case} the piece", take_shard(full), expected, hint, tolerance=0)

    run_cases("take_shard", take_shard, check, shapes, LIBRARY_SHARDING)


def check_shard_memory(take_shard: Callable[..., Any], shapes: Shapes) -> None:
    """Check the memory kept. One long tensor is added, so that a copy in NumPy is noticed."""
    seed = fresh_seed()

    def check(sized: tuple[Shape, bool]) -> None:
        shape, is_long = sized
        full, expected = _draw(shape, torch.float32, seed)
        case = where("take_shard", show(full))
        with (
            measure_bytes() as meter,
            outside_torch() if is_long else contextlib.nullcontext() as outside,
        ):
            piece = take_shard(full.clone())
        # Padding is marked in another test, but an answer that returns nothing must not pass here.
        if full.numel() % dist.get_world_size() == 0 or not isinstance(piece, torch.Tensor):
            hint = "Memory is only marked for a piece with the right values."
            require_close(f"{case} the piece", piece, expected, hint)
        outside_bytes = outside.held_bytes if outside else 0
        held = max(meter.held_bytes, storage_bytes(piece)) + outside_bytes
        hint = (
            HINT
            if outside_bytes
            else "What does a slice of a tensor share with the tensor it came from?"
        )
        require(
            held <= max(expected.nbytes, piece.nbytes),
            f"{case} {held:,} bytes stay alive for a piece of {expected.nbytes:,} bytes.\n{hint}",
        )

    cases = {size: [(shape, False) for shape in some] for size, some in shapes.items() if some}
    for size, some in cases.items():
        remainder = math.prod(shapes[size][-1]) % size  # padded only if the last shape is
        some.append(((size * LONG_PIECE + remainder,), True))
    run_cases("take_shard", take_shard, check, cases, LIBRARY_SHARDING)


def check_gather_values(
    gather_full: Callable[..., Any], shapes: Cases[Shape | Full], dtype: torch.dtype = torch.float64
) -> None:
    seed = fresh_seed()

    def check(shape: Shape | Full) -> None:
        check_call(_described(shape, dtype), seed)
        with second_call():
            check_call(_described(shape, dtype), seed + 1)

    def check_call(kind: Full, seed: int) -> None:
        full, piece = _draw(kind.shape, kind.dtype, seed)
        hint = "Every rank needs all the pieces, in rank order. What happens to the padding?"
        result = gather_full(piece, full.shape)
        require_close(
            f"{where('gather_full', show(full))} the result", result, full, hint, tolerance=0
        )

    run_cases("gather_full", gather_full, check, shapes, LIBRARY_SHARDING)


def check_gather_traffic(gather_full: Callable[..., Any], shapes: Shapes) -> None:
    seed = fresh_seed()

    def check(shape: Shape) -> None:
        full, piece = _draw(shape, torch.float32, seed)
        case, others = where("gather_full", show(full)), full.nbytes - piece.nbytes
        allowed = (dist.get_world_size() - 1) * piece.nbytes
        with logged_calls() as calls:
            result = gather_full(piece, full.shape)
        hint = "Traffic is only marked for a result with the right values."
        require_close(f"{case} the result", result, full, hint)
        require_carried(case, calls, others)
        hint = "What does this rank send that the other ranks do not need?"
        require_traffic(case, calls, allowed, hint)

    run_cases("gather_full", gather_full, check, shapes, LIBRARY_SHARDING)
