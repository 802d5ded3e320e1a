"""What the planner knows of a model: its parameter tensors, and the widths of its activations."""

import functools
from dataclasses import dataclass
from typing import Literal

from shardlab.plan.inputs import PlanError

Split = Literal["rows", "columns", "vocabulary", None]  # what tensor parallel divides


@dataclass(frozen=True)
class Weight:
    """A parameter tensor, seen as a matrix. FSDP shards its rows."""

    rows: int
    columns: int = 1
    split: Split = None
    in_attention: bool = False
    per_expert: bool = False  # the rows are experts
    trained: bool = True
    packing: float = 1.0  # its bytes, as a share of what it would take unquantised

    @property
    def numel(self) -> int:
        return self.rows * self.columns


# Parts and shapes compare by identity, which makes them cheap keys for the search's caches.
@dataclass(frozen=True, eq=False)
class BlockShape:
    weights: tuple[Weight, ...]
    mlp_width: int  # of the MLP that every token passes through; 0 if there are only experts
    expert_width: int = 0
    gated: bool = False  # as in SwiGLU
    linears: tuple[tuple[int, int], ...] = ()  # (inputs, outputs) of each linear layer, in order
    row_parallel: tuple[bool, ...] = ()  # for each, whether it writes to the residual stream
    attention_width: int = 0  # heads × head width of its softmax attention; 0 if it has none
    window: int | None = None  # of sliding-window attention, in tokens
    head_norms: bool = False  # on queries and keys, as in Qwen3
    post_norms: bool = False  # on what attention and the MLP return, as in Gemma
    # A frozen layer has no use for its input in backward, unless an adapter beside it has.
    saved_inputs: frozenset[str] = frozenset({"attention", "mlp", "down"})
    trained_norms: bool = True
    adapter_width: int = 0  # the ranks of all its LoRA adapters together
    inert: bool = False  # nothing in it or before it trains, so backward stops short of it

    def multiplied(self, shape: "Shape") -> float:
        """The weights that one token is multiplied by."""
        used = shape.experts_per_token / max(shape.experts, 1)
        dense = sum(weight.numel for weight in self.matrices if not weight.per_expert)
        return dense + used * sum(weight.numel for weight in self.matrices if weight.per_expert)

    @functools.cached_property
    def matrices(self) -> list[Weight]:
        """A model that is known only by its count has flat tensors, which stand for matrices."""
        is_flat = not any(w.columns > 1 and w.split for w in self.weights)
        return [weight for weight in self.weights if weight.columns > 1 or is_flat]

    @functools.cached_property
    def packed(self) -> list[int]:
        """The elements of each quantised matrix, which is expanded whenever it is used."""
        return [weight.numel for weight in self.weights if weight.packing < 1]

    def attended(self, seq: int) -> int:
        """The most tokens that one token attends to, in a sequence of this length."""
        return min(seq, self.window or seq)

    @functools.cached_property
    def trained_share(self) -> float:
        return sum(w.numel for w in self.weights if w.trained) / sum(w.numel for w in self.weights)


