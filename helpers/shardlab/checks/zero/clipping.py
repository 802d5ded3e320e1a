"""Checks `clip_pieces` against `clip_grad_norm_` on all the ranks' pieces in one process."""

import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from shardlab.checks.assertions import require_traffic
from shardlab.checks.cases import Cases, require_carried, run_cases, second_call, where
from shardlab.checks.core import require, require_close, show
from shardlab.checks.in_flight import Flights
from shardlab.checks.zero.cases import random, reseeded, watched

NAME = "clip_pieces"


@dataclass(frozen=True)
class Clip:
    lengths: Sequence[int]  # of the pieces on each rank
    max_norm: float
    scales: Sequence[float] = (1, 2, 0.5, 3)  # the size of each rank's values
    seed: int = field(default=0, repr=False)  # the checks draw their own

    def row(self, rank: int) -> torch.Tensor:
        """A rank's pieces, end to end."""
        return self.scales[rank] * random((sum(self.lengths),), self.seed, rank)

    def pieces(self, rank: int) -> list[torch.Tensor]:
        return [piece.clone() for piece in self.row(rank).split(list(self.lengths))]


def _are_close(pieces: list[torch.Tensor], others: list[torch.Tensor], tolerance: float) -> bool:
    return torch.allclose(torch.cat(pieces), torch.cat(others), tolerance, tolerance)


def _clip_and_check(
    clip_pieces: Callable[..., Any], case: Clip, tolerance: float, either: bool = False
) -> Flights:
    """With `either`, it is enough that the norm or the pieces are right."""
    all_rows = torch.stack([case.row(rank) for rank in range(dist.get_world_size())])
    whole = nn.Parameter(torch.empty_like(all_rows))
    whole.grad = all_rows
    expected = nn.utils.clip_grad_norm_(whole, case.max_norm).item()

    pieces = case.pieces(dist.get_rank())
    with watched(NAME) as flights:
        norm = clip_pieces(list(pieces), case.max_norm)
    is_number = isinstance(norm, numbers.Real) or (torch.is_tensor(norm) and norm.numel() == 1)
    is_right = is_number and math.isclose(
        float(norm), expected, rel_tol=tolerance, abs_tol=tolerance
    )
    clipped = list(all_rows[dist.get_rank()].split(list(case.lengths)))
    if either and (
        is_right or (expected > case.max_norm and _are_close(pieces, clipped, tolerance))
    ):
        return flights
    require(
        is_number, f"{where(NAME)} your function should return the norm, but returned {show(norm)}."
    )
    require(
        is_right,
        f"{where(NAME)} the norm before clipping is {expected:.6g}, but your function returned "
        f"{float(norm):.6g}.\nWhich ranks' elements does the global norm cover? Which quantity "
        "can be summed over the ranks?",
    )
    hint = "By what factor must every rank scale its pieces? Are they changed in place?"
    if expected <= case.max_norm:
        hint = "What should happen to a gradient whose norm is already within `max_norm`?"
    for i, (piece, gradient) in enumerate(zip(pieces, clipped, strict=True)):
        what = (
            f"{where(NAME)} with a norm of {expected:.6g} and max_norm={case.max_norm}, piece {i}"
        )
        require_close(what, piece, gradient, hint, tolerance)
    return flights


def check_clip_values(
    clip_pieces: Callable[..., Any], cases: Cases[Clip], tolerance: float
) -> None:
    def check(case: Clip) -> None:
        _clip_and_check(clip_pieces, case, tolerance)
        with second_call():
            _clip_and_check(clip_pieces, replace(case, seed=case.seed + 1), tolerance)

    run_cases(NAME, clip_pieces, check, reseeded(cases))


def check_clip_traffic(
    clip_pieces: Callable[..., Any],
    cases: Cases[Clip],
    bytes_a_rank: int,
    tolerance: float,
) -> None:
    def check(case: Clip) -> None:
        when = f"{where(NAME)} for {len(case.lengths)} pieces,"
        calls = _clip_and_check(clip_pieces, case, tolerance, either=True).calls
        require_carried(when, calls, 1)
        require_traffic(
            when,
            calls,
            bytes_a_rank * dist.get_world_size(),
            "How much of the sum can a rank compute before it communicates?",
        )

    run_cases(NAME, clip_pieces, check, reseeded(cases))
