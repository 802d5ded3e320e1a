"""Checks `ring_forward` and `ring_backward` against causal attention in one process.

Each check takes the exercise's name, which says which of the two passes the answer is.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from shardlab.checks.assertions import DTYPE_HINT, require_traffic, require_tuple
from shardlab.checks.call_log import logged_calls
from shardlab.checks.cases import Cases, run_cases, where
from shardlab.checks.core import require, require_close
from shardlab.checks.forbidden_calls import forbidden
from shardlab.checks.outside_torch import HINT, outside_torch
from shardlab.checks.own_work import fresh_seed, reference
from shardlab.checks.references import as_on_a_rank
from shardlab.meters.meter import measure_bytes
from shardlab.ranks.shipping import ByRank

Shape = tuple[int, int, int, int]  # of one rank's chunk: batch, heads, tokens, head width
Shapes = Cases[Shape]

ARGUMENTS = {
    "ring_forward": ("q", "k", "v"),
    "ring_backward": ("q", "k", "v", "out", "lse", "grad_out"),
}
RESULTS = {"ring_forward": ("out", "lse"), "ring_backward": ("grad_q", "grad_k", "grad_v")}
HINTS = {
    "out": "Which rank's chunk does this rank hold at each step? Which of its keys may this "
    "rank's queries see?",
    "lse": "`lse` must cover every key that a query may see, on any rank.",
    "grad_q": "Which chunks did this rank's queries see? Are the probabilities those of the "
    "softmax over the whole sequence?",
    "grad_k": "Which ranks' queries saw this rank's keys? How do their contributions to the "
    "gradient get back to this rank?",
    "grad_v": "Which ranks' queries saw this rank's values? How do their contributions to the "
    "gradient get back to this rank?",
}
WIDE = (1, 1, 2, 3072)  # a chunk of 49 kB, so that Python's own objects are negligible


class RingLimits(NamedTuple):
    few_ranks: int
    many_ranks: int
    spare_chunks: int  # under many_ranks - few_ranks, or a rank could hold all the keys
    forward_chunks: int  # sent in each of N - 1 hops
    backward_chunks: int  # sent in each of N hops


@dataclass(frozen=True)
class _Attention:
    """The arguments and results of one of the passes over the whole sequence."""

    name: str
    shape: Shape
    sharpness: float
    chunks: ByRank[dict[str, torch.Tensor]]

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.shape) * torch.float64.itemsize

    @property
    def where(self) -> str:
        return where(self.name, f"chunks of {self.shape}")

    def run(self, answer: Callable[..., Any], given: Sequence[torch.Tensor]) -> Any:
        with forbidden(self.name, "torch.distributed.tensor"):
            return answer(*given)

    @reference
    def own_chunks(self, parts: Sequence[str]) -> list[torch.Tensor]:
        chunks = self.chunks.own
        return [chunks[part].clone() for part in parts]


@reference
def _attention(name: str, shape: Shape, ranks: int, sharpness: float = 1) -> _Attention:
    batch, heads, tokens, width = shape
    length = tokens * ranks
    secret = torch.Generator().manual_seed(fresh_seed())
    # Whether an exponential overflows must not be left to luck, so large scores use a fixed seed.
    scoring = torch.Generator().manual_seed(length + width) if sharpness > 1 else secret
    q, k, v, grad_out = (
        torch.randn(batch, heads, length, width, dtype=torch.float64, generator=generator)
        for generator in (scoring, scoring, secret, secret)
    )
    q, k, v = (t.requires_grad_() for t in (q * sharpness, k, v))
    future = torch.ones(length, length, dtype=torch.bool).triu(1)
    scores = (q @ k.mT / math.sqrt(width)).masked_fill(future, -torch.inf)
    out = scores.softmax(-1) @ v
    gradients = torch.autograd.grad((out * grad_out).sum(), (q, k, v))
    tensors = (q, k, v, out, scores.logsumexp(-1), grad_out, *gradients)
    wholes = dict(zip(ARGUMENTS["ring_backward"] + RESULTS["ring_backward"], tensors, strict=True))
    chunks: dict[int, dict[str, torch.Tensor]] = {rank: {} for rank in range(ranks)}
    for part in ARGUMENTS[name] + RESULTS[name]:
        for rank, chunk in enumerate(wholes[part].detach().split(tokens, 2)):
            chunks[rank][part] = chunk.clone(memory_format=torch.contiguous_format)
    return _Attention(name, shape, sharpness, ByRank(chunks))


def _require_results(case: _Attention, result: Any) -> None:
    parts = RESULTS[case.name]
    require_tuple(f"{case.name}:", result, *parts)
    for part, tensor, expected in zip(parts, result, case.own_chunks(parts), strict=True):
        hint = HINTS[part]
        if case.sharpness > 1:
            hint += " In this case, the scores are in the thousands."
        require_close(f"{case.where} `{part}`", tensor, expected, hint, 1e-9 * case.sharpness)


def _require_float32(answer: Callable[..., Any], case: _Attention) -> None:
    parts = RESULTS[case.name]
    result = case.run(answer, [chunk.float() for chunk in case.own_chunks(ARGUMENTS[case.name])])
    for part, tensor, expected in zip(parts, result, case.own_chunks(parts), strict=True):
        what = f"{case.where} from float32 arguments, `{part}`"
        require_close(what, tensor, expected.float(), DTYPE_HINT, tolerance=1e-3)


@as_on_a_rank()
def check_ring_values(
    name: str, answer: Callable[..., Any], shapes: Shapes, sharpness: Sequence[float] = (1,)
) -> None:
    """Each shape is tried with the queries multiplied by each `sharpness`, and in float32."""

    def check(by_sharpness: dict[float, _Attention]) -> None:
        for case in map(by_sharpness.__getitem__, sharpness):
            given, originals = (case.own_chunks(ARGUMENTS[name]) for _ in range(2))
            _require_results(case, case.run(answer, given))
            for argument, tensor, original in zip(ARGUMENTS[name], given, originals, strict=True):
                require(
                    torch.equal(tensor, original),
                    f"{case.where} the result is right, but the argument `{argument}` was "
                    "changed.\nInto which tensor do you receive, and what do you change in place?",
                )
        _require_float32(answer, by_sharpness[1])

    cases = {
        ranks: [{s: _attention(name, shape, ranks, s) for s in {1, *sharpness}} for shape in some]
        for ranks, some in shapes.items()
    }
    run_cases(name, answer, check, cases)


@as_on_a_rank()
def check_ring_memory(
    name: str, answer: Callable[..., Any], shapes: Sequence[Shape], limits: RingLimits
) -> None:
    """Check that the peak memory does not grow with the number of ranks, for a fixed chunk size.

    The shape `WIDE` is added, to measure the memory that is kept outside tensors.
    """

    def peak(case: _Attention) -> int:
        given = case.own_chunks(ARGUMENTS[name])
        with outside_torch(peak_slack=0) if case.shape == WIDE else measure_bytes() as meter:
            result = case.run(answer, given)
        _require_results(case, result)
        return meter.peak_bytes

    def peaks(ranks: int) -> list[int]:
        cases = [_attention(name, shape, ranks) for shape in (*shapes, WIDE)]
        return [max(by_rank) for _, by_rank in run_cases(name, answer, peak, {ranks: cases})]

    few_ranks, many_ranks = limits.few_ranks, limits.many_ranks
    for shape, few, many in zip((*shapes, WIDE), peaks(few_ranks), peaks(many_ranks), strict=True):
        chunk = math.prod(shape) * torch.float64.itemsize
        noise = chunk // 2 if shape == WIDE else 0
        hint = "What do you keep from a step that later steps do not need?"
        if shape == WIDE:
            hint += f" {HINT}"
        require(
            many <= few + limits.spare_chunks * chunk + noise,
            f"{name}: the values are right, but with chunks of {chunk:,} bytes the peak grows "
            f"from {few:,} bytes on {few_ranks} ranks to {many:,} on {many_ranks}. It may grow by "
            f"at most {limits.spare_chunks} chunks.\n{hint}",
        )


@as_on_a_rank()
def check_ring_traffic(
    name: str, answer: Callable[..., Any], shapes: Shapes, limits: RingLimits
) -> None:
    def check(case: _Attention) -> None:
        rank, ranks = dist.get_rank(), dist.get_world_size()
        neighbours = (rank - 1) % ranks, (rank + 1) % ranks
        given = case.own_chunks(ARGUMENTS[name])
        with logged_calls() as calls:
            result = case.run(answer, given)
        _require_results(case, result)
        for call in calls:
            require(
                call.op in ("recv", "barrier") or (call.op == "send" and call.peer in neighbours),
                f"{case.where} the values are right, but {call} is not a message to a neighbour.\n"
                "How can a chunk reach a rank that is two places away?",
            )
        is_forward = name == "ring_forward"
        chunks = (
            limits.forward_chunks * (ranks - 1) if is_forward else limits.backward_chunks * ranks
        )
        hint = "What does this rank send that the next rank does not need?"
        require_traffic(case.where, calls, chunks * case.chunk_bytes, hint)

    cases = {n: [_attention(name, shape, n) for shape in some] for n, some in shapes.items()}
    run_cases(name, answer, check, cases)
