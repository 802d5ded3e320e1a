from shardlab.plots.diagrams.drawing import Drawing
from shardlab.plots.diagrams.layout import across_ranks, column, frame, grid, row
from shardlab.plots.diagrams.parts import arrow, bar, block, cells, lanes, tensor
from shardlab.plots.diagrams.svg import Graphic


def ddp_step() -> Drawing:
    return Drawing(
        across_ranks(
            "once, at the start: broadcast rank 0's weights",
            lambda rank: row(
                tensor("batch", "(2, 32)", split="rows", held=rank),
                tensor("weights", "all of them", "weights"),
            ),
            lambda rank: arrow("forward,\nbackward", to="down"),
            lambda rank: tensor("own gradients ÷ 4", kind="gradients", partial=True),
            "in every step: all-reduce the gradients",
            lambda rank: row(
                tensor("mean", kind="gradients"), arrow(), block("optimizer\nstep", "optimizer")
            ),
        ),
        "DDP. Rank 0's weights are broadcast once. In every step, each of four ranks computes "
        "gradients on 2 of the 8 sequences, an all-reduce averages them, and every rank takes the "
        "same optimizer step.",
    )


def buckets() -> Drawing:
    def bucket(number: int, sizes: list[int]) -> list[Graphic]:
        return [
            row(*(bar([("", size, "gradients")], 18) for size in sizes), gap=8),
            arrow("copy", to="down"),
            bar([(f"bucket {number}", sum(sizes), "gradients")], 18),
            arrow(to="down"),
            block("one all-reduce", "communication"),
        ]

    names = ["the parameters'\ngradients", "", "flat tensors", "", ""]
    columns = [bucket(0, [3, 1, 4]), bucket(1, [1, 4, 1, 2]), bucket(2, [4, 1, 3])]
    return Drawing(
        grid([[name, *parts] for name, *parts in zip(names, *columns, strict=True)], gap=14),
        "An example with ten gradient tensors of different sizes. They are copied into three flat "
        "buckets, and each bucket is summed by one all-reduce.",
    )


def overlap() -> Drawing:
    backward = [(2 * i, 2 * i + 2, f"fills bucket {i}", "backward") for i in range(3)]
    sending = [(2 * i + 2, 2 * i + 3.6, f"sums bucket {i}", "communication") for i in range(2)]
    return Drawing(
        lanes(
            {
                "backward": [*backward, (6, 7, "…", "backward")],
                "all-reduce": [*sending, (6, 7, "…", "communication")],
            }
        ),
        "The start of a backward pass with overlap. While backward computes the gradients of "
        "bucket 1, an all-reduce is already summing bucket 0, and so on.",
    )


def accumulation() -> Drawing:
    def microbatch(number: int, total: str) -> Graphic:
        passes = row(block("forward", "forward"), arrow(), block("backward", "backward"))
        grad = block(f".grad = {total}", "gradients")
        return frame(f"microbatch {number}", passes, arrow("adds", to="down"), grad)

    return Drawing(
        row(
            microbatch(1, "g₁"),
            arrow(),
            microbatch(2, "g₁ + g₂"),
            arrow(),
            block("optimizer\nstep", "optimizer"),
        ),
        "Gradient accumulation on one rank. Each of two microbatches has its own forward and "
        "backward pass, and adds its gradient to the total. Then the optimizer takes one step.",
    )


def unequal_shares() -> Drawing:
    shares = [[1], [2], [3], [4, 5, 6, 7, 8]]
    return Drawing(
        across_ranks(
            lambda rank: cells(shares[rank]),
            lambda rank: column(arrow(to="down"), block("own mean gradient", "gradients")),
            "DDP: add up the four, and divide by 4",
            lambda rank: block("?", "gradients", 60),
        ),
        "Ranks 0, 1 and 2 have the examples 1, 2 and 3, and rank 3 has the examples 4 to 8. Each "
        "takes the mean over its own examples, and DDP averages the four results.",
    )
