from shardlab.plots.diagrams.drawing import Drawing
from shardlab.plots.diagrams.layout import across_ranks, branches, column, frame, grid, row
from shardlab.plots.diagrams.parts import Interval, arrow, block, cells, lanes, tensor
from shardlab.plots.diagrams.svg import Graphic


def _by_columns(name: str, shape: str, kind: str, rank: int) -> Graphic:
    return tensor(name, shape, kind, split="columns", held=rank)


def _by_rows(name: str, shape: str, kind: str, rank: int) -> Graphic:
    return tensor(name, shape, kind, split="rows", held=rank)


def _partial(shape: str) -> Graphic:
    return tensor("partial sum", shape, "activations", partial=True)


def column_parallel() -> Drawing:
    return Drawing(
        across_ranks(
            lambda rank: row(
                tensor("x", "(4, 8)", "activations"),
                "@",
                _by_columns("A", "(8, 4)", "weights", rank),
            ),
            lambda rank: arrow("matmul", to="down"),
            lambda rank: _by_columns("output", "(4, 4)", "activations", rank),
        ),
        "Column parallel. Each of four ranks multiplies the whole input x by 4 of the 16 columns "
        "of A, and gets 4 of the output's 16 features. Nothing is sent.",
    )


def row_parallel() -> Drawing:
    return Drawing(
        across_ranks(
            lambda rank: row(
                _by_columns("x", "(4, 2)", "activations", rank),
                "@",
                _by_rows("A", "(2, 16)", "weights", rank),
            ),
            lambda rank: arrow("matmul", to="down"),
            lambda rank: _partial("(4, 16)"),
            "all-reduce: add up the four",
            lambda rank: tensor("output", "(4, 16)", "activations"),
        ),
        "Row parallel. Each of four ranks multiplies 2 of the input's features by the matching 2 "
        "rows of A, and gets a partial sum. An all-reduce leaves the whole output on every rank.",
    )


def mlp() -> Drawing:
    return Drawing(
        across_ranks(
            lambda rank: row(
                tensor("x", "(4, 8)", "activations"),
                "@",
                _by_columns("A", "(8, 4)", "weights", rank),
            ),
            lambda rank: arrow("GELU", to="down"),
            lambda rank: row(
                _by_columns("hidden", "(4, 4)", "activations", rank),
                "@",
                _by_rows("B", "(4, 8)", "weights", rank),
            ),
            lambda rank: arrow(to="down"),
            lambda rank: _partial("(4, 8)"),
            "all-reduce: add up the four",
            lambda rank: tensor("output", "(4, 8)", "activations"),
        ),
        "A tensor-parallel MLP. Each rank computes 4 hidden features from its columns of A, and "
        "multiplies them by its rows of B. One all-reduce adds the partial sums into the output.",
    )


def enter_and_leave() -> Drawing:
    nothing, summing = block("do nothing"), block("all-reduce", "communication")
    on, back = arrow(), arrow(to="left")
    forward, backward = (
        block("this rank's part\nof the MLP", kind) for kind in ("forward", "backward")
    )
    return Drawing(
        grid(
            [
                ["", "", "EnterSplit", "", "", "", "LeaveSplit", "", ""],
                ["x", on, nothing, on, forward, on, summing, on, "output"],
                [
                    "gradient\nof x",
                    back,
                    summing,
                    back,
                    backward,
                    back,
                    nothing,
                    back,
                    "its\ngradient",
                ],
            ]
        ),
        "In forward, EnterSplit does nothing and LeaveSplit all-reduces the output. In backward, "
        "LeaveSplit does nothing and EnterSplit all-reduces the gradient of the input.",
    )


