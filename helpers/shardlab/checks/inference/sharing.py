"""Checks `SharedCache`, in which several ranks keep one copy of a key-value head between them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
import torch.distributed as dist
import torch.nn.functional as F

from shardlab.calls.call import Call
from shardlab.checks.assertions import require_at_most, require_like, require_traffic
from shardlab.checks.call_log import logged_calls
from shardlab.checks.cases import by_size, require_carried, run_cases, where
from shardlab.checks.core import require, require_close
from shardlab.checks.memory_use import memory_use
from shardlab.checks.outside_torch import HINT
from shardlab.checks.own_work import fresh_seed, reference
from shardlab.tables import Table

NAME = "SharedCache"
VALUE_BYTES = 8

Mark = Literal["values", "memory", "traffic"]


class CacheLimits(NamedTuple):
    memory: float  # times an even share of the head's keys and values, after the last step
    traffic: float  # in a step, times the queries of the whole group


@dataclass(frozen=True)
class CacheCase:
    ranks: int
    kv_heads: int
    prompt: int
    steps: int
    batch: int = 1
    heads: int = 2  # query heads on each rank
    head_width: int = 16
    offset: float = 0  # added to the scores of every second query head, and taken from the others'

    def __post_init__(self) -> None:
        if min(self.kv_heads, self.prompt, self.steps) < 1 or self.ranks % self.kv_heads:
            raise ValueError(
                f"kv_heads ({self.kv_heads}) must divide ranks ({self.ranks}), and prompt "
                f"({self.prompt}) and steps ({self.steps}) must each be at least 1."
            )

    @property
    def sharers(self) -> int:
        return self.ranks // self.kv_heads

    @property
    def row_bytes(self) -> int:
        """Of one query, key or value for each sequence."""
        return self.batch * self.head_width * VALUE_BYTES

    def __str__(self) -> str:
        scores = f", with scores near ±{self.offset:g}" if self.offset else ""
        return (
            f"a prompt of {self.prompt} tokens and {self.steps} steps, in groups of {self.sharers} "
            f"ranks{scores}"
        )


class _Reading(NamedTuple):
    """Of one rank. The tensors and `calls` have an entry for each step."""

    results: torch.Tensor
    expected: torch.Tensor
    lagging: torch.Tensor  # what attention gives without the step's own token
    held_bytes: int  # after the last step
    calls: list[list[Call]]


@reference
def _draw(case: CacheCase, seed: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """This rank's queries, as (batch, heads, steps, width), and its group's keys and values."""

    def normal(stream: int, *shape: int) -> torch.Tensor:
        generator = torch.Generator().manual_seed(seed + stream)
        return torch.randn(*shape, case.head_width, generator=generator, dtype=torch.float64)

    rank = dist.get_rank()
    queries = normal(case.kv_heads + rank, case.batch, case.heads, case.steps)
    keys, values = normal(rank // case.sharers, 2, case.batch, case.prompt + case.steps)
    if case.offset:
        keys[..., 0], queries[..., 0] = case.head_width**0.5, case.offset
        queries[:, 1::2, :, 0] *= -1
    return queries, keys, values


@reference
def _one_process(
    queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, lag: int
) -> torch.Tensor:
    steps, tokens = queries.shape[2], keys.shape[1]
    seen = torch.ones(steps, tokens, dtype=torch.bool).tril(tokens - steps - lag)
    mixed = F.scaled_dot_product_attention(queries, keys[:, None], values[:, None], seen)
    return mixed.movedim(2, 0)


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


@torch.no_grad()
def _read(cache_class: Callable[..., Any], case: CacheCase, seed: int, memory: bool) -> _Reading:
    group, _ = dist.new_subgroups(case.sharers)
    queries, keys, values = _draw(case, seed)
    expected, lagging = (_one_process(queries, keys, values, lag) for lag in (0, 1))
    results, calls = torch.empty_like(expected), []
    with memory_use(when=memory) as used:
        # The arguments are made in the block, so whatever the answer keeps of them is counted.
        prompt = (_copy(each[:, : case.prompt]) for each in (keys, values))
        cache = cache_class(group, *prompt, case.prompt + case.steps)
        for step, kept in enumerate(results):
            token = queries[:, :, step], keys[:, case.prompt + step], values[:, case.prompt + step]
            with logged_calls() as made:
                result = cache.attend(*map(_copy, token))
            require_like(f"{where(NAME, case)} a result", result, kept)
            kept.copy_(result)
            calls.append(made)
            del result
        held = used.held_bytes
    return _Reading(results, expected, lagging, held, calls)


def _readings(
    cache_class: Callable[..., Any], cases: Sequence[CacheCase], memory: bool
) -> list[tuple[CacheCase, tuple[_Reading, ...]]]:
    seed, grouped = fresh_seed(), by_size(cases, lambda case: case.ranks)
    return run_cases(
        NAME, cache_class, lambda case: _read(cache_class, case, seed, memory), grouped
    )


def measure_cache(cache_class: Callable[..., Any], case: CacheCase) -> Table:
    """Measure each rank. The error is the mean distance from one process's result."""
    [(_, readings)] = _readings(cache_class, [case], memory=True)
    rows = []
    for rank, each in enumerate(readings):
        error = round((each.results - each.expected).abs().mean().item(), 9)
        sent = [sum(call.sent_bytes for call in each.calls[step]) for step in (0, -1)]
        rows.append([rank, error, each.held_bytes, *sent])
    headings = ["rank", "error", "bytes held at the end", "sent in the first step", "in the last"]
    return Table(headings, rows)


