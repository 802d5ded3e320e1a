from shardlab.plots.diagrams.drawing import Drawing
from shardlab.plots.diagrams.layout import column, frame, grid, row
from shardlab.plots.diagrams.parts import Interval, arrow, block, cells, lanes, tensor, text
from shardlab.plots.diagrams.svg import Graphic


def three_tools() -> Drawing:
    def tool(name: str, runs: str, answers: str) -> list[Graphic]:
        return [block(name, "highlight", 90), text(runs), arrow(), block(answers, "empty", 230)]

    return Drawing(
        grid(
            [
                tool("launch", "a small model,\non 4 real ranks", "Is it right?\nmeasured values"),
                tool(
                    "simulate",
                    "the large model,\nas 1 rank of 1,024",
                    "Does it fit?\nsimulated bytes",
                ),
                tool(
                    "replay",
                    "that rank's record,\non a model of a cluster",
                    "Does it wait?\nmodelled time",
                ),
            ],
            gap=14,
        ),
        "Three tools answer three questions. launch runs a small model on four real ranks, to see "
        "whether it is right. simulate runs the large model as one rank of 1,024, to see whether "
        "it fits. replay times that rank's record on a model of a cluster, to see where it waits.",
    )


def simulated_rank() -> Drawing:
    steps = row(
        tensor("shard", "(8, 8192)", "empty", size=(64, 10)),
        arrow("all-gather\ncounts its bytes,\nand sends nothing"),
        tensor("weight", "(8192, 8192)", "empty", size=(64, 64)),
        arrow("matmul\nfinds a shape, and\ncomputes nothing"),
        tensor("output", "(2048, 8192)", "empty", size=(64, 16)),
        gap=14,
    )
    return Drawing(
        column(
            frame(
                "rank 0: one real process, running your code and PyTorch's",
                steps,
                "Each tensor has a shape and a dtype, but no memory and no values.",
            ),
            block("ranks 1 to 1,023: no processes exist for these"),
        ),
        "One process plays rank 0 of 1,024. Its tensors have shapes but no memory. An all-gather "
        "counts its bytes and sends nothing, and a matmul only finds the shape of its result. "
        "The other ranks do not exist.",
    )


def block_by_block() -> Drawing:
    def moment(words: str, *states: str) -> list[Graphic]:
        held = {"no memory": (), "whole": range(4), "a shard": (0,)}
        blocks = [tensor("", each, "weights", split="rows", held=held[each]) for each in states]
        return [text(words), *blocks]

    return Drawing(
        grid(
            [
                ["", *(text(f"block {i}", bold=True) for i in range(3))],
                moment("1. Build on the meta device", "no memory", "no memory", "no memory"),
                moment("2. Allocate and initialise block 0", "whole", "no memory", "no memory"),
                moment("3. Shard block 0", "a shard", "no memory", "no memory"),
                moment("4. Go on to block 1", "a shard", "whole", "no memory"),
            ],
            gap=14,
        ),
        "One rank builds three blocks. At first none has memory. Block 0 is allocated whole and "
        "initialised, and is then sharded. Only after that is block 1 allocated.",
    )


def longer_ring() -> Drawing:
    def gather(ranks: int) -> list[Interval]:
        sending = 12 / ranks  # of one piece; a latency takes 1
        intervals = []
        for start in (hop * (1 + sending) for hop in range(ranks - 1)):
            intervals += [
                (start, start + 1, "α", "highlight"),
                (start + 1, start + 1 + sending, "", "communication"),
            ]
        return intervals

    return Drawing(
        column(
            text("One all-gather of the same tensor", bold=True),
            lanes({f"{ranks} ranks": gather(ranks) for ranks in (4, 8, 16)}),
            row(block("α: one hop's latency", "highlight"), block("its bytes", "communication")),
        ),
        "An all-gather of the same tensor on 4, 8 and 16 ranks. With more ranks it has more hops, "
        "and each hop sends a smaller piece. Every hop pays the same latency.",
    )


def smaller_groups() -> Drawing:
    def replica(index: int) -> list[Graphic]:
        first = 32 * index
        ranks = [f"{first:,}", f"{first + 1:,}", f"{first + 2:,}", "…", f"{first + 31:,}"]
        kinds = ["highlight", *["weights" if index == 0 else "empty"] * 4]
        return [text(f"replica {index}"), cells(ranks, kinds, width=64)]

    mesh = grid([replica(0), replica(1), ["", "⋮"], replica(31)], gap=6)
    legend = column(
        block("A row shards one replica, on 4 nodes:\nall-gather, reduce-scatter", "weights", 290),
        block("A column holds copies of one shard:\nall-reduce", "highlight", 290),
    )
    return Drawing(
        row(frame("1,024 ranks as a 32 × 32 mesh", mesh), legend, gap=16),
        "HSDP on 1,024 ranks. Each row of 32 consecutive ranks shards one replica of the model, "
        "and all-gathers and reduce-scatters within the row. Each column all-reduces the "
        "gradients of one shard.",
    )


def slurm_job() -> Drawing:
    def node(index: int) -> Graphic:
        ranks = cells([8 * index, 8 * index + 1, "…", 8 * index + 7], "forward", width=46)
        start = arrow("starts train.py 8 times", to="down")
        return frame(f"node {index}", block("torchrun"), start, ranks, "one rank for each GPU")

    return Drawing(
        column(
            block("you: sbatch job.sbatch", "highlight"),
            arrow("Slurm waits until 128 nodes are free", to="down"),
            block("job.sbatch runs once, on the first node"),
            arrow("srun starts one task on every node", to="down"),
            row(node(0), "…", node(127), gap=16),
        ),
        "sbatch puts the job in a queue. When 128 nodes are free, the job's file runs once, on the "
        "first node. There srun starts torchrun on every node, and each torchrun starts train.py "
        "once for each of its 8 GPUs.",
    )
