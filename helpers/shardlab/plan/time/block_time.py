"""The seconds that one device takes for one microbatch, in one block and in the head."""

import functools
from typing import NamedTuple

from shardlab.plan.memory.activations import FLOAT, Microbatch, repeated_share
from shardlab.plan.reading.shape import BlockShape, Shape
from shardlab.plan.time.cluster import Cluster

PRODUCTS, ATTENTION, MEMORY = "matrix products", "attention", "memory-bound work"
RECOMPUTING, LAUNCHING = "recomputation", "launching kernels"

# Round counts, which were not fitted. The forward of the course's block starts this many
# operations. Backward starts twice as many from C++, in about the same time.
OPERATIONS = 40
RESIDUAL_PASSES = 10  # two norms read and write the stream, and two sums read two and write one
SCORE_PASSES = 4  # stored scores are written, read and written by softmax, and read
CAST_BYTES = 6  # more in each of those passes, for a softmax in fp32 between two casts
ADAPTER_OPERATIONS = 5  # beside each linear layer, for LoRA, and again for expanding 4-bit weights
ADAPTER_PASSES = 6  # a LoRA adapter's output is written, scaled, and added to its layer's
MESSAGE_OPERATIONS = 8  # to make buffers, start a send and a receive, and wait for them
LOSS_PASSES = 7  # over the logits in fp32, forward and backward together


class BlockTime(NamedTuple):
    forward: float
    backward: float
    by_kind: dict[str, float]  # of both together


def _matmul_seconds(shape: Shape, block: BlockShape, batch: Microbatch, cluster: Cluster) -> float:
    """Forward's four matmuls: into attention and out of it, and into the MLP and out of it."""
    tokens, width, ways = batch.tokens, shape.width, batch.tensor
    sizes: list[tuple[float, int]] = [
        (tokens, (shape.heads + 2 * shape.kv_heads) * shape.head_width),
        (tokens, shape.heads * shape.head_width),
        (tokens, block.mlp_width * (1 + block.gated)),
        (tokens, block.mlp_width),
    ]
    if block.expert_width:  # evenly loaded, each expert has its own matmul
        rows = tokens * shape.experts_per_token / shape.experts
        sizes += shape.experts * [(rows, block.expert_width * n) for n in (1 + block.gated, 1)]
    sizes = [(rows, side) for rows, side in sizes if side]
    seconds = sum(cluster.product_seconds(r, width, side / ways, batch.size) for r, side in sizes)
    # A block of another design has more weights or fewer, and takes longer or less in proportion.
    counted = sum(rows / tokens * width * side for rows, side in sizes)
    return seconds * block.multiplied(shape) / counted


def _attention_seconds(
    shape: Shape, block: BlockShape, batch: Microbatch, cluster: Cluster
) -> tuple[float, float]:
    """Forward, and backward. Linear attention's own work is small, and is left out."""
    if not block.attention_width:
        return 0, 0
    for_each_key = 4 * batch.tokens * block.attention_width / batch.tensor  # FLOPs
    peak = cluster.peak_flops(batch.size)
    if batch.stored_scores:  # every score is computed, even if a mask then hides it
        scores = shape.heads / batch.tensor * batch.tokens * batch.seq
        size = batch.size + CAST_BYTES * (shape.float_softmax and batch.size < FLOAT)
        forward = for_each_key * batch.seq / (peak * cluster.constants.product_share)
        forward += cluster.memory_seconds(SCORE_PASSES * scores * size)
        return forward, 2 * forward
    # A fused kernel skips masked scores, and makes the others again in backward. On average a
    # token attends to half of the sequence, or to nearly all of a much shorter window.
    window = block.attended(batch.seq)
    keys = window * (1 - window / (2 * batch.seq))
    forward = for_each_key * keys / (peak * cluster.constants.attention_share)
    return forward, 2.5 * forward


def _all_to_all(stream: int, chosen: int, ranks: int, stride: int, cluster: Cluster) -> float:
    """Sends each token to its `chosen` experts, which are spread over ranks `stride` apart."""
    machines = min(ranks, ranks * stride / cluster.node)
    if machines <= 1:
        return cluster.lap_seconds(chosen * stream, ranks, stride)
    # As in DeepEP, a token goes just once to each other machine that has any of its experts.
    copies = (machines - 1) * (1 - (1 - 1 / machines) ** chosen)
    latency, bandwidth = cluster.hop(between_machines=True, sharers=cluster.node)
    return cluster.start_seconds + (machines - 1) * latency + copies * stream / bandwidth


