from shardlab.plots.diagrams.drawing import Drawing
from shardlab.plots.diagrams.layout import across_ranks, branches, column, frame, grid, row
from shardlab.plots.diagrams.parts import arrow, bar, block, cells, tensor, text
from shardlab.plots.diagrams.svg import Graphic


def placements() -> Drawing:
    ranks, square = range(4), (40, 40)
    held = {
        '"whole"\nReplicate()': [tensor("", "(8, 8)", size=square) for _ in ranks],
        '"rows"\nShard(0)': [
            tensor("", "(2, 8)", split="rows", held=rank, size=square) for rank in ranks
        ],
        '"columns"\nShard(1)': [
            tensor("", "(8, 2)", split="columns", held=rank, size=square) for rank in ranks
        ],
        '"partial"\nPartial()': [tensor("", "(8, 8)", partial=True, size=square) for _ in ranks],
    }
    meanings = ["four copies", "joined top to bottom", "joined left to right", "added up"]
    lines: list[list[Graphic | str]] = [
        [name, *tensors, meaning]
        for (name, tensors), meaning in zip(held.items(), meanings, strict=True)
    ]
    return Drawing(
        grid([["", *(text(f"rank {rank}", bold=True) for rank in ranks), ""], *lines], gap=18),
        "One 8 by 8 matrix on four ranks, in four placements. Each rank holds a whole copy, or 2 "
        "of the rows, or 2 of the columns, or an 8 by 8 term of a sum.",
    )


def llama_block() -> Drawing:
    def linear(name: str) -> Graphic:
        return block(name, "weights", width=84)

    attention = row(
        block("RMSNorm"),
        branches(
            row(linear("q_proj"), arrow(), block("RoPE")),
            row(linear("k_proj"), arrow(), block("RoPE")),
            linear("v_proj"),
        ),
        block("attention"),
        arrow(),
        linear("o_proj"),
    )
    mlp = row(
        block("RMSNorm"),
        branches(row(linear("gate_proj"), arrow(), block("SiLU")), linear("up_proj")),
        block("multiply"),
        arrow(),
        linear("down_proj"),
    )
    return Drawing(
        column(frame("first half: attention", attention), frame("second half: gated MLP", mlp)),
        "A Llama block. In its first half, q_proj, k_proj and v_proj feed attention, with RoPE on "
        "the queries and keys, and o_proj follows. In its second half, the SiLU of gate_proj's "
        "output is multiplied by up_proj's, and down_proj follows.",
    )


def loading() -> Drawing:
    def weight(rank: int, kind: str, note: str, held: bool = True) -> Graphic:
        return tensor("", note, kind, split="rows", held=rank if held else [], parts=2)

    steps = [
        "1. build on\nthe meta device",
        "2. shard, then\nto_empty",
        "3. read its own\nrows of the file",
    ]
    ranks: list[list[Graphic | str]] = [
        [
            text(f"rank {rank}", bold=True),
            weight(rank, "empty", "no memory", held=False),
            arrow(),
            weight(rank, "other", "(192, 128), not set"),
            arrow(),
            weight(rank, "weights", "(192, 128)"),
        ]
        for rank in range(2)
    ]
    return Drawing(
        grid([["", steps[0], "", steps[1], "", steps[2]], *ranks], gap=14),
        "Loading a weight of 384 rows on two ranks. On the meta device it has no memory. After "
        "sharding, each rank allocates 192 rows, and then fills them from the file.",
    )


def lora() -> Drawing:
    frozen = tensor("W, frozen", "(384, 128)", "weights", size=(40, 96))
    adapter = row(
        tensor("A, trained", "(4, 128)", "highlight", size=(40, 7)),
        arrow(),
        tensor("", "(T, 4)", "activations", size=(7, 30)),
        arrow(),
        tensor("B, trained", "(384, 4)", "highlight", size=(7, 96)),
        arrow(),
        block("× γ"),
    )
    return Drawing(
        row(
            tensor("X", "(T, 128)", "activations", size=(40, 30)),
            branches(frozen, adapter),
            block("add"),
            arrow(),
            tensor("Y", "(T, 384)", "activations", size=(96, 30)),
        ),
        "LoRA on a layer with 128 inputs and 384 outputs. The input passes through the frozen "
        "weight W. It also passes through the thin matrix A, down to 4 features, and through B, up "
        "to 384. That result is scaled, and the two are added.",
    )


def formats() -> Drawing:
    def bits(exponent: int, fraction: int) -> Graphic:
        sign = ("±", 1, "other")
        return bar(
            [sign, (str(exponent), exponent, "highlight"), (str(fraction), fraction, "weights")], 17
        )

    key = row(block("sign", "other"), block("exponent", "highlight"), block("fraction", "weights"))
    sizes: list[list[Graphic | str]] = [
        ["fp32", bits(8, 23)],
        ["bf16", bits(8, 7)],
        ["FP8 (e4m3)", bits(4, 3)],
        ["", key],
    ]
    return Drawing(
        grid(sizes, left=True),
        "The bits of three formats, each with one bit for the sign. fp32 has 8 for the exponent "
        "and 23 for the fraction, bf16 has 8 and 7, and FP8 has 4 and 3.",
    )


def quantised_gather() -> Drawing:
    return Drawing(
        across_ranks(
            lambda rank: tensor("shard", "fp32", "weights", split="rows", held=rank),
            "all-reduce: the largest magnitude of all, which sets the scale",
            lambda rank: tensor("shard ÷ scale", "FP8", "highlight", split="rows", held=rank),
            "all-gather: join the four quantised shards",
            lambda rank: row(
                tensor("whole", "FP8", "highlight"),
                arrow("× scale"),
                tensor("whole", "fp32", "weights"),
            ),
        ),
        "A quantised all-gather. Four ranks agree on a scale with an all-reduce. Each divides its "
        "shard by the scale and rounds it to FP8. After the all-gather, each multiplies the whole "
        "weight by the scale.",
    )


def qlora() -> Drawing:
    stored = frame(
        "stored, for every 64 weights",
        cells([3, 12, 7, "…", 9], "weights"),
        "64 codes of 4 bits",
        block("one scale", "other"),
    )
    frozen = row(block("matmul with W,\nthen free W", "forward"))
    return Drawing(
        column(
            row(stored, arrow("dequantise"), tensor("W", "bf16", "weights"), arrow(), frozen),
            "The adapter's A and B are not quantised, and are trained as in LoRA.",
        ),
        "QLoRA stores a frozen weight as 4-bit codes, with one scale for every 64. To use a layer, "
        "it dequantises the weight to bf16, does the matmul, and frees the bf16 copy.",
    )
