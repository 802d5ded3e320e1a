"""Checks of the exercises that pass messages around a ring.

Every check tests the values, so that doing nothing earns no marks for traffic or memory. The checks
of traffic and memory accept mistakes that lose marks elsewhere, such as pieces in the wrong order.
"""

import gc
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist

from shardlab.calls.call import Call
from shardlab.calls.tap import Listener
from shardlab.checks.assertions import require_traffic, require_tuple, stated
from shardlab.checks.call_log import listening
from shardlab.checks.cases import Cases, require_carried, run_cases, second_call, where
from shardlab.checks.core import require, require_close, show
from shardlab.checks.in_flight import Flights, require_arrived, worst_timing
from shardlab.checks.memory_use import memory_use
from shardlab.checks.outside_torch import HINT, SLACK_BYTES
from shardlab.checks.own_work import fresh_seed
from shardlab.meters.storages import storage_bytes

Shape = tuple[int, ...]
Shapes = Cases[Shape]  # of the argument
Dtypes = Sequence[torch.dtype]
Check = Callable[[str, torch.Tensor, torch.Tensor], None]

FLOAT64 = (torch.float64,)
SMOOTH_SPIKE = 100  # far above any value that is drawn


def _all_inputs(shape: Shape, dtype: torch.dtype, seed: int) -> torch.Tensor:
    """Every rank's argument, stacked. The integers are too large for float64 to hold exactly."""
    size = (dist.get_world_size(), *shape)
    generator = torch.Generator().manual_seed(seed + math.prod(size))
    if dtype.is_floating_point:
        return torch.randn(size, generator=generator, dtype=dtype)
    signs = torch.randint(2, size, generator=generator, dtype=dtype) * 2 - 1
    exact = signs * torch.randint(2**52, 2**53, size, generator=generator, dtype=dtype)
    return exact * 32 + 1  # at this size, float64s are 32 apart


def _each_case(
    name: str, answer: Any, check: Check, shapes: Shapes, dtypes: Dtypes, twice: bool
) -> None:
    """Call `check(case, mine, all_inputs)` on the ranks, for each shape and dtype."""
    seed = fresh_seed()

    def check_call(shape: Shape, dtype: torch.dtype, seed: int) -> None:
        all_inputs = _all_inputs(shape, dtype, seed)
        mine = all_inputs[dist.get_rank()].clone()
        check(where(name, show(mine)), mine, all_inputs)

    def check_shape(shape: Shape) -> None:
        for dtype in dtypes:
            check_call(shape, dtype, seed)
        if twice:
            with second_call():
                check_call(shape, dtypes[-1], seed + 1)

    run_cases(name, answer, check_shape, shapes)


def _run_without_collectives(
    case: str, fn: Callable[..., Any], mine: torch.Tensor
) -> tuple[Any, Flights]:
    """Run the answer, and fail if any collective reaches gloo, however it was called."""
    with worst_timing(case) as flights:
        result = fn(mine)
    for call in flights.calls:
        require(
            call.is_message or "barrier" in call.op,
            f"{case} your answer called the collective `{call.op}`.\nIn this exercise, use only "
            "point-to-point messages, such as `isend` and `recv`.",
        )
    return result, flights


def _receives(flights: Flights) -> list[Call]:
    return [call for call in flights.calls if call.op == "recv"]


def _require_same(what: str, actual: Any, expected: torch.Tensor, hint: str) -> None:
    require_arrived(what, actual, expected, hint, 1e-12 if expected.is_floating_point() else 0)


def _require_untouched(case: str, mine: torch.Tensor, all_inputs: torch.Tensor) -> None:
    hint = "Your function must not change its argument. Which of your tensors are views of it?"
    require_close(
        f"{case} after the call, the argument", mine, all_inputs[dist.get_rank()], hint, 0
    )


def _require_ring(case: str, flights: Flights, allowed: int) -> None:
    rank, size = dist.get_rank(), dist.get_world_size()
    for call in flights.calls:
        require(
            call.op != "send" or call.peer in ((rank - 1) % size, (rank + 1) % size),
            f"{case} the values are right, but a message went to rank {call.peer}, which is not "
            "a neighbour.\nHow can the ranks in between pass a piece on to a distant rank?",
        )
    hint = "How many messages does a rank need to send, and how big does each need to be?"
    require_traffic(case, flights.calls, allowed, hint)