@functools.lru_cache(maxsize=4096)
def block_time(
    shape: Shape, block: BlockShape, batch: Microbatch, expert: int, cluster: Cluster
) -> BlockTime:
    matmuls = _matmul_seconds(shape, block, batch, cluster)
    attention, attention_back = _attention_seconds(shape, block, batch, cluster)
    chosen = shape.experts_per_token if block.expert_width else 0
    inner = batch.tokens * (block.mlp_width + chosen * block.expert_width) / batch.tensor
    passed = RESIDUAL_PASSES * batch.residual(shape) + (2 + 3 * block.gated) * inner * batch.size
    adapted = block.linears if block.adapter_width else ()
    passed += batch.tokens * batch.size * sum(n + ADAPTER_PASSES * m for n, m in adapted)
    memory = cluster.memory_seconds(passed)
    # A quantised matrix is read, and written out in full, before each pass multiplies by it.
    expanding = cluster.memory_seconds((0.5 + batch.size) * sum(block.packed))

    # Tensor parallel waits for two all-reduces in each pass, which are four laps.
    stream = batch.tokens * shape.width * batch.size
    tensor = 4 * cluster.lap_seconds(stream, batch.tensor)
    gathered = batch.context * batch.keys_and_values(shape)
    context = cluster.lap_seconds(gathered, batch.context, batch.tensor)
    experts = 2 * _all_to_all(stream, chosen, expert, batch.tensor, cluster) if chosen else 0
    # Programs for experts send one part of the tokens while they compute with another.
    experts_back = cluster.exposed(experts, matmuls * (1 + block.trained_share) + attention_back)
    experts = cluster.exposed(experts, matmuls + attention)

    forward = {PRODUCTS: matmuls, ATTENTION: attention, MEMORY: memory + expanding}
    forward |= {"tensor": tensor, "context": context, "expert": experts}
    backward = {
        PRODUCTS: matmuls * (1 + block.trained_share),  # for the inputs, and for the weights
        ATTENTION: attention_back,
        MEMORY: 2 * memory + expanding,
        "tensor": tensor * (1.5 if batch.sequence_parallel else 1),  # it gathers the inputs again
        "context": 2 * context,
        "expert": experts_back,
    }
    again = batch.recompute != "none"
    if batch.recompute == "full":
        backward[RECOMPUTING] = sum(forward.values())
    elif again:
        backward[RECOMPUTING] = memory + repeated_share(block, batch.recompute) * matmuls + tensor

    # The CPU runs ahead of the GPU, so it costs time only if it is the slower of the two.
    operations = OPERATIONS + ADAPTER_OPERATIONS * (len(adapted) + len(block.packed))
    launching = operations * cluster.constants.launch_seconds
    for kinds, passes in (forward, 1), (backward, 1 + again):
        kinds[LAUNCHING] = max(0, passes * launching - sum(kinds.values()))
    if block.inert:
        backward = {}
    both = {kind: forward.get(kind, 0) + backward.get(kind, 0) for kind in forward | backward}
    return BlockTime(sum(forward.values()), sum(backward.values()), both)


@functools.lru_cache(maxsize=4096)
def head_time(shape: Shape, batch: Microbatch, cluster: Cluster) -> dict[str, float]:
    """The output layer and the loss, forward and backward."""
    vocab = shape.vocab / (batch.tensor if batch.vocab_parallel else 1)
    chunks = batch.loss_chunks
    matmul = chunks * cluster.product_seconds(batch.tokens / chunks, shape.width, vocab, batch.size)
    kinds = {
        RECOMPUTING: matmul * (chunks > 1),
        PRODUCTS: (2 + shape.trains_output) * matmul,
        MEMORY: cluster.memory_seconds(LOSS_PASSES * FLOAT * batch.tokens * vocab),
    }
    launching = 2 * OPERATIONS * cluster.constants.launch_seconds  # about as many as a block's
    return kinds | {LAUNCHING: max(0, launching - sum(kinds.values()))}
