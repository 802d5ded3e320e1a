"""Checks `sharded_argmax`, on rows whose largest values are placed to reveal mistakes."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
import torch.distributed as dist

from shardlab.checks.assertions import require_traffic
from shardlab.checks.call_log import logged_calls
from shardlab.checks.cases import Cases, require_carried, run_cases, where
from shardlab.checks.core import require_close
from shardlab.checks.own_work import fresh_seed, reference
from shardlab.checks.references import own_slice

NAME = "sharded_argmax"
PATTERN = 997  # a longer row repeats this many random values, which is quicker than drawing it

Kind = Literal["plain", "negative", "tied", "masked", "close"]
_DESCRIPTIONS = {
    "plain": "",
    "negative": ", all far below zero",
    "tied": ", with ties",
    "masked": ", most of them -inf",
    "close": ", which differ only in their last bits",
}
_HINTS = {
    "plain": "At which index does each rank's shard begin? Can every dtype that you use hold any "
    "index exactly?",
    "negative": "Can an initial value or a fill value in your code be larger than a real logit?",
    "tied": "Which index wins a tie within a rank, and which wins a tie between ranks?",
    "masked": "What do your operations do with -inf? What if a whole shard or row is -inf?",
    "close": "In which dtype are the ranks' values compared?",
}


@dataclass(frozen=True)
class Logits:
    vocab: int
    kind: Kind = "plain"
    dtype: torch.dtype = torch.float32
    one_row: bool = False  # otherwise there is a row for each position of the maximum to try

    def __str__(self) -> str:
        dtype = str(self.dtype).removeprefix("torch.")
        return f"rows of {self.vocab:,} {dtype} logits{_DESCRIPTIONS[self.kind]}"


def _maxima(case: Logits, ranks: int) -> list[tuple[int, ...]]:
    """For each row, the indices of its largest value: the ends and middles of the shards."""
    pieces = torch.empty(case.vocab, 0).tensor_split(ranks)
    edges = itertools.pairwise(itertools.accumulate(map(len, pieces), initial=0))
    places = sorted({at for low, high in edges for at in (low, (low + high) // 2, high - 1)})
    maxima = list(itertools.combinations(places, 2 if case.kind == "tied" else 1))
    if case.kind in ("tied", "masked"):
        maxima.insert(0, ())  # a row whose values are all equal
    return maxima[-1:] if case.one_row else maxima


@reference
def _draw(case: Logits, ranks: int, seed: int) -> torch.Tensor:
    """The maxima have fixed indices, so no mark depends on the seed. The rows are shuffled."""
    generator, maxima = torch.Generator().manual_seed(seed), _maxima(case, ranks)
    noise = torch.rand(len(maxima), PATTERN, generator=generator, dtype=torch.float64)
    others, best = {
        "plain": (1 + noise, 3.0),
        "negative": (-1e12 * (2 + noise), -1e12),
        "tied": (-1 - noise, 0.0),
        "masked": (torch.full_like(noise, -math.inf), -7.0),
        "close": (1 + (8 * noise).floor() * 2**-52, 1 + 8 * 2**-52),
    }[case.kind]
    whole = others.to(case.dtype).repeat(1, math.ceil(case.vocab / PATTERN))[:, : case.vocab]
    for row, places in zip(torch.randperm(len(whole), generator=generator), maxima, strict=True):
        if not places:
            whole[row] = others[row, 0]
        whole[row, list(places)] = best
    return whole


def check_argmax(
    sharded_argmax: Callable[..., Any], cases: Cases[Logits], bytes_per_row: int | None = None
) -> None:
    """With `bytes_per_row`, a rank may send N times that many bytes for each row, on N ranks.

    Only the "plain" cases must then be right, because the other kinds are marked in other tests.
    """
    seed = fresh_seed()

    def check(case: Logits) -> None:
        ranks, here = dist.get_world_size(), where(NAME, case)
        whole = _draw(case, ranks, seed)
        piece = own_slice(whole, -1)
        with logged_calls() as calls:
            result = sharded_argmax(piece, case.vocab)
        if bytes_per_row is None or case.kind == "plain":
            require_close(f"{here} the result", result, whole.argmax(-1), _HINTS[case.kind], 0)
        if bytes_per_row is not None:
            require_carried(here, calls, len(whole))
            hint = "How many of a rank's logits could be the largest of the whole row?"
            require_traffic(here, calls, bytes_per_row * ranks * len(whole), hint)

    run_cases(NAME, sharded_argmax, check, cases, forbid=["torch.distributed.tensor"])