@dataclass(frozen=True, eq=False, repr=False)
class Shape:
    name: str
    embedding: tuple[Weight, ...]  # all that comes before the blocks
    blocks: tuple[BlockShape, ...]  # equal blocks are one object
    head: tuple[Weight, ...]  # all that comes after them, less a tied output layer
    width: int
    heads: int
    kv_heads: int
    head_width: int
    vocab: int
    context: int | None = None  # the longest sequence that it was built for
    learned_positions: bool = False  # so it cannot take a longer one
    tied: Weight | None = None  # the embedding, if it is the output layer too
    experts: int = 0
    experts_per_token: int = 0
    rms_norm: bool = False
    float_norm: bool = False  # Gemma's RMSNorm, which stays in fp32 until it is scaled
    float_softmax: bool = False  # stored attention takes its softmax in fp32, as in Llama
    stepwise_gelu: bool = False  # GPT-2's, which is written out in several operations
    dropout: bool = False  # on what attention and the MLP add to the residual stream
    attention_dropout: bool = False
    estimate: str = ""  # why its activations are only estimates, if they are
    notes: tuple[str, ...] = ()  # what else a plan must say about how the model was read

    @functools.cached_property
    def parameters(self) -> int:
        """Tied parameters count once."""
        return sum(weight.numel for weight in self._weights())

    @functools.cached_property
    def trained_parameters(self) -> int:
        return sum(weight.numel for weight in self._weights() if weight.trained)

    @functools.cached_property
    def trains_output(self) -> bool:
        outputs = [self.tied] if self.tied else [w for w in self.head if w.split == "vocabulary"]
        return all(weight.trained for weight in outputs)

    def _weights(self) -> tuple[Weight, ...]:
        in_blocks = (weight for block in self.blocks for weight in block.weights)
        return (*self.embedding, *in_blocks, *self.head)

    @functools.cached_property
    def kinds_of_block(self) -> tuple[BlockShape, ...]:
        return tuple(dict.fromkeys(self.blocks))

    def __repr__(self) -> str:
        experts = f", {self.experts} experts" if self.experts else ""
        frozen = self.parameters - self.trained_parameters
        trained = f" ({self.trained_parameters:,} train, and the rest are frozen)" if frozen else ""
        return (
            f"{self.name}: {self.parameters:,} parameters{trained}, "
            f"{len(self.blocks)} blocks of width "
            f"{self.width:,}, {self.heads} heads ({self.kv_heads} key-value){experts}"
        )


def gpt_shape(layers: int, width: int, heads: int, vocab: int) -> Shape:
    """The matrices of a GPT with a tied embedding and an MLP four times as wide."""
    linears = ((width, 3 * width), (width, width), (width, 4 * width), (4 * width, width))
    splits: tuple[Split, ...] = ("rows", "columns") * 2
    weights = tuple(
        Weight(outputs, inputs, split, in_attention=place < 2)
        for place, ((inputs, outputs), split) in enumerate(zip(linears, splits, strict=True))
    )
    tokens = Weight(vocab, width, "vocabulary")
    block = BlockShape(
        weights, 4 * width, linears=linears, row_parallel=(False, True) * 2, attention_width=width
    )
    return Shape(
        "GPT",
        (tokens,),
        (block,) * layers,
        (),
        width=width,
        vocab=vocab,
        tied=tokens,
        heads=heads,
        kv_heads=heads,
        head_width=max(1, width // heads),
    )


def typical_shape(parameters: int, name: str) -> Shape:
    """A GPT with exactly this many parameters, about 128 times as wide as it is deep."""
    if parameters < 10_000:
        raise PlanError(
            f"A model of {parameters:,} parameters is too small to split. "
            f"For millions or billions, write {parameters}M or {parameters}B."
        )
    ideal = (parameters * 128 / 12) ** (1 / 3)  # a block has 12·width² parameters
    ideal = min(ideal, (parameters / 24) ** 0.5)
    step = next(step for step in (1024, 256, 64, 16) if ideal >= step)
    width = round(ideal / step) * step
    heads = max(8, width // 128)
    vocab = min(32_000, parameters // (8 * width))
    rest = parameters - vocab * width
    layers = max(1, round(rest / (12 * width**2)))
    # The tensors are flat, since their rows are unknown, and sized to make the total exact.
    twelfth = rest // (12 * layers)
    attention, mlp = Weight(twelfth, 1, "rows", in_attention=True), Weight(4 * twelfth, 1, "rows")
    linears = ((width, width),) * 4 + ((width, 4 * width), (4 * width, width))
    block = BlockShape(
        (attention,) * 4 + (mlp,) * 2,
        4 * width,
        linears=linears,
        row_parallel=(False, False, False, True, False, True),
        attention_width=width,
    )
    tokens = Weight(vocab * width, 1, "vocabulary")
    return Shape(
        name,
        embedding=(tokens,),
        blocks=(block,) * layers,
        head=(Weight(rest - 12 * layers * twelfth),),
        width=width,
        heads=heads,
        kv_heads=heads,
        head_width=width // heads,
        vocab=vocab,
        tied=tokens,
        estimate="a parameter count does not give the model's shape, so a typical GPT is assumed",
    )
