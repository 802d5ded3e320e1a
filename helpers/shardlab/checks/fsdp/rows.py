"""Checks of `own_rows`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from shardlab.checks.cases import run_cases
from shardlab.checks.core import require, show
from shardlab.checks.forbidden_calls import forbidden
from shardlab.checks.own_work import reference, require_own


def check_rows(
    own_rows: Callable[..., Any],
    rows: int,
    mesh_shape: tuple[int, ...],
    expected: Sequence[Sequence[int]],
) -> None:
    """`expected` lists the row numbers that each rank holds."""
    require_own("own_rows", own_rows)
    hint = "How many rows does a full shard have, and how many are left for the last ranks?"
    if len(mesh_shape) == 2:
        hint = f"Along which dimension of the mesh is a weight sharded? {hint}"
    for rank, numbers in enumerate(expected):
        call = f"own_rows({rows}, {mesh_shape}, {rank})"
        with forbidden("own_rows", "torch.distributed.fsdp", "torch.distributed.tensor"):
            answer = own_rows(rows, mesh_shape, rank)
        require(
            isinstance(answer, range | list | tuple),
            f"{call} should return a range or a list, but returned {show(answer)}.",
        )
        require(
            list(answer) == list(numbers),
            f"{call} should return the rows {show(list(numbers))}, but returned "
            f"{show(list(answer))}.\n{hint}",
        )


@reference  # its message would tell an answer the rows
def check_rows_against_fsdp(
    own_rows: Callable[..., Any], rows: int, mesh_shapes: Sequence[tuple[int, ...]]
) -> None:
    """Compare with the rows that each rank gets from a real `fully_shard`."""

    def numbers_held(mesh_shape: tuple[int, ...]) -> list[int]:
        layer: Any = nn.Embedding.from_pretrained(torch.arange(float(rows)).unsqueeze(1))
        names = ("replicate", "shard")[-len(mesh_shape) :]
        fully_shard(layer, mesh=init_device_mesh("cpu", mesh_shape, mesh_dim_names=names))
        return layer.weight.to_local().flatten().int().tolist()

    cases = {math.prod(mesh_shapes[0]): mesh_shapes}
    for shape, expected in run_cases("own_rows", own_rows, numbers_held, cases):
        check_rows(own_rows, rows, shape, expected)
