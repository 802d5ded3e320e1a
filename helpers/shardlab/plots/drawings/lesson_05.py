from shardlab.plots.diagrams.drawing import Drawing
from shardlab.plots.diagrams.layout import across_ranks, column, frame, grid, joined, row
from shardlab.plots.diagrams.parts import arrow, block, cells, lanes, tensor
from shardlab.plots.diagrams.svg import Graphic


def placements() -> Drawing:
    def shard(rank: int) -> Graphic:
        return tensor("", "(2, 6)", "weights", split="rows", held=rank)

    def copy(rank: int) -> Graphic:
        return tensor("", "(8, 6)", "weights")

    return Drawing(
        row(
            column(across_ranks(shard), "Shard(0): each rank stores some of the rows"),
            column(across_ranks(copy), "Replicate(): each rank stores a copy"),
            gap=36,
        ),
        "A DTensor of shape (8, 6) on four ranks. With the placement Shard(0), each rank stores 2 "
        "of its rows. With Replicate(), each rank stores all 8.",
    )


def units() -> Drawing:
    blocks = (frame("unit", block(f"block {i}", "weights")) for i in range(4))
    first, last = block("embeddings", "highlight"), block("last norm,\noutput layer", "highlight")
    parts = joined([first, *blocks, last], arrow())
    return Drawing(
        frame("root unit: the parameters that are in no other unit", row(*parts, gap=4)),
        "The GPT as five FSDP units. Each of its four blocks is a unit. The root unit holds what "
        "is left: the embeddings, the last norm and the output layer.",
    )


def prefetch() -> Drawing:
    blocks = list(enumerate(["block 3", "block 2", "block 1"]))
    return Drawing(
        lanes(
            {
                "all-gather": [(3 * i, 3 * i + 2, name, "communication") for i, name in blocks],
                "backward": [(3 * i + 3, 3 * i + 6, name, "backward") for i, name in blocks],
                "reduce-scatter": [
                    (3 * i + 6, 3 * i + 8, name, "communication") for i, name in blocks
                ],
            },
            axis="time (a sketch of part of the backward pass)",
        ),
        "A timeline of prefetching. While block 2 runs backward, the weights of block 1 are being "
        "all-gathered, and the gradients of block 3 are being reduce-scattered.",
    )


def gathering() -> Drawing:
    def pair(held: int | None = None) -> Graphic:
        return row(*(tensor(name, "", "weights", split="rows", held=held) for name in ("W1", "W2")))

    pieces = (column(f"rank {rank}", cells(["W1", "W2"], "other"), gap=2) for rank in range(4))
    flat = row(*pieces, gap=0)
    return Drawing(
        row(
            frame("rank 0's shards", pair(held=0)),
            arrow("all-gather"),
            frame("one flat buffer", flat),
            arrow("copy"),
            frame("whole parameters", pair()),
        ),
        "Gathering a unit of two weights. One all-gather puts every rank's shards into a flat "
        "buffer. FSDP then copies the pieces out of the buffer to make each whole weight.",
    )


def mixed_precision() -> Drawing:
    def shard(name: str, kind: str) -> Graphic:
        return tensor(name, "", kind, split="rows", held=0)

    gather, scatter = block("all-gather", "communication"), block("reduce-scatter", "communication")
    weight, gradient = tensor("weight", "", "weights"), tensor("gradient", "", "gradients")
    out = [shard("weight's shard", "weights"), arrow("cast to\nparam_dtype"), gather, arrow()]
    back = [shard("gradient's shard", "gradients"), arrow("cast to the\nshard's dtype", "left")]
    back += [scatter, arrow("cast to\nreduce_dtype", "left")]
    up, down = arrow("Adam", "up"), arrow("forward,\nbackward", "down")
    return Drawing(
        grid([[*out, weight], [up, "", "", "", down], [*back, gradient]]),
        "Mixed precision on one rank. A weight's shard is cast to param_dtype and all-gathered. "
        "Its gradient is cast to reduce_dtype, reduce-scattered, and cast to the dtype of the "
        "weight's shard, which Adam then updates.",
    )


def hybrid_mesh() -> Drawing:
    def node(index: int) -> Graphic:
        left, right = (
            frame(f"rank {2 * index + i}", block(f"shard {name}", "weights"))
            for i, name in enumerate("AB")
        )
        within = block("all-gather,\nreduce-scatter", "communication")
        return frame(f"node {index}", row(left, arrow(to="left"), within, arrow(), right))

    between = column(arrow(to="up"), block("all-reduce", "communication"), arrow(to="down"), gap=2)
    return Drawing(
        column(node(0), row(between, between, gap=190), node(1), gap=2),
        "HSDP on a mesh of 2 by 2 ranks. Ranks 0 and 1 are one node and shard one replica, and "
        "ranks 2 and 3 shard another. All-gathers and reduce-scatters stay within a node. Ranks 0 "
        "and 2 all-reduce their gradient shards, and so do ranks 1 and 3.",
    )


def meta_device() -> Drawing:
    def state(name: str, shape: str, kind: str, held: list[int]) -> Graphic:
        return tensor(name, shape, kind, split="rows", held=held)

    return Drawing(
        row(
            state("no memory", "(8, 6)", "weights", []),
            arrow("fully_shard"),
            state("no memory", "(2, 6)", "weights", []),
            arrow("to_empty"),
            state("arbitrary values", "(2, 6)", "other", [0]),
            arrow("initialise"),
            state("ready to train", "(2, 6)", "weights", [0]),
        ),
        "One weight on rank 0. It is built on the meta device and sharded, with no memory. Then "
        "to_empty allocates only this rank's 2 rows, and initialising fills them in.",
    )


def resharding() -> Drawing:
    def holder(rank: int, ranks: int) -> Graphic:
        shape = f"({8 // ranks}, 6)"
        held = tensor("", shape, "weights", split="rows", held=rank, parts=ranks)
        return frame(f"rank {rank}", held)

    def half(new_rank: int) -> Graphic:
        saves = (
            column(
                holder(rank, 4),
                arrow("save", "down"),
                block(f"file {rank}:\nrows {2 * rank} and {2 * rank + 1}"),
            )
            for rank in (2 * new_rank, 2 * new_rank + 1)
        )
        return column(row(*saves), arrow("load both", "down"), holder(new_rank, 2))

    return Drawing(
        row(half(0), half(1), gap=30),
        "Four ranks each save their 2 rows of a weight to a file. In a new job of two ranks, rank "
        "0 loads rows 0 to 3 from files 0 and 1, and rank 1 loads rows 4 to 7 from files 2 and 3.",
    )
