"""Checks `serve_experts`, in which every rank has all the tokens and some of the experts."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
import torch.distributed as dist

from shardlab.calls.call import Call
from shardlab.checks.assertions import (
    is_like,
    require_at_most,
    require_float32,
    require_traffic,
    require_unchanged,
)
from shardlab.checks.call_log import logged_calls
from shardlab.checks.cases import by_size, run_cases, where
from shardlab.checks.core import require_close
from shardlab.checks.experts.moe import random_rows, stretch
from shardlab.checks.memory_use import memory_use
from shardlab.checks.outside_torch import HINT
from shardlab.checks.own_work import fresh_seed, reference
from shardlab.checks.references import seeded
from shardlab.tables import Table
from shardlab.torch_private import flop_counter

NAME = "serve_experts"

Program = Callable[..., Any]
Mark = Literal["values", "memory", "traffic"]


class ServingLimits(NamedTuple):
    peak_factor: float  # times tokens × k × (width + hidden) values
    flop_factor: float  # times what all the ranks together need
    all_reduces: float  # of x


@dataclass(frozen=True)
class ServingCase:
    ranks: int
    experts: int
    k: int
    tokens: int
    width: int = 64
    hidden: int = 64

    def __str__(self) -> str:
        return f"{self.tokens} tokens that each use {self.k} of {self.experts} experts"


class _Layer(NamedTuple):
    case: ServingCase
    x: torch.Tensor
    router: torch.Tensor
    up: torch.Tensor
    down: torch.Tensor


class _Reading(NamedTuple):
    out: Any
    calls: list[Call]
    peak_bytes: int
    flops: int


def _draw(case: ServingCase) -> _Layer:
    """The values are new each time, and the routing is not, so no mark depends on the draw."""
    x, router = random_rows([case.tokens, case.experts], case.width, seed=case.tokens)
    with seeded(fresh_seed()):
        up = torch.randn(case.experts, case.width, case.hidden) / case.width**0.5
        down = torch.randn(case.experts, case.hidden, case.width) / case.hidden**0.5
    router = router.T.contiguous() / case.width**0.5
    return _Layer(case, stretch([x], fresh_seed())[0], router, up.double(), down.double())


@reference
def _one_process(layer: _Layer) -> torch.Tensor:
    probs = (layer.x @ layer.router).softmax(-1)
    gates = probs * (probs >= probs.topk(layer.case.k).values[:, -1:])
    every = torch.nn.functional.gelu(layer.x @ layer.up) @ layer.down  # (experts, tokens, width)
    return torch.einsum("te,etw->tw", gates, every)


def _readings(
    program: Program, layers: Sequence[_Layer], mark: Mark
) -> list[tuple[_Layer, tuple[_Reading, ...]]]:
    """Each layer with each rank's reading. The peak and the FLOPs are read only for "memory"."""

    def read(layer: _Layer) -> _Reading:
        case, rank = layer.case, dist.get_rank()
        own = [layer.x, layer.router, *(w.chunk(case.ranks)[rank] for w in (layer.up, layer.down))]
        given = [tensor.clone() for tensor in own]
        counter = flop_counter()
        with (
            logged_calls() as calls,
            counter if mark == "memory" else contextlib.nullcontext(),
            memory_use(when=mark == "memory", joint_peak=True) as memory,
        ):
            out = program(*given, case.k)
        if mark == "values":
            require_unchanged(where(NAME, case), given, own)
            require_float32(where(NAME, case), program(*(each.float() for each in own), case.k))
        return _Reading(out, calls, memory.peak_bytes, counter.get_total_flops())

    return run_cases(NAME, program, read, by_size(layers, lambda layer: layer.case.ranks))


def measure_serving(program: Program, case: ServingCase) -> Table:
    """Measure each rank, and count the rows of its output that differ from one process's."""
    [(layer, readings)] = _readings(program, [_draw(case)], "memory")
    expected, rows = _one_process(layer), []
    for rank, (out, calls, peak, flops) in enumerate(readings):
        wrong = int((~torch.isclose(out, expected)).any(1).sum())
        rows.append([rank, wrong, peak, flops, len(calls), sum(c.sent_bytes for c in calls)])
    return Table(["rank", "tokens wrong", "peak bytes", "FLOPs", "calls", "bytes sent"], rows)


def _is_close(out: Any, expected: torch.Tensor) -> bool:
    return is_like(out, expected) and torch.allclose(out, expected)


def check_serving(
    serve_experts: Program,
    cases: Sequence[ServingCase],
    limits: ServingLimits,
    mark: Mark = "values",
    overlook: Program | None = None,
) -> None:
    """The wrong output of `overlook` is accepted too, because it loses marks in another test."""
    for layer, readings in _readings(serve_experts, [_draw(case) for case in cases], mark):
        case, expected = layer.case, _one_process(layer)
        if overlook and not _is_close(readings[0].out, expected):
            [(_, faulty)] = _readings(overlook, [layer], "traffic")
            expected = faulty[0].out if _is_close(readings[0].out, faulty[0].out) else expected
        for rank, reading in enumerate(readings):
            here = f"{NAME}: for {case}, on rank {rank} of {case.ranks},"
            hint = "Which tokens are wrong, and what do their choices have in common?"
            require_close(f"{here} the output", reading.out, expected, hint)
            values = case.tokens * case.k * (case.width + case.hidden)
            allowed = int(limits.peak_factor * values * layer.x.element_size())
            hint = f"What is the shape of the largest tensor that the call creates? {HINT}"
            require_at_most(f"{here} the peak memory", reading.peak_bytes, allowed, hint)
            if mark == "traffic":
                ring_bytes = 2 * (case.ranks - 1) * layer.x.nbytes / case.ranks
                hint = "What can a rank add up before it sends anything?"
                require_traffic(here, reading.calls, int(limits.all_reduces * ring_bytes), hint)
        flops_per_token = 2 * case.width * (case.ranks * case.experts + case.k * 2 * case.hidden)
        done = sum(reading.flops for reading in readings)
        allowed = int(limits.flop_factor * case.tokens * flops_per_token)
        what = f"{NAME}: for {case}, the arithmetic of all {case.ranks} ranks"
        require_at_most(what, done, allowed, "How many rows does each expert process?", "FLOPs")
