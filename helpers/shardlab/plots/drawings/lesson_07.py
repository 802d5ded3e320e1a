from shardlab.plots.diagrams.drawing import Drawing
from shardlab.plots.diagrams.layout import Item, column, frame, grid, joined, row
from shardlab.plots.diagrams.parts import Interval, arrow, bar, block, lanes, tensor, text
from shardlab.plots.diagrams.svg import Graphic


def _passes(starts: str) -> list[Interval]:
    """From text such as "F0@0 B0@4": each pass and its start. Backward takes twice as long."""
    looks = {"F": (1, "forward"), "B": (2, "backward")}
    passes = []
    for name, start in (each.split("@") for each in starts.split()):
        length, kind = looks[name[0]]
        passes.append((float(start), float(start) + length, name, kind))
    return passes


def stages() -> Drawing:
    def stage(rank: int) -> Graphic:
        parts = [block(f"blocks {2 * rank} and {2 * rank + 1}", "weights")]
        before, after = [block("embedding", "weights")], [block("norm, head", "weights")]
        return frame(f"rank {rank}", *before * (rank == 0), *parts, *after * (rank == 3))

    link = column(arrow("output"), arrow("gradient", "left"))
    return Drawing(
        row(*joined(map(stage, range(4)), link), gap=4),
        "Four stages of two blocks each. The first also has the embedding, and the last has the "
        "head. Each stage sends its output to the next, and gets that output's gradient back.",
    )


def gpipe() -> Drawing:
    return Drawing(
        lanes(
            {
                "rank 0": _passes("F0@0 F1@1 F2@2 F3@3 B0@10 B1@12 B2@14 B3@16"),
                "rank 1": _passes("F0@1 F1@2 F2@3 F3@4 B0@8 B1@10 B2@12 B3@14"),
                "rank 2": _passes("F0@2 F1@3 F2@4 F3@5 B0@6 B1@8 B2@10 B3@12"),
            },
            axis="time (F2 is the forward pass of microbatch 2, and grey is idle)",
        ),
        "GPipe with three stages and four microbatches. Each stage runs four forward passes, one "
        "pass later than the stage before it. The backward passes then start from the last stage.",
    )


def one_f_one_b() -> Drawing:
    return Drawing(
        lanes(
            {
                "rank 0": _passes("F0@0 F1@1 B0@4 F2@6 B1@7 F3@9 B2@10 B3@13"),
                "rank 1": _passes("F0@1 B0@2 F1@4 B1@5 F2@7 B2@8 F3@10 B3@11"),
            }
        ),
        "1F1B with two stages and four microbatches. Once its first gradient is available, each "
        "stage alternates between a backward pass and a forward pass.",
    )


def interleaving() -> Drawing:
    def lap(first: int) -> list[Item]:
        return joined((block(f"stage {first + rank}", "weights") for rank in range(4)), arrow())

    ranks = joined((f"rank {rank}" for rank in range(4)), "")
    return Drawing(
        grid(
            [
                ["", "", *ranks, "", ""],
                ["inputs", arrow(), *lap(0), arrow(), "to stage 4"],
                ["from stage 3", arrow(), *lap(4), arrow(), "loss"],
            ]
        ),
        "Eight interleaved stages on four ranks. A microbatch passes stages 0 to 3 on ranks 0 to "
        "3, goes back to rank 0, and passes stages 4 to 7 on the same ranks.",
    )


def split_backward() -> Drawing:
    def job(name: str, matmul: str, colour: str, result: str, when: str) -> list[Graphic | str]:
        gradient = tensor(result, "", "gradients")
        return [arrow(), block(f"{name}\n{matmul}", colour), arrow(), gradient, when]

    jobs = [
        job("I", "g @ w.T", "optimizer", "gradient of x", "The stage before\nis waiting for it."),
        job("W", "x.T @ g", "highlight", "gradient of w", "Only the optimizer\nneeds it."),
    ]
    return Drawing(
        row(tensor("g, the gradient of y", "", "gradients", size=(48, 110)), grid(jobs)),
        "The backward pass of y = x @ w is two matmuls. The pass I gives the input's gradient, "
        "which the stage before is waiting for. The pass W gives the weight's gradient, which "
        "only the optimizer needs.",
    )


def v_shape() -> Drawing:
    def lap(numbers: range, link: Graphic) -> list[Graphic]:
        return [each for i in numbers for each in (link, block(f"stage {i}", "weights"))]

    ranks = [each for rank in range(4) for each in ("", f"rank {rank}")]
    return Drawing(
        grid(
            [
                ["", *ranks],
                ["inputs", *lap(range(4), arrow())],
                [*[""] * 8, arrow(to="down")],
                ["loss", *lap(range(7, 3, -1), arrow(to="left"))],
            ]
        ),
        "Eight stages in a V on four ranks. Stages 0 to 3 are on ranks 0 to 3, and stages 4 to 7 "
        "are on ranks 3 back to 0. Rank 0 has both the first stage and the last.",
    )


def uneven() -> Drawing:
    def cut(*counts: int) -> Graphic:
        works = [[("block", 1.0, "weights")] * count for count in counts]
        works[-1].append(("head", 2.0, "highlight"))
        rows = [[text(f"rank {rank}"), bar(work, 56)] for rank, work in enumerate(works)]
        return frame(f"blocks {counts}", grid(rows, gap=4, left=True))

    return Drawing(
        row(cut(2, 2, 2, 2), cut(3, 2, 2, 1), gap=24),
        "The work of each stage, when the head costs as much as two blocks. With two blocks each, "
        "the stages cost 2, 2, 2 and 4. After one block moves, they cost 3, 2, 2 and 3.",
    )
