"""The memory of one device: its states, and the highest of the moments in a step."""

from collections.abc import Iterator

from shardlab.plan.memory.activations import FLOAT, block_bytes, head_bytes
from shardlab.plan.memory.states import StateBytes
from shardlab.plan.stage import Stage

# Bytes of weights, gradients, activations and other things. The optimizer's never change.
Moment = tuple[int, int, int, int]


def _all_states(stage: Stage) -> StateBytes:
    """What is held when the optimizer steps. Adam keeps a 4-byte step count for each tensor."""
    sizes, zero = stage.job.sizes, stage.layout.zero
    return StateBytes(
        sizes.weights * (stage.whole.shard if zero >= 3 else stage.whole.padded),
        sizes.gradients * (stage.trained.shard if zero >= 2 else stage.trained.padded),
        stage.job.optimizer_bytes(stage.trained.shard) + FLOAT * stage.trained.tensors,
    )


def states(stage: Stage) -> StateBytes:
    """Those that are on the device."""
    held = _all_states(stage)
    return StateBytes(held.weights * (stage.layout.zero < 3), 0, 0) if stage.job.offload else held


def host_bytes(stage: Stage) -> int:
    """The states that are offloaded. The CPU's optimizer needs the weights in some form too."""
    if not stage.job.offload:
        return 0
    sizes = stage.job.sizes
    has_weights = sizes.master or stage.layout.zero == 3
    copy = 0 if has_weights else sizes.weights * stage.trained.shard
    return _all_states(stage).total - states(stage).total + copy


def receive_bytes(stage: Stage) -> int:
    """The buffers for what a stage's neighbours send. torch's last from step to step."""
    count = stage.microbatches if stage.job.pipelining == "torch" else 1
    return stage.neighbours * count * stage.batch.residual(stage.job.shape)


def peak(stage: Stage, held: StateBytes) -> Moment:
    moments = [*_backward(stage, held, stage.in_flight, accumulating=False), *_finish(stage, held)]
    if stage.microbatches > 1:  # a later backward meets the gradients of the earlier ones
        in_flight = min(stage.in_flight, stage.layout.interleave * stage.microbatches - 1)
        moments += _backward(stage, held, in_flight, accumulating=True)
    return max(moments, key=sum)


