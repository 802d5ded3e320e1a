from shardlab.plots.diagrams.drawing import Drawing
from shardlab.plots.diagrams.layout import across_ranks, column, frame, row
from shardlab.plots.diagrams.parts import arrow, block, cells


def launch() -> Drawing:
    ranks = (frame(f"rank {rank}", block("hello()", "forward")) for rank in range(2))
    return Drawing(
        row(
            frame("this notebook", block("launch(hello, world_size=2)")),
            column(arrow("a copy of the function"), arrow("a list of the results", to="left")),
            frame("two new processes", row(*ranks)),
        ),
        "The notebook calls launch, which sends a copy of the function hello to two new processes, "
        "rank 0 and rank 1. Each runs it, and their results come back as a list.",
    )


def all_reduce() -> Drawing:
    return Drawing(
        across_ranks(
            lambda rank: row("number", cells([rank + 1])),
            "all-reduce: 1 + 2",
            lambda rank: row("number", cells([3])),
            ranks=2,
        ),
        "Rank 0 holds the number 1 and rank 1 holds 2. After an all-reduce, both hold the sum, 3.",
    )
