from shardlab.plots.diagrams.drawing import Drawing
from shardlab.plots.diagrams.layout import column, frame, grid, row
from shardlab.plots.diagrams.parts import arrow, bar, block, cells, tensor
from shardlab.plots.diagrams.svg import Graphic


def mesh() -> Drawing:
    def marked(group: set[int]) -> Graphic:
        rows = [range(first, first + 3) for first in (0, 3)]
        kinds = [["highlight" if rank in group else "empty" for rank in ranks] for ranks in rows]
        strips = (cells(ranks, each, width=44) for ranks, each in zip(rows, kinds, strict=True))
        return column(*strips, gap=0)

    return Drawing(
        row(
            frame("a 2 × 3 mesh", marked({1}), "Rank 1 is at (0, 1)."),
            frame("its group along dimension 0", marked({1, 4}), "The first coordinate varies."),
            frame("its group along dimension 1", marked({0, 1, 2}), "The last coordinate varies."),
            gap=16,
        ),
        "A mesh with ranks 0, 1 and 2 in its first row, and 3, 4 and 5 in its second. Rank 1's "
        "group along dimension 0 is its column, ranks 1 and 4. Along dimension 1 it is its row.",
    )


def two_cuts() -> Drawing:
    def weight(name: str, shape: str, held: set[tuple[int, int]]) -> Graphic:
        kinds = [["weights" if (i, j) in held else "empty" for j in (0, 1)] for i in (0, 1)]
        quarters = column(*(cells(["", ""], each, width=56) for each in kinds), gap=0)
        return column(name, quarters, shape, gap=4)

    return Drawing(
        row(
            weight("mlp.down's\nwhole weight", "(64, 256)", {(0, 0), (0, 1), (1, 0), (1, 1)}),
            arrow("tensor parallel\nshards the columns"),
            weight("what a rank\ncomputes with", "(64, 128)", {(0, 0), (1, 0)}),
            column(arrow("FSDP shards the rows"), arrow("all-gather, to use it", to="left")),
            weight("what a rank\nstores", "(32, 128)", {(0, 0)}),
        ),
        "Tensor parallel leaves a rank half of a weight's columns. FSDP stores half of the rows of "
        "that half. Its all-gather restores the tensor-parallel half, and never the whole weight.",
    )


def three_schemes() -> Drawing:
    def pair(half: str) -> Graphic:
        left, right = (
            frame("a rank", tensor(kind="weights", split="columns", held=i, parts=2))
            for i in (0, 1)
        )
        link = block("tensor\nall-reduce", "communication")
        return column(f"{half} half of the batch", row(left, link, right))

    def stage(title: str) -> Graphic:
        fsdp = block("FSDP, between the two pairs:\nall-gather and reduce-scatter", "communication")
        return frame(title, pair("first"), fsdp, pair("second"))

    return Drawing(
        row(
            stage("stage 0: embeddings, blocks 0 and 1"),
            column("pipeline", arrow("activations"), arrow("gradients", to="left")),
            stage("stage 1: blocks 2 and 3, head"),
        ),
        "Eight ranks form two pipeline stages. In a stage, each pair of ranks takes half of the "
        "batch, and each rank of a pair computes with half of every block. Tensor parallel "
        "all-reduces within a pair, and FSDP communicates between the pairs.",
    )


def verdicts() -> Drawing:
    def needs(tensors: int) -> Graphic:
        overheads = [("context, NCCL", 9, "communication"), ("fragmentation", 9, "other")]
        return bar([("tensors at the peak", tensors, "activations"), *overheads], 12.5)

    return Drawing(
        grid(
            [
                ["", bar([("the GPU's memory", 40, "empty")], 12.5)],
                ["fits", needs(18)],
                ["tight", needs(27)],
                ["no", needs(35)],
            ],
            left=True,
        ),
        "Three layouts beside a GPU's memory, not to scale. One fits: its tensors, the CUDA "
        "context, NCCL's buffers and fragmentation all have room. One is tight: only the allowance "
        "for fragmentation overflows. The last does not fit even without fragmentation.",
    )


def two_nodes() -> Drawing:
    def node(index: int) -> Graphic:
        ranks = [block(f"rank {4 * index + gpu}\nGPU {gpu}", "forward") for gpu in range(4)]
        start = arrow("starts train.py 4 times", to="down")
        return frame(f"node {index}", block("torchrun"), start, row(*ranks, gap=4))

    return Drawing(
        row(node(0), block("network", "communication"), node(1)),
        "Two nodes joined by a network. On each, torchrun starts train.py once for each of four "
        "GPUs. The first node has ranks 0 to 3, and the second has ranks 4 to 7.",
    )
