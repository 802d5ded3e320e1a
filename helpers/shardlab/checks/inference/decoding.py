"""Checks `ShardedDecoder`: its logits, its cache, its arithmetic and its traffic."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
import torch.distributed as dist
from torch import nn

from shardlab.calls.call import Call
from shardlab.checks.assertions import require_at_most, require_like, require_traffic
from shardlab.checks.call_log import logged_calls
from shardlab.checks.cases import by_size, require_carried, run_cases, where
from shardlab.checks.core import on_ranks, require, require_close, show
from shardlab.checks.memory_use import memory_use
from shardlab.checks.outside_torch import HINT
from shardlab.checks.own_work import fresh_seed, reference, require_own
from shardlab.checks.references import seeded_gpt
from shardlab.model import GPT, GPTConfig
from shardlab.tables import Table
from shardlab.torch_private import allowing_causal_bias, flop_counter

NAME = "ShardedDecoder"
VALUE_BYTES = 8

Mark = Literal["values", "memory", "arithmetic", "traffic"]


class DecoderLimits(NamedTuple):
    memory: float  # times an even share of the keys and values of a full context
    flops: float  # times an even share of one token's matmuls, with attention over a full context
    traffic: float  # times two all-reduces a block, and one all-gather of the result


@dataclass(frozen=True)
class DecoderCase:
    ranks: int
    config: GPTConfig
    batch: int
    lengths: tuple[int, ...]  # the number of new tokens in each call

    def __post_init__(self) -> None:
        if self.config.heads % self.ranks or self.config.vocab % self.ranks:
            raise ValueError(
                f"{self.ranks} ranks cannot share {self.config.heads} heads and a vocabulary of "
                f"{self.config.vocab} equally. Choose a number that divides both."
            )
        if min(self.lengths, default=0) < 1 or sum(self.lengths) > self.config.context:
            raise ValueError(
                f"The lengths {self.lengths} must each be at least 1, and add up to at most the "
                f"model's context of {self.config.context}."
            )

    def __str__(self) -> str:
        return f"{self.batch} sequences in calls of {list(self.lengths)} tokens"


class _Reading(NamedTuple):
    """Of one call."""

    logits: torch.Tensor
    expected: torch.Tensor
    held_bytes: int
    flops: int
    calls: list[Call]


@reference
def _shard_in_place(model: GPT) -> GPT:
    """Leaves each linear layer with this rank's slice. A row-parallel bias stays on rank 0."""
    rank, ranks = dist.get_rank(), dist.get_world_size()
    for path, layer in model.named_modules():
        if isinstance(layer, nn.Linear):
            by_rows = path.endswith((".out", ".down"))
            layer.weight = nn.Parameter(layer.weight.chunk(ranks, int(by_rows))[rank].clone())
            layer.out_features, layer.in_features = layer.weight.shape
            if layer.bias is not None:
                bias = layer.bias * (rank == 0) if by_rows else layer.bias.chunk(ranks)[rank]
                layer.bias = nn.Parameter(bias.clone())
    return model.requires_grad_(False)


@torch.no_grad()
@allowing_causal_bias()
def _read(
    decoder_class: Callable[..., Any], case: DecoderCase, seed: int, marks: Sequence[Mark]
) -> list[_Reading]:
    """Memory and FLOPs are slow to count, and read 0 unless `marks` asks for them."""
    model, generator = seeded_gpt(case.config, seed), torch.Generator().manual_seed(seed)
    tokens = torch.randint(case.config.vocab, (case.batch, sum(case.lengths)), generator=generator)
    ends = [end - 1 for end in itertools.accumulate(case.lengths)]
    expected = model(tokens)[:, ends].transpose(0, 1)
    shard, results, readings = _shard_in_place(model), torch.empty_like(expected), []
    with memory_use(when="memory" in marks) as memory:
        decoder = decoder_class(shard)
        require(callable(decoder), f"{where(NAME, case)} {show(decoder)} cannot be called.")
        for new, kept, wanted in zip(tokens.split(case.lengths, 1), results, expected, strict=True):
            counter = flop_counter()
            counting = counter if "arithmetic" in marks else contextlib.nullcontext()
            with logged_calls() as calls, counting:
                logits = decoder(new.clone(memory_format=torch.contiguous_format))
            require_like(f"{where(NAME, case)} a result", logits, wanted)
            kept.copy_(logits)
            del logits  # which is the caller's, and no part of the cache
            held = memory.held_bytes
            readings.append(_Reading(kept, wanted, held, counter.get_total_flops(), calls))
    return readings


