from shardlab.plots.diagrams.drawing import Drawing
from shardlab.plots.diagrams.layout import across_ranks, column, frame, grid, joined, row
from shardlab.plots.diagrams.parts import arrow, bar, block, tensor
from shardlab.plots.diagrams.svg import Graphic


def copies_and_shards() -> Drawing:
    def ranks(sharded: bool) -> Graphic:
        return across_ranks(
            lambda rank: tensor(kind="weights", split="rows", held=rank if sharded else None)
        )

    return Drawing(
        row(
            column(ranks(False), "Replicated: every rank stores all the weights"),
            column(ranks(True), "Sharded: every rank stores a quarter"),
            gap=36,
        ),
        "On the left, each of four ranks stores the whole weight matrix. On the right, each stores "
        "a different quarter of its rows.",
    )


def data_parallel() -> Drawing:
    return Drawing(
        across_ranks(
            lambda rank: row(
                tensor("batch", "(2, 12)", split="rows", held=rank),
                "@",
                tensor("weight", "(12, 12)", "weights"),
            ),
            lambda rank: arrow("backward", to="down"),
            lambda rank: tensor("own gradient ÷ 4", "(12, 12)", "gradients", partial=True),
            "all-reduce: add up the four",
            lambda rank: tensor("mean gradient", "(12, 12)", "gradients"),
        ),
        "Data parallel. Each of four ranks multiplies 2 of the 8 examples by the whole weight, and "
        "gets its own gradient. An all-reduce leaves the mean gradient on every rank.",
    )


def tensor_parallel() -> Drawing:
    return Drawing(
        across_ranks(
            lambda rank: row(
                tensor("batch", "(8, 3)", split="columns", held=rank),
                "@",
                tensor("weight", "(3, 12)", "weights", split="rows", held=rank),
            ),
            lambda rank: arrow("matmul", to="down"),
            lambda rank: tensor("partial sum", "(8, 12)", "activations", partial=True),
            "all-reduce: add up the four",
            lambda rank: tensor("output", "(8, 12)", "activations"),
        ),
        "Tensor parallel. Each of four ranks multiplies 3 of the batch's columns by the matching "
        "3 rows of the weight. An all-reduce adds the partial sums into the whole output.",
    )


def pipeline() -> Drawing:
    stages = [frame(f"rank {i}", tensor(f"layer {i}", "(12, 12)", "weights")) for i in range(4)]
    batch, output = tensor("batch", "(8, 12)"), tensor("output", "(8, 12)", "activations")
    return Drawing(
        row(batch, arrow(), *joined(stages, arrow("send")), arrow(), output),
        "Pipeline parallel. Each of four ranks holds one layer. The batch enters rank 0, each "
        "rank sends its result to the next, and the output leaves rank 3.",
    )


def zero() -> Drawing:
    def shard(name: str, kind: str, rank: int) -> Graphic:
        return tensor(name, "(3, 12)", kind, split="rows", held=rank)

    return Drawing(
        across_ranks(
            lambda rank: shard("weight", "weights", rank),
            "all-gather: join the four shards",
            lambda rank: row(
                tensor("weight", "(12, 12)", "weights"),
                arrow(),
                tensor("gradient ÷ 4", "(12, 12)", "gradients", partial=True),
            ),
            "reduce-scatter: add up the four, and keep one shard each",
            lambda rank: row(
                shard("gradient", "gradients", rank), arrow(), shard("Adam", "optimizer", rank)
            ),
        ),
        "ZeRO-style sharding. Each of four ranks stores 3 of the weight's 12 rows. An all-gather "
        "gives it the whole weight, from which it computes a gradient on its own examples. A "
        "reduce-scatter leaves it 3 rows of the mean gradient, and Adam has state for those rows.",
    )


def model_states() -> Drawing:
    parts = [
        ("weight", 4, "weights"),
        ("gradient", 4, "gradients"),
        ("first moment", 4, "optimizer"),
        ("second moment", 4, "optimizer"),
    ]
    return Drawing(
        grid([[bar([part], 36) for part in parts], ["4 bytes"] * 4], gap=3),
        "Training one fp32 parameter with Adam stores four values of 4 bytes each: the weight, its "
        "gradient, and Adam's first and second moments.",
    )


def fsdp_step() -> Drawing:
    def one_pass(name: str, kind: str) -> list[Graphic]:
        gather, free = (
            block("all-gather\nthe weight", "communication"),
            block("free the\nwhole weight"),
        )
        return [gather, arrow(), block(name, kind), arrow(), free]

    scatter = block("reduce-scatter\nthe gradient", "communication")
    return Drawing(
        grid(
            [
                ["each layer,\nfirst to last", *one_pass("forward", "forward"), "", ""],
                ["each layer,\nlast to first", *one_pass("backward", "backward"), arrow(), scatter],
            ]
        ),
        "One FSDP step. In forward, each layer's weight is all-gathered, used and freed. In "
        "backward it is all-gathered again, used and freed, and its gradient is reduce-scattered.",
    )
