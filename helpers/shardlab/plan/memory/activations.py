"""The bytes that one microbatch saves for backward on one device, and that backward adds.

Each term is a tensor that autograd keeps. With LayerNorm, a 4h GeLU MLP and dropout they add up
to the formulas of Korthikanti et al. 2023. RMSNorm and SwiGLU follow transformers' Llama.
"""

import functools
from typing import NamedTuple

from shardlab.plan.arithmetic import ceil_div
from shardlab.plan.reading.shape import BlockShape, Shape

FLOAT, INDEX = 4, 8  # bytes; norms' statistics and the loss are in fp32 in every recipe


class Microbatch(NamedTuple):
    """The parts of a job and a layout that decide the size of an activation."""

    sequences: int
    seq: int
    size: int  # bytes an element
    stored_scores: bool
    tensor: int = 1
    context: int = 1
    vocab_parallel: bool = False
    sequence_parallel: bool = False
    recompute: str = "none"
    fused: bool = False
    loss_chunks: int = 1

    @property
    def tokens(self) -> int:
        return self.sequences * self.seq // self.context

    @property
    def own_tokens(self) -> int:
        """Those of the residual stream, between the parts that tensor parallel splits."""
        return self.tokens // self.tensor if self.sequence_parallel else self.tokens

    def residual(self, shape: Shape) -> int:
        return self.own_tokens * shape.width * self.size

    def keys_and_values(self, shape: Shape) -> int:
        return 2 * self.tokens * shape.kv_heads * shape.head_width // self.tensor * self.size


class BlockBytes(NamedTuple):
    kept: int  # from forward until this block's backward begins
    saved: int  # as its backward begins, after any recomputation
    attention: int  # the part of `saved` that is left when the MLP's backward is done
    mlp_scratch: int  # gradients of activations, at the height of the MLP's backward
    attention_scratch: int


def _norm(shape: Shape, batch: Microbatch, trained: bool) -> int:
    """The bytes that a norm saves for each element."""
    if shape.rms_norm and not batch.fused:  # the input in fp32, and what its weight multiplies
        return FLOAT + trained * (FLOAT if shape.float_norm else batch.size)
    return batch.size


def _statistics(shape: Shape, batch: Microbatch) -> int:
    """A norm saves each token's variance, and LayerNorm saves its mean too."""
    return batch.own_tokens * FLOAT * (1 if shape.rms_norm else 2)


@functools.lru_cache(maxsize=4096)
def block_bytes(shape: Shape, block: BlockShape, batch: Microbatch) -> BlockBytes:
    if block.inert:
        return BlockBytes(0, 0, 0, 0, 0)
    tokens, size, residual = batch.tokens, batch.size, batch.residual(shape)
    heads = shape.heads // batch.tensor
    normed = _norm(shape, batch, block.trained_norms)
    norm = (1 + block.post_norms) * batch.own_tokens * shape.width * normed
    norm += _statistics(shape, batch)
    mask = batch.own_tokens * shape.width if shape.dropout else 0  # a byte an element, as on GPUs
    # Sequence parallel saves a rank's own tokens, and gathers the others again in backward.
    gathered = tokens * shape.width * size if batch.sequence_parallel else 0

    queries = tokens * heads * shape.head_width * size
    keys_and_values = batch.keys_and_values(shape)
    attention = norm + 2 * queries + keys_and_values + mask  # the output is as large
    attention += residual * ("attention" in block.saved_inputs)
    if block.head_norms:
        attention += (queries + keys_and_values // 2) // size * normed
    attention_scratch = residual + 2 * queries + keys_and_values
    if batch.context > 1:  # everyone's keys and values, and their gradients
        attention_scratch += 2 * batch.context * keys_and_values
    if batch.stored_scores and block.attention_width:
        scores, log_sums = heads * tokens * batch.seq, 0
        softmax = FLOAT if shape.float_softmax else size
        # The second matmul saves a copy of the softmax's result, if dropout or a cast changed it.
        copy = size + 1 if shape.attention_dropout else size * (softmax != size)
        attention += scores * (softmax + copy)
        attention += 2 * queries - keys_and_values  # a shared key or value is copied for each head
        attention_scratch += 2 * scores * softmax - scores * copy * (softmax != size)
    else:
        log_sums = heads * tokens * FLOAT
        attention += log_sums

    chosen = shape.experts_per_token if block.expert_width else 0
    inner = tokens * (block.mlp_width + chosen * block.expert_width) // batch.tensor * size
    # The activation function's input and output; a gate adds the other factor and the product.
    copies = 1 + ("down" in block.saved_inputs) + 3 * shape.stepwise_gelu
    copies += block.gated * (1 if batch.fused else 2)
    mlp = norm + copies * inner + mask + tokens * block.adapter_width * size
    mlp += residual * ("mlp" in block.saved_inputs)
    mlp_scratch = residual + (2 if block.gated or shape.stepwise_gelu else 1) * inner + gathered
    if chosen:  # each token's copies on their way to the experts and back, and the router's output
        routed = chosen * tokens * shape.width * size
        mlp += 2 * routed + tokens * (shape.experts * FLOAT + chosen * INDEX)
        mlp_scratch += routed

    if block.packed:  # a quantised matrix is expanded for each matmul
        mlp_scratch += max(block.packed) * size

    kept = saved = attention + mlp
    if batch.recompute == "full":
        kept = residual
    elif batch.recompute == "selective":  # every other linear layer's output, and attention's
        every_other = list(zip(block.linears, block.row_parallel, strict=True))[::2]
        # A row-parallel layer's output is a partial sum, which has the full width on every rank.
        outputs = sum(width // (1 if whole else batch.tensor) for (_, width), whole in every_other)
        kept = residual + tokens * outputs * size + queries + log_sums
    return BlockBytes(kept, saved, attention, mlp_scratch, attention_scratch)


class HeadBytes(NamedTuple):
    norm: int  # saved by the last norm and the output layer
    logits: int
    log_probabilities: int  # saved by the loss, whose backward makes two more of this size


def head_bytes(shape: Shape, batch: Microbatch) -> HeadBytes:
    vocab = ceil_div(shape.vocab, batch.tensor) if batch.vocab_parallel else shape.vocab
    elements = ceil_div(batch.tokens, batch.loss_chunks) * vocab
    each = _norm(shape, batch, shape.blocks[-1].trained_norms) + shape.trains_output * batch.size
    norm = batch.own_tokens * shape.width * each + _statistics(shape, batch)
    return HeadBytes(norm, elements * batch.size, elements * FLOAT)


def repeated_share(block: BlockShape, recompute: str) -> float:
    """The share of a block's forward pass that is computed a second time."""
    if recompute == "selective":
        work = [inputs * outputs for inputs, outputs in block.linears]
        return sum(work[1::2]) / sum(work)
    return float(recompute == "full")