def measure_decoder(decoder_class: Callable[..., Any], case: DecoderCase) -> Table:
    """Measure each call on rank 0, and say whether the logits are those of one process."""
    require_own(NAME, decoder_class)
    arguments = decoder_class, case, fresh_seed(), ("memory", "arithmetic")
    readings = on_ranks(NAME, _read, *arguments, world_size=case.ranks)[0]
    rows, totals = [], itertools.accumulate(case.lengths)
    for new, total, each in zip(case.lengths, totals, readings, strict=True):
        right = torch.allclose(each.logits, each.expected, rtol=1e-9, atol=1e-9)
        sent = sum(call.sent_bytes for call in each.calls)
        rows.append([new, total, right, each.held_bytes, each.flops, sent])
    headings = ["new tokens", "tokens so far", "logits right", "bytes held", "FLOPs", "bytes sent"]
    return Table(headings, rows, align_left=())


def _require_memory(here: str, case: DecoderCase, held: int, factor: float) -> None:
    config = case.config
    whole = 2 * config.layers * case.batch * config.context * config.width * VALUE_BYTES
    allowed = int(factor * whole / case.ranks)
    hint = f"What is kept for each token, and how much of that does this rank use? {HINT}"
    require_at_most(f"{here} the memory that stays alive", held, allowed, hint)


def _require_cache(here: str, case: DecoderCase, held: int) -> None:
    """The smallest valid cache is a share of attention's input: half of the keys and values."""
    values = case.config.layers * case.batch * sum(case.lengths) * case.config.width
    require(
        held >= values * VALUE_BYTES / case.ranks / 2,
        f"{here} the logits are right, but only {held:,} bytes stay alive, which is too few to be "
        "a cache.\nWhat do later tokens need from the earlier ones?",
    )


def _require_arithmetic(here: str, case: DecoderCase, flops: int, factor: float) -> None:
    config = case.config
    block = 24 * config.width**2 + 4 * config.width * config.context
    token = config.layers * block + 2 * config.width * config.vocab
    allowed = int(factor * case.batch * token / case.ranks)
    hint = (
        "How many rows go into each matmul? Which of them were already computed in an earlier call?"
    )
    require_at_most(f"{here} the logits are right. The arithmetic", flops, allowed, hint, "FLOPs")


def _require_traffic(
    here: str, case: DecoderCase, new: int, calls: Sequence[Call], factor: float
) -> None:
    config = case.config
    values = case.batch * (4 * config.layers * new * config.width + config.vocab)
    allowed = int(factor * values * VALUE_BYTES * (case.ranks - 1) / case.ranks)
    require_carried(here, calls, case.batch * config.width * VALUE_BYTES)
    hint = "Which of the values that you send are never used, or were sent in an earlier call?"
    require_traffic(here, calls, allowed, hint)


def _calls_in_first_turn(case: DecoderCase) -> int:
    """The prompt, and the single tokens that follow it."""
    return 1 + len(list(itertools.takewhile(lambda new: new == 1, case.lengths[1:])))


def check_decoder(
    decoder_class: Callable[..., Any],
    cases: Sequence[DecoderCase],
    limits: DecoderLimits,
    mark: Mark = "values",
) -> None:
    """Check one mark. "arithmetic" is checked in the calls that have one new token.

    Every mark needs the right logits, but only "values" needs them after the chat's first turn.
    """
    seed = fresh_seed()

    def check(case: DecoderCase) -> None:
        readings = _read(decoder_class, case, seed, [mark])
        places = [f"{where(NAME, case)} in call {n + 1}," for n in range(len(readings))]
        marked_calls = len(readings) if mark == "values" else _calls_in_first_turn(case)
        for here, reading in zip(places[:marked_calls], readings, strict=False):
            hint = "At which position is each new token, and which keys may it see?"
            require_close(f"{here} the result", reading.logits, reading.expected, hint)
        for here, new, reading in zip(places, case.lengths, readings, strict=True):
            if mark == "memory":
                _require_memory(here, case, reading.held_bytes, limits.memory)
            elif mark == "arithmetic" and new == 1:
                _require_arithmetic(here, case, reading.flops, limits.flops)
            elif mark == "traffic":
                _require_traffic(here, case, new, reading.calls, limits.traffic)
        if mark == "memory":
            _require_cache(places[-1], case, readings[-1].held_bytes)

    run_cases(NAME, decoder_class, check, by_size(cases, lambda case: case.ranks))
