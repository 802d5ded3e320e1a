"""Checks `ShardedEMA` against a whole average in float64."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist

from shardlab.checks.assertions import require_at_most, require_traffic
from shardlab.checks.cases import Cases, require_carried, run_cases, where
from shardlab.checks.core import require, require_close, show
from shardlab.checks.in_flight import require_arrived
from shardlab.checks.memory_use import memory_use
from shardlab.checks.outside_torch import HINT
from shardlab.checks.own_work import reference
from shardlab.checks.zero.cases import by_hand, random, reseeded, watched

NAME = "ShardedEMA"
_ROUGH_TOLERANCE = 0.05  # at a low decay, even an average kept in bf16 is within this tolerance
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
    require_arrived(f"{where(NAME)} the average", seen, drift.average(rows), hint, _ROUGH_TOLERANCE)


def check_ema_values(
    sharded_ema: Callable[..., Any], cases: Cases[Drift], tolerance: float
) -> None:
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
                f"{case} whole() should return {show(weights)}, but returned {show(whole)}.",
            )
            hint = "What should the old average be multiplied by? And the new weights?"
            if until > 1:
                hint = (
                    "How large is one update, compared with the gap between two neighbouring "
                    "numbers in the dtype of your average?"
                )
            expected = drift.average(rows[: until + 1])
            require_arrived(f"{case} the average", whole.double(), expected, hint, tolerance)
            hint = (
                "Your class must not change the model's weights. Is one of your tensors a view of "
                "them?"
            )
            require_close(f"{case} `weights`", weights, rows[until], hint, tolerance=0)

    run_cases(NAME, sharded_ema, check, reseeded(cases))


def check_ema_memory(
    sharded_ema: Callable[..., Any], cases: Cases[Drift], bytes_a_weight: int, slack: int
) -> None:
    """A rank may keep `bytes_a_weight` for each weight of its piece, and `slack` bytes more."""

    def check(drift: Drift) -> None:
        rows = drift.history()
        weights, whole = rows[0].clone(), torch.empty_like(rows[0])
        with memory_use() as memory, by_hand(NAME):
            ema = sharded_ema(weights, drift.decay)
            _feed(ema, weights, rows[1:])
            between = memory.held_bytes
            result = ema.whole()
            is_like = isinstance(result, torch.Tensor) and result.shape == whole.shape
            result = whole.copy_(result) if is_like else result  # so that the answer's is freed
        _require_roughly(drift, rows, result)
        kept = max(between, memory.held_bytes)
        allowed = bytes_a_weight * drift.length // dist.get_world_size() + slack
        what = f"{where(NAME)} the memory kept for {drift.length:,} weights"
        hint = f"Does your class keep a full-size tensor, or a view of one? {HINT}"
        require_at_most(what, kept, allowed, hint)

    run_cases(NAME, sharded_ema, check, reseeded(cases))


def check_ema_traffic(sharded_ema: Callable[..., Any], cases: Cases[Drift], gathers: float) -> None:
    """A rank may send `gathers` times what one all-gather of the bf16 weights sends."""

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
        allowed = int(gathers * (size - 1) * weights.nbytes / size)
        hint = "When is the whole average needed, and in what dtype?"
        require_traffic(case, flights.calls, allowed, hint)

    run_cases(NAME, sharded_ema, check, reseeded(cases))
