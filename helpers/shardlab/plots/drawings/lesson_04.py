from shardlab.plots.diagrams.drawing import Drawing
from shardlab.plots.diagrams.layout import across_ranks, column, frame, grid, ring, row
from shardlab.plots.diagrams.parts import arrow, bar, block, tensor, text
from shardlab.plots.diagrams.svg import Graphic


def _strip(name: str, shape: str, kind: str, held: int | None = None) -> Graphic:
    return tensor(name, shape, kind, split="columns", held=held, size=(120, 18))


def stages() -> Drawing:
    def stage(number: int) -> list[Graphic]:
        sharded_from = {"weights": 3, "gradients": 2, "optimizer": 1}
        held = {kind: 0 if number >= first else None for kind, first in sharded_from.items()}
        strips = [_strip("", "", kind, part) for kind, part in held.items()]
        return [text(f"stage {number}", bold=True), *strips]

    table = grid([["", "weights", "gradients", "optimizer state"], *map(stage, range(4))], gap=14)
    return Drawing(
        frame("What rank 0 of four keeps", table),
        "What one of four ranks keeps. At stage 0, everything. At stage 1, only a quarter of the "
        "optimizer state. At stage 2, also only a quarter of the gradients. At stage 3, also only "
        "a quarter of the weights.",
    )


def stage_1() -> Drawing:
    return Drawing(
        across_ranks(
            "DDP: all-reduce the gradients",
            lambda rank: _strip("mean gradients", "", "gradients"),
            lambda rank: arrow("Adam", to="down"),
            lambda rank: _strip("its own new weights", "", "weights", rank),
            "broadcast: each owner sends its new weights to the others",
            lambda rank: _strip("all the new weights", "", "weights"),
        ),
        "ZeroRedundancyOptimizer with DDP. After the all-reduce, each of four ranks runs Adam on "
        "the weights that it owns, and broadcasts them, so that every rank has all the new "
        "weights.",
    )


def flat_tensor() -> Drawing:
    sizes = {"embedding": 14, "A": 4, "B": 3, "C": 3}
    tensors = [(name, size, "weights") for name, size in sizes.items()]
    shards = [(f"rank {rank}", sum(sizes.values()) / 4, "weights") for rank in range(4)]
    return Drawing(
        grid(
            [
                ["four tensors", row(*(bar([each], 20) for each in tensors), gap=14)],
                ["", arrow("join", to="down")],
                ["one flat tensor", bar(tensors, 20)],
                ["", arrow("cut", to="down")],
                ["four equal shards", bar(shards, 20)],
            ]
        ),
        "A large embedding and three small tensors are joined into one flat tensor, which is cut "
        "into four equal shards. The embedding is spread over ranks 0, 1 and 2.",
    )


def stage_2() -> Drawing:
    return Drawing(
        across_ranks(
            lambda rank: tensor("flat.grad ÷ 4", "(Ψ,)", "gradients", partial=True, size=(120, 18)),
            "reduce-scatter the gradients, and free flat.grad",
            lambda rank: _strip("gradient", "(Ψ / 4,)", "gradients", rank),
            lambda rank: arrow("Adam", to="down"),
            lambda rank: _strip("master", "(Ψ / 4,)", "weights", rank),
            "all-gather the new weights",
            lambda rank: _strip("flat", "(Ψ,)", "weights"),
        ),
        "The update of stage 2. A reduce-scatter leaves each of four ranks one shard of the mean "
        "gradient. Adam updates that shard of the weights, and an all-gather joins the new shards.",
    )


def formats() -> Drawing:
    def bits(exponent: int, fraction: int) -> Graphic:
        parts = [("±", 1, "other"), (f"exponent: {exponent}", exponent, "highlight")]
        return bar([*parts, (f"fraction: {fraction}", fraction, "data")], 20)

    return Drawing(
        grid([["fp32", bits(8, 23)], ["bf16", bits(8, 7)], ["fp16", bits(5, 10)]], left=True),
        "The bits of three formats. Each has one sign bit. fp32 has 8 bits of exponent and 23 of "
        "fraction, bf16 has 8 and 7, and fp16 has 5 and 10.",
    )


def mixed_precision() -> Drawing:
    optimizer = column(
        block("master weight, fp32: 4 bytes", "optimizer", 210),
        block("two moments, fp32: 8 bytes", "optimizer", 210),
    )
    return Drawing(
        ring(
            [
                block("weight, bf16:\n2 bytes", "weights"),
                block("gradient, bf16:\n2 bytes", "gradients"),
                frame("Adam updates these", optimizer),
            ],
            ["forward,\nbackward", "convert\nto fp32", "round the new master weight to bf16"],
        ),
        "Mixed precision for one parameter. A 2-byte weight gives a 2-byte gradient. Adam uses it "
        "to update a 4-byte master weight and 8 bytes of moments. The master weight is then "
        "rounded to give the next 2-byte weight.",
    )


def stage_3() -> Drawing:
    def running(number: int) -> list[Graphic]:
        held = [None if other == number else 0 for other in range(4)]
        strips = [_strip("", "", "weights", part) for part in held]
        return [text(f"while block {number} runs"), *strips]

    table = grid([["", *(f"block {i}" for i in range(4))], *map(running, range(4))], gap=12)
    return Drawing(
        frame("The weights that rank 0 of four holds", table),
        "Stage 3 on one of four ranks. While a block runs, the rank holds all of that block's "
        "weights, and only its own quarter of each other block's weights.",
    )
