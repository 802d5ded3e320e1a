"""Parameters that are gathered and reduced together, as in FSDP, and a device's part of them."""

import functools
import math
from typing import NamedTuple

from shardlab.plan.arithmetic import ceil_div
from shardlab.plan.reading.shape import BlockShape, Shape, Weight


class Sharding(NamedTuple):
    """The parts of a layout that decide who holds which parameters."""

    tensor: int
    vocab_parallel: bool
    expert: int
    replicas: int  # that share one copy of the states
    zero: int


class ParamGroup(NamedTuple):
    """A block, or all of a stage outside its blocks. Sizes are in elements."""

    numel: int  # what a device computes with
    padded: int  # the same, padded so that it shards evenly
    shard: int
    buffers: tuple[tuple[int, int], ...]  # (padded, replicas) for dense parameters and for experts
    tensors: int  # as the optimizer sees them
    largest: int
    mlp: int  # the matrices whose gradients are made before attention's
    unsplit: int  # stored gradients of the parameters that every tensor-parallel rank has whole
    unfrozen: "ParamGroup | None" = None  # None if nothing in the group is frozen

    @property
    def trained(self) -> "ParamGroup":
        """The part that has gradients and optimizer states."""
        return self.unfrozen or self


def _local(weight: Weight, sharding: Sharding) -> tuple[int, int]:
    rows, columns = weight.rows, weight.columns
    if weight.split == "rows" or (weight.split == "vocabulary" and sharding.vocab_parallel):
        rows = ceil_div(rows, sharding.tensor)
    elif weight.split == "columns":
        columns = ceil_div(columns, sharding.tensor)
    if weight.packing < 1:  # quantised values are packed into elements of the usual size
        if columns > 1:
            columns = math.ceil(columns * weight.packing)
        else:
            rows = math.ceil(rows * weight.packing)
    return rows // sharding.expert if weight.per_expert else rows, columns


def _shard(sizes: list[tuple[int, int]], ways: int, zero: int) -> int:
    """FSDP pads each tensor's rows. ZeRO-1 and ZeRO-2 pad the end of one flat buffer."""
    if zero == 3:
        return sum(ceil_div(rows, ways) * columns for rows, columns in sizes)
    return ceil_div(sum(rows * columns for rows, columns in sizes), ways if zero else 1)


def group_of(weights: tuple[Weight, ...], sharding: Sharding) -> ParamGroup:
    zero, replicas = sharding.zero, sharding.replicas
    local = [(weight, _local(weight, sharding)) for weight in weights]
    numels = [rows * columns for _, (rows, columns) in local]
    shard, buffers = 0, []
    for per_expert, ways in (False, replicas), (True, replicas // sharding.expert):
        if sizes := [size for weight, size in local if weight.per_expert == per_expert]:
            shard += (part := _shard(sizes, ways, zero))
            buffers.append((part * ways if zero else part, ways))
    unsplit = [size for weight, size in local if weight.split is None]
    trained = tuple(weight for weight in weights if weight.trained)
    return ParamGroup(
        numel=sum(numels),
        padded=sum(padded for padded, _ in buffers),
        shard=shard,
        buffers=tuple(buffers),
        tensors=len(buffers) if zero in (1, 2) else len(weights),
        largest=max(numels, default=0),
        mlp=sum(n for n, w in zip(numels, weights, strict=True) if w.split and not w.in_attention),
        unsplit=_shard(unsplit, replicas, zero if zero >= 2 else 0),
        unfrozen=group_of(trained, sharding) if len(trained) < len(weights) else None,
    )


@functools.lru_cache(maxsize=4096)
def block_group(block: BlockShape, sharding: Sharding) -> ParamGroup:
    return group_of(block.weights, sharding)


class EndGroups(NamedTuple):
    """What a stage has outside its blocks. Under FSDP, that is the root module's own."""

    root: ParamGroup
    head: ParamGroup  # the part of the root that comes after the blocks
    tied: ParamGroup  # the part that is both embedding and head, on this stage or across two

    @property
    def embedding(self) -> int:
        """The padded elements of the part that comes before the blocks, if nothing is tied."""
        return self.root.padded - self.head.padded


@functools.lru_cache(maxsize=4096)
def end_groups(shape: Shape, first: bool, last: bool, sharding: Sharding) -> EndGroups:
    tied = (shape.tied,) if shape.tied and (first or last) else ()
    head = shape.head + tied if last else ()
    root = shape.embedding + (shape.head if last else ()) if first else head
    return EndGroups(*(group_of(weights, sharding) for weights in (root, head, tied)))
