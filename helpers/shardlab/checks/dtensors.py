"""What the checks of FSDP share. It is apart from `references`, as DTensor is slow to import."""

import contextlib
import math
import warnings
from collections.abc import Iterator

import torch
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor

from shardlab.checks.own_work import reference


def local(tensor: torch.Tensor) -> torch.Tensor:
    """What this rank holds of a DTensor or of a whole tensor."""
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


@reference
def own_shard(whole: torch.Tensor, like: DTensor) -> torch.Tensor:
    """What this rank would hold of `whole`, were it sharded as `like` is. Nothing is sent."""
    mesh, last = like.device_mesh, like.device_mesh.ndim - 1
    if like.placements != (*[Replicate()] * last, Shard(0)):
        return local(distribute_tensor(whole.detach(), mesh, like.placements, src_data_rank=None))
    # For FSDP's own placements, slicing is much faster than `distribute_tensor`.
    rows = math.ceil(len(whole) / mesh.size(last))
    return whole[rows * mesh.get_local_rank(last) :][:rows]


@contextlib.contextmanager
def views_allowed() -> Iterator[None]:
    """Hide FSDP's warning about a unit that returns a view. The GPT never writes to one."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "FSDP2-wrapped module .* returned a view tensor")
        yield
