"""Checks `merge_blocks` against one softmax over all the keys."""

from collections.abc import Callable
from typing import Any

import torch

from shardlab.checks.assertions import require_float32, require_tuple, require_unchanged
from shardlab.checks.core import require_close
from shardlab.checks.own_work import fresh_seed, reference, require_own

WIDTH = 5  # of a value


def check_merge(
    merge_blocks: Callable[..., Any],
    queries: tuple[int, ...],
    keys: tuple[int, int],
    offsets: tuple[float, float] = (0, 0),
    both_signs: bool = False,
) -> None:
    """`queries` is lse's shape. Block i has `keys[i]` keys, and scores near `offsets[i]`.

    With `both_signs`, the scores of every second query are negated.
    """
    require_own("merge_blocks", merge_blocks)
    scores, values = _blocks(queries, keys)
    scores = [block + offset for block, offset in zip(scores, offsets, strict=True)]
    case = f"blocks of {keys[0]} and {keys[1]} keys"
    hint = "What share of a query's whole softmax falls in each block?"
    if any(offsets):
        case += f" with scores near {offsets[0]:g} and {offsets[1]:g}"
        hint = "Which of your exponentials can overflow, or underflow to zero?"
    if both_signs:
        for block in scores:
            block[..., 1::2, :] *= -1
        case += ", negated for every second query"
        hint += " Is it safe to subtract the same number for all the queries?"
    _compare(merge_blocks, scores, values, case, hint)


def check_merge_keeps_float32(merge_blocks: Callable[..., Any]) -> None:
    require_own("merge_blocks", merge_blocks)
    scores, values = _blocks((6,), (4, 3))
    given = [*_softmax(scores[0], values[0]), *_softmax(scores[1], values[1])]
    out, lse = merge_blocks(*(tensor.float() for tensor in given))
    require_float32("merge_blocks: for `out`,", out)
    require_float32("merge_blocks: for `lse`,", lse)


def check_merge_with_empty_blocks(
    merge_blocks: Callable[..., Any], queries: tuple[int, ...], both: bool = False
) -> None:
    """Some queries may see no key of one block and, if `both`, some may see no key at all."""
    require_own("merge_blocks", merge_blocks)
    scores, values = _blocks(queries, (3, 4))
    kind = torch.arange(scores[0][..., 0].numel()).reshape(queries) % (4 if both else 3)
    scores[0][(kind == 1) | (kind == 3)] = -torch.inf
    scores[1][kind >= 2] = -torch.inf
    case = f"queries that see no key of {'either' if both else 'one'} block"
    _compare(merge_blocks, scores, values, case, "Where could −inf be subtracted from −inf?")


def _blocks(
    queries: tuple[int, ...], keys: tuple[int, int]
) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
    generator = torch.Generator().manual_seed(fresh_seed())

    def random(*shape: int) -> torch.Tensor:
        return torch.randn(shape, dtype=torch.float64, generator=generator)

    return [random(*queries, n) for n in keys], [random(*queries[:-1], n, WIDTH) for n in keys]


@reference
def _softmax(scores: torch.Tensor, values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return scores.softmax(-1).nan_to_num() @ values, scores.logsumexp(-1)


def _compare(
    merge_blocks: Callable[..., Any],
    scores: list[torch.Tensor],
    values: list[torch.Tensor],
    case: str,
    hint: str,
) -> None:
    originals = [*_softmax(scores[0], values[0]), *_softmax(scores[1], values[1])]
    given = [tensor.clone() for tensor in originals]
    result = merge_blocks(*given)
    require_tuple("merge_blocks:", result, "out", "lse")
    out, lse = _softmax(torch.cat(scores, dim=-1), torch.cat(values, dim=-2))
    require_close(f"merge_blocks: for {case}, `lse`", result[1], lse, hint)
    require_close(f"merge_blocks: for {case}, `out`", result[0], out, hint)
    require_unchanged("merge_blocks:", given, originals)