def _require_values(here: str, reading: _Reading, is_strict: bool) -> None:
    """Leaving out the step's own token costs the marks for values, and no others."""
    if is_strict or not torch.allclose(reading.results, reading.lagging, rtol=1e-9, atol=1e-9):
        hint = "Which tokens should a query see, and what share of its softmax falls on each rank?"
        if not reading.results.isfinite().all():
            hint = "Can an exponential overflow, or a sum be zero? What if a rank has no tokens?"
        for step, pair in enumerate(zip(reading.results, reading.expected, strict=True), 1):
            require_close(f"{here} the result of step {step}", *pair, hint)


def _require_traffic(
    case: CacheCase, places: Sequence[str], readings: Sequence[_Reading], limits: CacheLimits
) -> None:
    queries = case.heads * case.row_bytes
    mean, most = sum(each.held_bytes for each in readings) // case.ranks, _most_held(case, limits)
    require(
        mean <= most,
        f"{NAME}: for {case}, the ranks keep {mean:,} bytes on average, but the limit is "
        f"{most:,}.\nOn how many ranks is each token kept? {HINT}",
    )
    for here, reading in zip(places, readings, strict=True):
        for calls in reading.calls:
            allowed = int(limits.traffic * case.sharers * queries)
            hint = (
                "Which is smaller to send: a rank's part of the cache, or the queries that must "
                "attend to it?"
            )
            require_traffic(f"{here} in one step,", calls, allowed, hint)
            if case.sharers > 1:
                require_carried(here, calls, queries)


def _most_held(case: CacheCase, limits: CacheLimits) -> int:
    return int(limits.memory * 2 * (case.prompt + case.steps) * case.row_bytes / case.sharers)


def check_cache(
    cache_class: Callable[..., Any],
    cases: Sequence[CacheCase],
    limits: CacheLimits,
    mark: Mark = "values",
) -> None:
    """Check one mark. For "traffic", only the ranks' mean memory must be within the limit."""
    for case, readings in _readings(cache_class, cases, memory=mark != "values"):
        places = [f"{NAME}: for {case}, on rank {r} of {case.ranks}," for r in range(case.ranks)]
        most = _most_held(case, limits)
        for here, reading in zip(places, readings, strict=True):
            _require_values(here, reading, is_strict=mark == "values")
            if mark == "memory":
                hint = (
                    "Which of the prompt's tokens, and which of the new tokens, does each rank "
                    f"keep? {HINT}"
                )
                require_at_most(
                    f"{here} the memory that stays alive", reading.held_bytes, most, hint
                )
        if mark == "traffic":
            _require_traffic(case, places, readings, limits)