class _ZeroMessages(Listener):
    """Sends zeros in place of each message."""

    def issuing(self, call: Call, tensors: list[torch.Tensor], arguments: dict[str, Any]) -> None:
        if call.op == "send":
            arguments["tensors"] = [torch.zeros_like(tensor) for tensor in tensors]


def _require_messages_matter(case: str, run: Callable[[], Any], result: torch.Tensor) -> None:
    """Fail if `run` gives the same `result` when its messages are replaced by zeros.

    Use it only where the traffic limit leaves no room to send anything but values, such as sizes.
    """
    if dist.get_world_size() == 1 or not result.numel():
        return
    with listening(_ZeroMessages()):
        again = run()
    require(
        not (isinstance(again, torch.Tensor) and torch.equal(again, result)),
        f"{case} the result is the same when every message is replaced by zeros.\n"
        "The values must be sent in the messages, from neighbour to neighbour.",
    )


def _require_only_its_own_bytes(case: str, result: torch.Tensor, nbytes: int) -> None:
    require(
        storage_bytes(result) <= nbytes,
        f"{case} the values are right, but the result keeps {storage_bytes(result):,} "
        f"bytes alive for a piece of {nbytes:,} bytes.\nIs the result a view of a larger tensor?",
    )


def _require_nothing_attached(fn: Callable[..., Any], dtype: torch.dtype) -> None:
    """Measure what deleting the result frees. The tensor is long, so a NumPy copy is noticed."""
    piece_bytes = 2 * SLACK_BYTES
    flat = torch.ones(dist.get_world_size() * piece_bytes // dtype.itemsize, dtype=dtype)
    with memory_use() as memory:

        def held() -> int:
            gc.collect()
            return memory.held_bytes

        result = fn(flat.clone())
        before = held()
        del result
        kept = before - held()
    require(
        kept <= piece_bytes,
        f"{where('ring_reduce_scatter', show(flat))} the result keeps {kept:,} bytes alive for a "
        f"piece of {piece_bytes:,} bytes.\nWhat else does the result refer to? {HINT}",
    )


def _nearest(rows: torch.Tensor, seen: Any, otherwise: int) -> torch.Tensor:
    """The row that is closest to `seen`."""
    if not isinstance(seen, torch.Tensor) or seen.shape != rows.shape[1:]:
        return rows[otherwise]
    return rows[(rows.double() - seen).abs().sum(1).argmin()]


def check_smooth(
    smooth: Callable[..., Any],
    shapes: Shapes,
    traffic: bool = False,
    spare_bytes: int | None = None,
) -> None:
    def check(case: str, mine: torch.Tensor, all_inputs: torch.Tensor) -> None:
        with worst_timing(case) as flights:
            result = smooth(mine)
        require_tuple(case, result, "smoothed", "change")
        smoothed = (all_inputs.roll(1, 0) + all_inputs + all_inputs.roll(-1, 0)) / 3
        hint = "Which ranks' tensors belong in this mean? Was one changed before it was sent?"
        _require_same(f"{case} `smoothed`", result[0], smoothed[dist.get_rank()], hint)
        if traffic:
            require_carried(case, flights.calls, mine.nbytes)
            allowed = 2 * mine.nbytes + stated(spare_bytes, "spare_bytes")
            require_traffic(case, flights.calls, allowed, "Which ranks need this rank's tensor?")
            return
        hint = (
            "`change` is the largest change on any rank. Which ranks must take part in finding it?"
        )
        _require_same(f"{case} `change`", result[1], (smoothed - all_inputs).abs().max(), hint)
        _require_untouched(case, mine, all_inputs)

    def check_each_spike(case: str, _: torch.Tensor, all_inputs: torch.Tensor) -> None:
        """Put the largest change on each rank in turn, so that no answer finds it by luck."""
        for rank in range(len(all_inputs)):
            spiked = all_inputs.clone()
            spiked[rank].view(-1)[-1] += (-1) ** rank * SMOOTH_SPIKE
            check(case, spiked[dist.get_rank()].clone(), spiked)

    chosen = check if traffic else check_each_spike
    _each_case("smooth", smooth, chosen, shapes, FLOAT64, twice=False)


def check_all_gather(
    ring_all_gather: Callable[..., Any],
    shapes: Shapes,
    dtypes: Dtypes = FLOAT64,
    traffic: bool = False,
) -> None:
    def check(case: str, piece: torch.Tensor, all_inputs: torch.Tensor) -> None:
        original, others = piece.clone(), (len(all_inputs) - 1) * piece.nbytes
        result, flights = _run_without_collectives(case, ring_all_gather, piece)
        what, seen, expected = f"{case} the result", result, all_inputs.flatten()
        if traffic and isinstance(result, torch.Tensor):
            what, seen, expected = f"{what}, sorted,", result.flatten().msort(), expected.msort()
        hint = (
            "Which rank's piece arrives in the first step, and which in the next? Where does each "
            "go in the result?"
        )
        _require_same(what, seen, expected, hint)
        require_carried(case, _receives(flights), others)
        if traffic:
            _require_ring(case, flights, others)
            _require_messages_matter(case, lambda: ring_all_gather(original), result.clone())
        else:
            _require_untouched(case, piece, all_inputs)

    _each_case("ring_all_gather", ring_all_gather, check, shapes, dtypes, twice=not traffic)


def check_reduce_scatter(
    ring_reduce_scatter: Callable[..., Any],
    shapes: Shapes,
    dtypes: Dtypes = FLOAT64,
    traffic: bool = False,
    memory: bool = False,
) -> None:
    def check(case: str, flat: torch.Tensor, all_inputs: torch.Tensor) -> None:
        rank, original = dist.get_rank(), flat.clone()
        result, flights = _run_without_collectives(case, ring_reduce_scatter, flat)
        sums = all_inputs.sum(0).view(len(all_inputs), -1)
        expected = _nearest(sums, result, rank) if traffic or memory else sums[rank]
        hint = (
            "Follow one piece around the ring. On which rank must it start, so that its sum ends "
            "on the rank that returns it?"
        )
        _require_same(f"{case} the result", result, expected, hint)
        require_carried(case, _receives(flights), expected.nbytes)
        if traffic:
            _require_ring(case, flights, (len(all_inputs) - 1) * expected.nbytes)
            _require_messages_matter(case, lambda: ring_reduce_scatter(original), result.clone())
        if memory:
            _require_only_its_own_bytes(case, result, expected.nbytes)
            _require_nothing_attached(ring_reduce_scatter, flat.dtype)
        if not (traffic or memory):
            _require_untouched(case, flat, all_inputs)

    _each_case(
        "ring_reduce_scatter",
        ring_reduce_scatter,
        check,
        shapes,
        dtypes,
        twice=not (traffic or memory),
    )


def check_all_reduce(
    ring_all_reduce: Callable[..., Any],
    shapes: Shapes,
    dtypes: Dtypes = FLOAT64,
    traffic: bool = False,
) -> None:
    def check(case: str, tensor: torch.Tensor, all_inputs: torch.Tensor) -> None:
        size, alias, original = len(all_inputs), tensor.view_as(tensor), tensor.clone()

        def outcome(given: torch.Tensor, returned: Any) -> torch.Tensor:
            """For the traffic marks, accept a sum that is returned and not written in place."""
            is_like = isinstance(returned, torch.Tensor) and returned.shape == given.shape
            return returned if is_like and torch.equal(given, original) else given

        def run_again() -> torch.Tensor:
            given = original.clone()
            return outcome(given, ring_all_reduce(given))

        returned, flights = _run_without_collectives(case, ring_all_reduce, tensor)
        hint = (
            "After the first N − 1 steps, which piece holds a complete sum on this rank? What "
            "must the remaining steps do?"
        )
        if torch.equal(alias, original):
            hint = "The tensor's own memory has not changed. Did the sum go into a copy?"
        elif alias.numel() % size:
            hint = "The elements do not divide evenly among the ranks. Where do the last ones go?"
        for seen in [outcome(tensor, returned)] if traffic else [alias, tensor]:
            _require_same(f"{case} after the call, the tensor", seen, all_inputs.sum(0), hint)
        require_carried(case, _receives(flights), original.nbytes)
        if traffic:
            piece_bytes = math.ceil(alias.numel() / size) * alias.element_size()
            _require_ring(case, flights, 2 * (size - 1) * piece_bytes)
            if alias.numel() % size == 0:
                _require_messages_matter(case, run_again, seen.clone())

    _each_case("ring_all_reduce", ring_all_reduce, check, shapes, dtypes, twice=not traffic)
