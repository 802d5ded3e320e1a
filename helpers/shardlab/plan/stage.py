"""One pipeline stage of a job in a layout: what each of its devices has to work on."""

import functools
import itertools
from collections import Counter
from typing import NamedTuple

from shardlab.plan.job import LOSS_CHUNKS, Job
from shardlab.plan.layout import Layout
from shardlab.plan.memory.activations import Microbatch
from shardlab.plan.param_groups import ParamGroup, Sharding, block_group, end_groups
from shardlab.plan.reading.shape import BlockShape, Shape


class Run(NamedTuple):
    """Equal blocks that follow each other."""

    block: BlockShape
    length: int


@functools.lru_cache(maxsize=1024)
def runs_by_stage(shape: Shape, stages: tuple[int, ...]) -> list[tuple[Run, ...]]:
    edges = itertools.pairwise([0, *itertools.accumulate(stages)])
    return [
        tuple(Run(block, len(list(same))) for block, same in itertools.groupby(shape.blocks[a:b]))
        for a, b in edges
    ]


@functools.lru_cache(maxsize=1024)
def representative_stages(shape: Shape, stages: tuple[int, ...]) -> dict[int, int]:
    """The stages that are worth costing, by index, with how many stages each one stands for.

    They are both ends, and the earliest of each kind of stage between them. A later stage with the
    same blocks takes as long, and has fewer microbatches in flight.
    """
    runs = runs_by_stage(shape, stages)
    middle = {runs[index]: index for index in range(len(stages) - 2, 0, -1)}
    counts = Counter(middle[each] for each in runs[1:-1])
    return {index: counts[index] or 1 for index in sorted({0, *counts, len(stages) - 1})}


class Totals(NamedTuple):
    """`ParamGroup`'s first sizes, over all of a stage's groups."""

    numel: int
    padded: int
    shard: int
    tensors: int


def _totals(groups: list[tuple[ParamGroup, int]]) -> Totals:
    numel = padded = shard = tensors = 0
    for group, count in groups:
        numel += count * group.numel
        padded += count * group.padded
        shard += count * group.shard
        tensors += count * group.tensors
    return Totals(numel, padded, shard, tensors)


class Stage:
    """`layout` has its microbatch and its stages filled in."""

    def __init__(self, job: Job, layout: Layout, index: int) -> None:
        assert layout.microbatch and layout.stages
        self.job, self.layout, self.index = job, layout, index
        self.first, self.last = index == 0, index == layout.pipeline - 1
        # The stages that it exchanges messages with, counted for each of its interleaved parts.
        self.neighbours = 2 * layout.interleave - self.first - self.last
        self.microbatches = job.batch_on(layout.devices) // (layout.data * layout.microbatch)
        # Forward passes that await their backward, each through 1/interleave of the blocks.
        later, cuts = layout.pipeline - index - 1, layout.interleave
        ahead = later if cuts == 1 else 2 * later + (cuts - 1) * layout.pipeline
        self.in_flight = min(ahead + 1, cuts * self.microbatches)
        self.batch = Microbatch(
            layout.microbatch,
            job.seq,
            job.sizes.compute,
            job.attention == "stored",
            layout.tensor,
            layout.context,
            layout.vocab_parallel,
            layout.sequence_parallel,
            layout.recompute,
            job.fused,
            LOSS_CHUNKS if job.chunked_loss else 1,
        )
        sharding = Sharding(
            layout.tensor, layout.vocab_parallel, layout.expert, layout.shards, layout.zero
        )
        self.runs = runs_by_stage(job.shape, layout.stages)[index]
        self.depth = layout.stages[index]  # in blocks
        self.ends = end_groups(job.shape, self.first, self.last, sharding)
        self.blocks = [(block_group(block, sharding), length) for block, length in self.runs]
        self.param_groups: list[tuple[ParamGroup, int]] = [*self.blocks, (self.ends.root, 1)]
        self.whole = _totals(self.param_groups)
        self.trained = _totals([(group.trained, count) for group, count in self.param_groups])