def _backward(
    stage: Stage, held: StateBytes, in_flight: int, accumulating: bool
) -> Iterator[Moment]:
    """Follows one microbatch's backward from the loss to the embedding.

    Memory changes by the same amount from one block to the next, so of a run of equal blocks
    only the first two and the last two are looked at. `accumulating` means that the gradients of
    earlier microbatches are there already.
    """
    job, layout, shape, batch = stage.job, stage.layout, stage.job.shape, stage.batch
    size, stored = job.sizes.compute, job.sizes.gradients
    root, (root_trained, head, tied) = stage.ends.root, (part.trained for part in stage.ends)
    residual, fsdp = batch.residual(shape), layout.zero == 3
    # In a pipeline, torch has FSDP keep whole weights and gradients until the step ends.
    deferred = fsdp and layout.pipeline > 1
    scatters = layout.zero >= 2 and not deferred  # each group's gradients, as soon as they are made
    # DDP's buckets, ZeRO's flat buffers and fp32 main gradients are there from the start.
    preallocated = not fsdp and (layout.zero > 0 or layout.replicas > 1 or stored != size)
    # Otherwise each new gradient is added to an existing one, or moved to the CPU, and freed.
    keeps_new = not (preallocated or accumulating or job.offload)
    piles_up = scatters or keeps_new
    regathers = fsdp and layout.reshard

    # With separate ends, the embedding is freed after its forward, and the head after its backward.
    embedding = stage.ends.embedding if layout.separate_ends else 0

    weights = held.weights
    if fsdp:
        weights += size * (root.padded - embedding if regathers else stage.whole.padded)
    gradients = held.gradients if preallocated or accumulating else 0
    if deferred and accumulating:
        gradients = stored * stage.trained.numel
    other = receive_bytes(stage)

    costs = [block_bytes(shape, run.block, batch) for run in stage.runs]
    activations = sum(cost.kept * run.length for cost, run in zip(costs, stage.runs, strict=True))
    loss = head_bytes(shape, batch)
    # A pipeline holds on to a stage's output, and its input is the buffer that it arrived in.
    output = loss.logits * (layout.pipeline > 1) if stage.last else residual
    if (cuts := layout.interleave) > 1:  # only one pass in flight is of the last stage of all
        activations = in_flight * activations // cuts + (in_flight - 1) * residual + output
        if job.pipelining == "torch" and accumulating:  # it keeps all that it has sent in the step
            other += max(0, stage.neighbours * stage.microbatches - 2 * in_flight + 1) * residual
    else:
        activations = in_flight * (activations + output)
    if job.pipelining == "torch":
        other -= (in_flight - stage.first * min(in_flight, layout.pipeline)) * residual

    def alive(total: int, largest: int) -> int:
        """New gradients that are alive once `total` elements of them have been made."""
        return size * (total if piles_up or (deferred and stored != size) else min(total, largest))

    prefetched = size * stage.blocks[-1][0].padded if regathers else 0  # FSDP's next all-gather
    scatter_input = 0  # the input of FSDP's last reduce-scatter, which it keeps until the next
    if stage.last:
        top = activations + loss.norm
        copies = 3 if layout.vocab_parallel else 2  # `loss_parallel` makes the softmax as well
        earlier = size * head.largest * job.chunked_loss  # the gradient from the earlier chunks
        scratch = copies * loss.log_probabilities
        yield weights, gradients + earlier, top + loss.log_probabilities, other + scratch
        whole_input = residual * layout.tensor if batch.sequence_parallel else residual
        scratch = loss.logits + whole_input * (1 + batch.sequence_parallel)
        yield weights, gradients + earlier + size * head.largest, top, other + prefetched + scratch
        if layout.separate_ends:
            weights -= size * head.padded
            scatter_input = stored * head.padded
            buffers = prefetched + scatter_input
            yield weights, gradients + size * head.numel, activations, other + buffers
            gradients += stored * head.shard * keeps_new
        elif piles_up:
            gradients += size * head.numel
        elif stage.first:  # autograd holds a tied weight's gradient until it has both parts
            gradients += size * tied.numel

    remaining = stage.depth
    for (group, length), cost in zip(stage.blocks[::-1], costs[::-1], strict=True):
        gathered, trained = size * group.padded if regathers else 0, group.trained
        # What each finished block leaves behind, or frees.
        gain_weights = gathered if deferred else gathered - size * group.padded * fsdp
        gain_gradients = stored * (trained.shard if scatters else trained.numel) * keeps_new
        own_input = stored * trained.padded * (fsdp and scatters)  # to its reduce-scatter
        for done in {0, min(1, length - 1), max(0, length - 2), length - 1}:
            w = weights + done * gain_weights + gathered
            g = gradients + done * gain_gradients
            a = activations - (done + 1) * cost.kept
            prefetched = gathered if remaining - done > 1 else size * embedding
            o = other + prefetched + (own_input if done else scatter_input)
            yield w, g + size * trained.largest, a + cost.saved, o + cost.mlp_scratch
            yield w, g + alive(trained.mlp, 0), a + cost.attention, o + cost.attention_scratch
            yield w, g + alive(trained.numel, trained.largest), a + residual, o + 3 * residual
            if scatters:  # the gradients are copied into one buffer, once the weights are freed
                w -= size * group.padded * fsdp
                o = other + prefetched + stored * trained.padded + residual
                yield w, g + max(size * trained.numel, stored * trained.shard), a, o
        weights += length * gain_weights
        gradients += length * gain_gradients
        activations -= length * cost.kept
        scatter_input = own_input
        remaining -= length

    rest = root_trained.numel - head.numel
    weights += size * embedding
    if stage.first:
        both = 2 * size * tied.numel if stage.last else 0  # the embedding's part, and their sum
        made = alive(rest, root_trained.largest) + both
        yield weights, gradients + made, activations, other + scatter_input
    if scatters:
        weights -= size * (embedding or root.padded) * fsdp
        copy = stored * (embedding or root_trained.padded)
        yield weights, gradients + size * rest, activations, other + copy


def _finish(stage: Stage, held: StateBytes) -> Iterator[Moment]:
    """The moments after the last backward. Fused Adam needs no memory of its own."""
    sizes, buffers = stage.job.sizes, receive_bytes(stage)
    if stage.layout.zero == 3 and stage.layout.pipeline > 1:
        freed = reduced = 0
        for group in stage.ends.root, stage.blocks[0][0]:  # in the order that FSDP reduces them
            weights = held.weights + sizes.compute * (stage.whole.padded - freed - group.padded)
            left = stage.trained.numel - reduced + reduced // stage.layout.shards
            copy = sizes.gradients * group.trained.padded
            yield weights, sizes.gradients * left, 0, buffers + copy
            freed, reduced = group.padded, group.trained.padded
    # Master weights need fp32 gradients, which are made for one group at a time.
    cast = (
        FLOAT * max(group.trained.shard for group, _ in stage.param_groups)
        if sizes.master and sizes.gradients < FLOAT and not stage.job.offload
        else 0
    )
    yield held.weights, held.gradients, 0, buffers + cast
