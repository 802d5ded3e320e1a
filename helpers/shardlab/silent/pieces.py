"""Checks the pieces that the user gives to `DTensor.from_local`, which takes them on trust."""

from __future__ import annotations

import linecache
import weakref
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
import torch.distributed as dist

from shardlab.calls.sites import is_library, is_plumbing
from shardlab.silent.evidence import Finding, Place, RankClaim, Ranks
from shardlab.silent.memory import checksum, first_bytes, is_readable, span_of
from shardlab.silent.witness import Witness, stack
from shardlab.torch_private.observing import local_of

if TYPE_CHECKING:
    from torch.distributed.tensor import DTensor


@dataclass(frozen=True)
class _Replicated:
    claims: list[RankClaim]
    storage: weakref.ref[torch.UntypedStorage]
    span: range
    first_bytes: bytes


def ranks_along(tensor: DTensor, mesh_dim: int) -> Ranks:
    return tuple(dist.get_process_group_ranks(tensor.device_mesh.get_group(mesh_dim)))


def replica_groups(tensor: DTensor) -> list[Ranks]:
    """For each dimension of the mesh along which it is replicated, the ranks with this piece."""
    if tensor.device_mesh.get_coordinate() is None:
        return []
    return [
        ranks_along(tensor, dim)
        for dim, placement in enumerate(tensor.placements)
        if placement.is_replicate() and tensor.device_mesh.size(dim) > 1
    ]


class Pieces:
    def __init__(self, witness: Witness) -> None:
        self._witness = witness
        self._alive: list[_Replicated] = []
        self._claims: list[RankClaim] = []

    def made(self, tensor: DTensor) -> None:
        coordinate = tensor.device_mesh.get_coordinate()
        if not _is_called_by_user() or coordinate is None or not (place := self._witness.here()):
            return
        local = local_of(tensor)
        expected = _expected_shape(tensor, list(coordinate))
        if expected is not None and expected != tuple(local.shape):
            self._witness.tell(_miscut(tensor, expected, place))
        groups = [ranks_along(tensor, dim) for dim in range(tensor.device_mesh.ndim)]
        for ranks in groups:
            if number := self._witness.sample(("shape", place, ranks)):
                claim = RankClaim("shape", ranks, (place, number), tuple(tensor.shape), place)
                self._witness.send(claim)
        numbers = {r: self._witness.sample(("values", place, r)) for r in replica_groups(tensor)}
        # What `torch.empty` returns is a placeholder, whose values mean nothing yet.
        is_placeholder = "empty" in linecache.getline(place.filename, place.line)
        if any(numbers.values()) and is_readable(local) and not is_placeholder:
            value, storage, span = checksum(local), local.untyped_storage(), span_of(local)
            claims = [
                RankClaim("replicated tensor", ranks, (place, number), value, place)
                for ranks, number in numbers.items()
                if number
            ]
            self._alive.append(
                _Replicated(claims, weakref.ref(storage), span, first_bytes(storage, span))
            )

    def review(self) -> None:
        """Forget the tensors that have been overwritten since, as by loading a checkpoint."""
        alive, self._alive = self._alive, []
        for each in alive:
            if (storage := each.storage()) is None:
                self._claims += each.claims
            elif first_bytes(storage, each.span) == each.first_bytes:
                self._alive.append(each)

    def finish(self) -> None:
        self.review()
        for claim in self._claims + [claim for each in self._alive for claim in each.claims]:
            self._witness.send(claim)


def _is_called_by_user() -> bool:
    """Libraries call it on every activation, and know what they are doing."""
    for frame in stack():
        if frame.f_code.co_name == "from_local" and frame.f_back:
            caller = frame.f_back.f_code.co_filename
            return not (is_plumbing(caller) or is_library(caller))
    return False


def _expected_shape(tensor: DTensor, coordinate: list[int]) -> tuple[int, ...] | None:
    """This rank's piece, if each dimension is cut as `torch.chunk` cuts it. None if unknown."""
    from torch.distributed.tensor import Shard  # here, so that only its users import it

    shape = list(tensor.shape)
    for mesh_dim, placement in enumerate(tensor.placements):
        if type(placement) is Shard:
            length = shape[placement.dim]
            full = -(-length // tensor.device_mesh.size(mesh_dim))
            shape[placement.dim] = max(0, min(full, length - full * coordinate[mesh_dim]))
        elif not (placement.is_replicate() or placement.is_partial()):
            return None
    # An empty piece may have any shape.
    return None if 0 in shape and not local_of(tensor).numel() else tuple(shape)


def _miscut(tensor: DTensor, expected: tuple[int, ...], place: Place) -> Finding:
    return Finding(
        "pieces",
        "On {ranks}, `from_local` was given a piece that is not cut as DTensor expects. For a "
        f"tensor of shape {tuple(tensor.shape)}, rank {dist.get_rank()} should have a piece of "
        f"shape {expected}, but has {tuple(local_of(tensor).shape)}. DTensor will drop values, "
        "or put them in the wrong places.",
        (("made at", place),),
        "Cut the tensor as `torch.chunk` does, with full pieces first and the short ones last, "
        "or let `distribute_tensor` cut it.",
    )