def heads() -> Drawing:
    return Drawing(
        across_ranks(
            lambda rank: row(*(_by_columns(name, "(8, 4)", "weights", rank) for name in "QKV")),
            lambda rank: arrow("x @ each", to="down"),
            lambda rank: block(f"attention head {rank}", "forward"),
            lambda rank: arrow(to="down"),
            lambda rank: row(
                _by_columns("result", "(4, 4)", "activations", rank),
                "@",
                _by_rows("OUT", "(4, 8)", "weights", rank),
            ),
            "all-reduce: add up the four partial sums",
            lambda rank: tensor("output", "(4, 8)", "activations"),
        ),
        "Attention sharded by heads. Each of four ranks has the columns of Q, K and V for one "
        "head, and the matching rows of OUT. An all-reduce adds up the ranks' partial sums.",
    )


def transformer_block() -> Drawing:
    def half(name: str, first: str, middle: str, last: str) -> Graphic:
        inside = row(
            block(f"{first}\n(column parallel)", "weights"),
            arrow(),
            block(middle),
            arrow(),
            block(f"{last}\n(row parallel)", "weights"),
            gap=4,
        )
        path = row(block("layer\nnorm"), arrow(), frame(f"{name}: sharded", inside), gap=4)
        return row("x", branches(path, "residual stream: x, unchanged"), block("add"), gap=4)

    return Drawing(
        column(
            half("attention", "query, key, value", "heads", "out"),
            arrow("the sum is the next x", to="down"),
            half("mlp", "up", "GELU", "down"),
        ),
        "A transformer block has two halves. Each applies a layer norm, then attention or the MLP, "
        "and adds the result to its input. Only attention and the MLP are sharded: each begins "
        "with column-parallel layers and ends with a row-parallel one.",
    )


def sequence_parallel() -> Drawing:
    return Drawing(
        across_ranks(
            lambda rank: _partial("(4, 8)"),
            "reduce-scatter: add up the four, and keep one token each",
            lambda rank: _by_rows(f"token {rank}", "(1, 8)", "activations", rank),
            lambda rank: block("add the residual,\nthen layer norm", "forward"),
            "all-gather: join the tokens",
            lambda rank: tensor("next layer's input", "(4, 8)", "activations"),
        ),
        "Sequence parallel. A reduce-scatter gives each of four ranks the sum for one token. The "
        "rank adds the residual and applies the norm, and an all-gather joins the tokens again.",
    )


def embedding() -> Drawing:
    def looked_up(rank: int) -> Graphic:
        found = [(f"row {i}", "activations") if i // 2 == rank else ("0", "empty") for i in ids]
        return column(*(cells([words], kind, width=70) for words, kind in found), gap=0)

    ids = [0, 5, 7, 5]
    whole = column(*(cells([f"row {i}"], "activations", width=70) for i in ids), gap=0)
    return Drawing(
        across_ranks(
            lambda rank: _by_rows(f"rows {2 * rank} and {2 * rank + 1}", "", "weights", rank),
            lambda rank: arrow("look up\n0, 5, 7, 5", to="down"),
            looked_up,
            "all-reduce: add up the four",
            lambda rank: whole,
        ),
        "An embedding of 8 rows on four ranks looks up the ids 0, 5, 7 and 5. Each rank gives the "
        "rows that it has, and zeros for the others. An all-reduce adds them into the result.",
    )


def asynchronous() -> Drawing:
    def pieces(start: int, kind: str) -> list[Interval]:
        return [(start + i, start + i + 1, f"piece {i}", kind) for i in range(4)]

    whole = {
        "matmul": [(0, 4, "all the tokens", "forward")],
        "reduce-scatter": [(4, 8, "all the tokens", "communication")],
    }
    overlapped = {"matmul": pieces(0, "forward"), "reduce-scatter": pieces(1, "communication")}
    return Drawing(
        column(
            frame("ordinary", lanes(whole, width=560)),
            frame("asynchronous", lanes(overlapped, width=560, until=8)),
        ),
        "Two sketched timelines. Ordinarily the reduce-scatter starts when the whole matmul ends. "
        "With asynchronous tensor parallel, each piece is sent while the next is computed.",
    )
