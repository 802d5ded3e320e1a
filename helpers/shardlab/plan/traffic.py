"""The bytes that one device sends in a step, when collectives go round a ring."""

from collections import Counter
from typing import NamedTuple

from shardlab.plan.arithmetic import ceil_div
from shardlab.plan.layout import DEGREES, Layout
from shardlab.plan.memory.activations import FLOAT
from shardlab.plan.param_groups import ParamGroup
from shardlab.plan.stage import Stage


def sent_by_split(stage: Stage) -> dict[str, int]:
    counts = (_data, _tensor, _pipeline, _context, _expert)
    return {split: count(stage) for split, count in zip(DEGREES, counts, strict=True)}


def _lap(nbytes: int, ranks: int) -> int:
    """An all-gather, reduce-scatter or even all-to-all of a whole tensor of `nbytes`."""
    return ceil_div(nbytes * (ranks - 1), ranks)


def _all_reduce(nbytes: int, ranks: int) -> int:
    return _lap(2 * nbytes, ranks)


def gradients_by_ranks(stage: Stage) -> Counter[int]:
    """The elements of the gradients, by the number of ranks that have copies of them."""
    totals: Counter[int] = Counter()
    for group, count in stage.param_groups:
        for padded, ranks in group.trained.buffers:
            totals[ranks] += count * padded
    return totals


def tied_numel(stage: Stage) -> int:
    tied = stage.ends.tied.trained
    return tied.shard if stage.layout.zero >= 2 else tied.numel


class ShardingCalls(NamedTuple):
    """When ZeRO gathers a group's weights and scatters its gradients. The forecast uses it too."""

    # In every microbatch:
    forward_gather: bool = False
    backward_gather: bool = False
    root_gather: bool = False  # the root's weights stay whole from forward to backward
    scatter: bool = False
    # Once in a step:
    step_gather: bool = False
    step_scatter: bool = False


def sharding_calls(layout: Layout) -> ShardingCalls:
    if layout.zero == 0:
        return ShardingCalls()
    if layout.zero == 2:
        return ShardingCalls(scatter=True, step_gather=True)
    if layout.zero == 3 and layout.pipeline == 1:
        return ShardingCalls(True, layout.reshard, root_gather=True, scatter=True)
    # In a pipeline, only a forward frees FSDP's weights, so the next pass gathers them again.
    return ShardingCalls(layout.zero == 3 and layout.reshard, step_gather=True, step_scatter=True)


def gathered(layout: Layout, group: ParamGroup) -> ParamGroup:
    """Below ZeRO-3 every rank keeps whole weights, so only those that train are gathered."""
    return group if layout.zero == 3 else group.trained


def regathered_blocks(stage: Stage) -> list[int]:
    """For each run of equal blocks, how many of them backward gathers, if it gathers at all.

    Backward stops before the frozen first blocks, but it has prefetched one of them by then.
    """
    counts = [0 if block.inert else length for block, length in stage.runs]
    if frozen := counts.count(0):
        counts[frozen - 1] = 1
    return counts


def _data(stage: Stage) -> int:
    layout, sizes, microbatches = stage.layout, stage.job.sizes, stage.microbatches
    if layout.zero == 0:
        totals = gradients_by_ranks(stage)
        return sum(_all_reduce(sizes.gradients * n, ranks) for ranks, n in totals.items())

    calls, sent = sharding_calls(layout), 0
    reduced = (microbatches * calls.scatter + calls.step_scatter) * sizes.gradients
    in_microbatch = [
        calls.forward_gather * length + calls.backward_gather * again
        for (_, length), again in zip(stage.runs, regathered_blocks(stage), strict=True)
    ]
    every = zip(stage.param_groups, [*in_microbatch, calls.root_gather], strict=True)
    for (group, count), gathers in every:
        trained, buffers = group.trained, gathered(layout, group).buffers
        gather = sum(_lap(sizes.compute * padded, ranks) for padded, ranks in buffers)
        scatter = sum(_lap(reduced * padded, ranks) for padded, ranks in trained.buffers)
        scatter += _all_reduce(reduced * trained.shard, layout.replicate)
        sent += (microbatches * gathers + count * calls.step_gather) * gather + count * scatter
    if layout.separate_ends:  # backward gathers the embedding again
        sent += microbatches * _lap(sizes.compute * stage.ends.embedding, layout.shards)
    return sent


def _tensor(stage: Stage) -> int:
    layout, shape, batch = stage.layout, stage.job.shape, stage.batch
    if layout.tensor == 1:
        return 0
    nbytes = batch.tokens * shape.width * batch.size
    lap, all_reduce = _lap(nbytes, layout.tensor), _all_reduce(nbytes, layout.tensor)
    # Recomputation stops at the last tensor that was saved. Unless dropout saves its mask, that
    # is before the MLP's output is summed.
    again = layout.recompute != "none"
    if layout.sequence_parallel:  # 4 all-gathers, 4 reduce-scatters, and 2 inputs gathered again
        block, embedding, head = (10 + again * (3 + shape.dropout)) * lap, 2 * lap, 3 * lap
    else:
        block = (4 + again * (1 + shape.dropout)) * all_reduce
        embedding = head = all_reduce
    sent = block * stage.depth
    if layout.vocab_parallel:
        # The loss needs each token's largest logit, sum of exponentials and target's logit.
        loss = 3 * _all_reduce(batch.tokens * FLOAT, layout.tensor)
        sent += stage.first * embedding + stage.last * (head + loss)
    sent *= stage.microbatches
    if layout.sequence_parallel:  # each rank's norms and biases saw only its own tokens
        unsplit = sum(count * group.trained.unsplit for group, count in stage.param_groups)
        sent += _all_reduce(stage.job.sizes.gradients * unsplit, layout.tensor)
    return sent


def _pipeline(stage: Stage) -> int:
    sent = stage.neighbours * stage.microbatches * stage.batch.residual(stage.job.shape)
    if stage.first != stage.last:  # the two copies of a tied weight add up their gradients
        sent += _all_reduce(stage.job.sizes.gradients * tied_numel(stage), 2)
    return sent


def _context(stage: Stage) -> int:
    """As in Llama 3: keys and values are gathered for each pass, and their gradients scattered."""
    laps = 3 + (stage.layout.recompute == "full")
    each = (stage.layout.context - 1) * stage.batch.keys_and_values(stage.job.shape)
    return stage.microbatches * stage.depth * laps * each


def _expert(stage: Stage) -> int:
    """Tokens go to their experts and back, and so do their gradients. Routing is taken as even."""
    if stage.layout.expert == 1:
        return 0
    shape, batch = stage.job.shape, stage.batch
    exchanges = 4 + 2 * (stage.layout.recompute == "full")
    each = _lap(
        batch.tokens * shape.experts_per_token * shape.width * batch.size, stage.layout.expert
    )
    blocks = sum(run.length for run in stage.runs if run.block.expert_width)
    return stage.microbatches * blocks * exchanges * each
