"""Checks `ShardedEMA` against a whole average in float64."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist

from shardlab.checks.assertions import count_calls
from shardlab.checks.cases import Cases, require_carried, run_cases, where
from shardlab.checks.core import require, require_close, show
from shardlab.checks.in_flight import require_arrived
from shardlab.checks.outside_torch import HINT, outside_torch
from shardlab.checks.own_work import reference, require_own
from shardlab.checks.zero.cases import by_hand, random, reseeded, watched
from shardlab.meters.meter import measure_bytes

NAME = "ShardedEMA"
_ROUGHLY = 0.05  # at a low decay, an average that is kept in bf16 is as close as this
_DRIFT = 2


@dataclass(frozen=True)
class Drift:
    """Describes bf16 weights that move away from where they began, as they do in training."""

    length: int  # the number of ranks divides it
    updates: int = 3
    decay: float = 0.5
    seed: int = field(default=0, repr=False)  # the checks draw their own

    def history(self) -> torch.Tensor:
        """A row for the start, and one for each update."""
        rows = random((self.updates + 1, self.length), self.seed)
        rows[1:] = rows[0] + _DRIFT + rows[1:] / 2
        return rows.bfloat16()

    @reference
    def average(self, rows: torch.Tensor) -> torch.Tensor:
        shares = self.decay ** torch.arange(len(rows) - 1, -1, -1, dtype=torch.float64)
        shares[1:] *= 1 - self.decay
        return shares @ rows.double()


def _feed(ema: Any, weights: torch.Tensor, rows: torch.Tensor) -> None:
    for row in rows:
        ema.update(weights.copy_(row))  # in place, as an optimizer changes them


def _require_roughly(drift: Drift, rows: torch.Tensor, whole: Any) -> None:
    hint = "Memory and traffic are only marked for an average that is roughly right."
    seen = whole.double() if isinstance(whole, torch.Tensor) else whole
    require_arrived(f"{where(NAME)} the average", seen, drift.average(rows), hint, _ROUGHLY)


def check_ema_values(
    sharded_ema: Callable[..., Any], cases: Cases[Drift], tolerance: float
) -> None:
    require_own(NAME, sharded_ema)

    def check(drift: Drift) -> None:
        rows, done = drift.history(), 0
        weights = rows[0].clone()
        with watched(NAME):
            ema = sharded_ema(weights, drift.decay)
        for until in 1, drift.updates:
            with watched(NAME):
                _feed(ema, weights, rows[done + 1 : until + 1])
                whole = ema.whole()
            case, done = f"{where(NAME)} with decay={drift.decay}, after update {until},", until
            require(
                isinstance(whole, torch.Tensor) and whole.dtype == weights.dtype,
                f"{case} whole() should give {show(weights)}, but gave {show(whole)}.",
            )
            hint = "How much does the old average count, and how much the new weights?"
            if until > 1:
                hint = "How large is one update, beside the gap between two numbers of that dtype?"
            expected = drift.average(rows[: until + 1])
            require_arrived(f"{case} the average", whole.double(), expected, hint, tolerance)
            hint = "They belong to the model. Is a tensor of yours a view of them?"
            require_close(f"{case} `weights`", weights, rows[until], hint, tolerance=0)

    run_cases(NAME, check, reseeded(cases))


def check_ema_memory(
    sharded_ema: Callable[..., Any], cases: Cases[Drift], bytes_a_weight: int, slack: int
) -> None:
    """A rank may keep `bytes_a_weight` for each weight of its piece, and `slack` bytes more."""
    require_own(NAME, sharded_ema)

    def check(drift: Drift) -> None:
        rows = drift.history()
        weights, whole = rows[0].clone(), torch.empty_like(rows[0])
        with measure_bytes() as meter, outside_torch() as outside, by_hand(NAME):
            ema = sharded_ema(weights, drift.decay)
            _feed(ema, weights, rows[1:])
            between = meter.held_bytes + outside.held_bytes
            result = ema.whole()
            is_like = isinstance(result, torch.Tensor) and result.shape == whole.shape
            result = whole.copy_(result) if is_like else result  # so that the answer's is freed
        _require_roughly(drift, rows, result)
        kept = max(between, meter.held_bytes + outside.held_bytes)
        allowed = bytes_a_weight * drift.length // dist.get_world_size() + slack
        require(
            kept <= allowed,
            f"{where(NAME)} it keeps {kept:,} bytes for {drift.length:,} weights, where "
            f"{allowed:,} will do.\nWhat does it hold, or view, that is whole? {HINT}",
        )

    run_cases(NAME, check, reseeded(cases))


def check_ema_traffic(sharded_ema: Callable[..., Any], cases: Cases[Drift], gathers: float) -> None:
    """`gathers` is the traffic allowed, in all-gathers of the bf16 weights."""
    require_own(NAME, sharded_ema)

    def check(drift: Drift) -> None:
        rows, size = drift.history(), dist.get_world_size()
        weights = rows[0].clone()
        with watched(NAME) as flights:
            ema = sharded_ema(weights, drift.decay)
            _feed(ema, weights, rows[1:])
            whole = ema.whole()
        _require_roughly(drift, rows, whole)
        case = f"{where(NAME)} in {drift.updates} updates and one whole(),"
        require_carried(case, flights.calls, weights.nbytes // size)
        sent = sum(call.sent_bytes for call in flights.calls)
        allowed = int(gathers * (size - 1) * weights.nbytes / size)
        require(
            sent <= allowed,
            f"{case} {sent:,} bytes were sent where {allowed:,} are allowed. The calls were "
            f"{count_calls(flights.calls)}.\nWhen is the whole needed, and in what dtype?",
        )

    run_cases(NAME, check, reseeded(cases))
