"""Checks `loss_by_source`: its values on real ranks, and its calls on real and simulated ones."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

import torch
import torch.distributed as dist

from shardlab.calls.call import Call
from shardlab.checks.assertions import count_calls, require_calls, require_unchanged
from shardlab.checks.call_log import logged_calls
from shardlab.checks.cases import by_size, require_carried, run_cases, second_call, where
from shardlab.checks.core import require, require_close, show
from shardlab.checks.own_work import fresh_seed, require_own
from shardlab.checks.scale.simulating import on_simulated_rank, simulated, simulated_here
from shardlab.meters.meter import Meter, measure
from shardlab.meters.timeline import replay
from shardlab.plan import Cluster
from shardlab.tables import Table

NAME = "loss_by_source"
Mark = Literal["bytes", "calls"]
Share = tuple[torch.Tensor, torch.Tensor, torch.Tensor]  # losses, tokens and sources
# So few that a simulation computes with them, and an answer may look at its own rank's values.
SIMULATED_SEQUENCES = 200
REAL_SEQUENCES = 600  # so many that a gather of them is over the limit on 4 ranks too


class ReportLimits(NamedTuple):
    bytes_per_source: int
    calls: int


class ReportCase(NamedTuple):
    sequences: tuple[int, ...]  # on each rank
    sources: int
    unused: tuple[int, ...] = ()  # sources of which no rank has a sequence

    def __str__(self) -> str:
        return f"{self.sources} sources and ranks with {list(self.sequences)} sequences"


def _share(sequences: int, used: Sequence[int], generator: torch.Generator) -> Share:
    tokens = torch.randint(1, 5000, (sequences,), generator=generator)
    losses = tokens * (1 + 3 * torch.rand(sequences, generator=generator, dtype=torch.float64))
    picks = torch.randint(len(used), (sequences,), generator=generator)
    return losses, tokens, torch.tensor(used)[picks]


def _checked_call(answer: Callable[..., Any], case: ReportCase, seed: int) -> list[Call]:
    here, generator = where(NAME, case), torch.Generator().manual_seed(seed)
    used = [source for source in range(case.sources) if source not in case.unused]
    shares = [_share(sequences, used, generator) for sequences in case.sequences]
    given = [tensor.clone() for tensor in shares[dist.get_rank()]]
    with logged_calls() as calls:
        result = answer(*given, case.sources)

    losses, tokens, sources = map(torch.cat, zip(*shares, strict=True))
    members = (sources == source for source in range(case.sources))
    expected = torch.stack([losses[rows].sum() / tokens[rows].sum() for rows in members])
    is_unused = expected.isnan()
    if isinstance(result, torch.Tensor) and result.shape == expected.shape:
        require(
            result[is_unused].isnan().all(),
            f"{here} a source with no sequence on any rank should get nan, but gets "
            f"{show(result[is_unused].tolist())}.\nWould a reader of the log take that for a loss?",
        )
        result = result.masked_fill(is_unused, 0)
    hint = "Does every token of every rank count equally? What if only some ranks have a source?"
    require_close(f"{here} the result", result, expected.masked_fill(is_unused, 0), hint)
    require_unchanged(here, given, shares[dist.get_rank()])
    require_carried(here, calls, len(used))
    return calls


def _on_real_ranks(answer: Callable[..., Any], cases: Iterable[ReportCase]) -> list[list[Call]]:
    """The calls that each rank made, in its second call of the answer for each case."""
    seed = fresh_seed()

    def check(case: ReportCase) -> list[Call]:
        _checked_call(answer, case, seed)
        with second_call():
            return _checked_call(answer, case, seed + 1)

    results = run_cases(NAME, answer, check, by_size(cases, lambda case: len(case.sequences)))
    return [calls for _, by_rank in results for calls in by_rank]


def check_report(loss_by_source: Callable[..., Any], cases: Iterable[ReportCase]) -> None:
    _on_real_ranks(loss_by_source, cases)


def _simulated_call(answer: Callable[..., Any], sources: int) -> Meter:
    share = _share(SIMULATED_SEQUENCES, range(sources), torch.Generator().manual_seed(0))
    with measure() as meter:
        result = answer(*share, sources)
    require(
        isinstance(result, torch.Tensor) and result.shape == (sources,),
        f"{simulated_here(NAME)} the result should be a tensor of shape ({sources},), but is "
        f"{show(result)}.",
    )
    return meter


def _simulate(answer: Callable[..., Any], sources: int, ranks: int, rank: int) -> Meter:
    return on_simulated_rank(NAME, _simulated_call, answer, sources, world_size=ranks, rank=rank)


def _moved_bytes(calls: Iterable[Call]) -> int:
    """A `gather`'s root sends nothing, but it receives the whole tensor."""
    return sum(max(call.sent_bytes, call.nbytes) for call in calls)


def measure_report(
    loss_by_source: Callable[..., Any], sources: int, worlds: Iterable[int], cluster: Cluster
) -> Table:
    """Simulated rank 0's calls, their bytes and their modelled time, for each number of ranks."""
    rows = []
    for ranks in worlds:
        meter = _simulate(loss_by_source, sources, ranks, 0)
        time = replay([meter], cluster).duration
        rows.append([ranks, len(meter.calls), _moved_bytes(meter.calls), time])
    return Table(["simulated ranks", "calls", "bytes", "modelled ms"], rows)


def check_report_at_scale(
    loss_by_source: Callable[..., Any], sources: int, ranks: int, limits: ReportLimits, mark: Mark
) -> None:
    """The limits also hold on the real ranks, so that the method they mark is one that works."""
    require_own(NAME, loss_by_source)
    for rank in 0, ranks - 1:
        here = simulated(NAME, rank, ranks)
        calls = _simulate(loss_by_source, sources, ranks, rank).calls
        _require_limit(here, calls, sources, limits, mark)
        # In a reduction by stages, most ranks talk only to their neighbours. Rank 0 leads.
        reached = math.prod(map(len, {call.ranks for call in calls if call.nbytes}))
        require(
            _moved_bytes(calls) >= sources and (rank > 0 or reached >= ranks),
            f"{here} the calls ({count_calls(calls) or 'none'}) cannot have brought every rank's "
            "losses.\nDoes your function do the same work for every number of ranks?",
        )
    case = ReportCase((REAL_SEQUENCES,) * 4, sources)
    for rank, calls in enumerate(_on_real_ranks(loss_by_source, [case])):
        _require_limit(f"{NAME}: on real rank {rank} of 4,", calls, sources, limits, mark)


def _require_limit(
    here: str, calls: list[Call], sources: int, limits: ReportLimits, mark: Mark
) -> None:
    moved, allowed = _moved_bytes(calls), limits.bytes_per_source * sources
    require(
        mark != "bytes" or moved <= allowed,
        f"{here} the calls move {moved:,} bytes, and the limit for {sources} sources is "
        f"{allowed:,}. They were {count_calls(calls)}.\nWhich of your tensors grows with the "
        "number of ranks or of sequences? Does the result?",
    )
    if mark == "calls":
        hint = "What does a call cost in a ring of this many ranks, however small its tensor is?"
        require_calls(here, calls, limits.calls, hint)
