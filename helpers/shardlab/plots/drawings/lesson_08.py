from shardlab.plots.diagrams.drawing import Drawing
from shardlab.plots.diagrams.layout import across_ranks, column, frame, grid, joined, ring, row
from shardlab.plots.diagrams.parts import arrow, block, cells, tensor, text
from shardlab.plots.diagrams.svg import Graphic


def _chain(*parts: Graphic) -> Graphic:
    return row(*joined(parts, arrow()), gap=3)


def pile() -> Drawing:
    def moment(name: str, kind: str, saved: int) -> Graphic:
        stack = [block(f"block {i}", "activations", 84) for i in reversed(range(saved))]
        return column(*stack, block(name, kind, 84), gap=3)

    def standing(shape: Graphic) -> Graphic:
        return Graphic(shape.width, shape.height, shape.svg, middle=shape.height)

    forward = [moment(f"forward\nof block {i}", "forward", i + 1) for i in range(4)]
    backward = [moment(f"backward\nof block {i}", "backward", i + 1) for i in (3, 2, 1, 0)]
    return Drawing(
        column(
            text("The activations in memory during each pass", bold=True),
            row(*map(standing, forward + backward), gap=6),
            arrow("time"),
        ),
        "Eight moments in a step of four blocks. Each block's forward adds its activations to a "
        "pile. Backward goes from the last block to the first, and frees them in that order.",
    )


def block_saves() -> Drawing:
    def saved(name: str, widths: int = 1) -> Graphic:
        shape = "sbh" if widths == 1 else f"{widths} sbh"
        return tensor(name, shape, "activations", size=(22 * widths, 34))

    attention = _chain(
        saved("input"),
        block("layer\nnorm"),
        saved("normed"),
        block("3 linear\nlayers"),
        saved("Q, K, V", 3),
        block("attention"),
        saved("result"),
        block("linear\nlayer"),
    )
    mlp = _chain(
        saved("input"),
        block("layer\nnorm"),
        saved("normed"),
        block("linear\nlayer"),
        saved("widened", 4),
        block("GELU"),
        saved("after GELU", 4),
        block("linear\nlayer"),
    )
    return Drawing(
        column(
            frame("Attention", attention),
            arrow("add the result to the input", to="down"),
            frame("MLP", mlp),
            arrow("add the result to the input", to="down"),
        ),
        "The tensors that one transformer block saves. Attention saves its input, the normed "
        "input, the queries, keys and values, and its result. The MLP saves its input, the normed "
        "input, and the tensors before and after the GELU, which are four times as wide.",
    )


def attention() -> Drawing:
    def square(name: str, kind: str = "activations") -> Graphic:
        return tensor(name, "(s, s)", kind, size=(72, 72))

    def thin(name: str) -> Graphic:
        return tensor(name, "(s, h / a)", "activations", size=(18, 72))

    return Drawing(
        column(
            row(
                thin("Q"),
                "@",
                tensor("K transposed", "(h / a, s)", "activations", size=(72, 18)),
                arrow(),
                square("scores", "empty"),
                arrow("causal mask,\nsoftmax"),
                square("probabilities"),
                arrow("dropout"),
                square("after dropout"),
                "@",
                thin("V"),
                gap=4,
            ),
            "One head of one sequence. The coloured tensors are saved, and so is dropout's mask.",
        ),
        "Plain attention in one head. Thin queries and keys make an s by s matrix of scores. The "
        "softmax and dropout each make another s by s matrix, and both of those are saved.",
    )


def recomputation() -> Drawing:
    forward, backward = block("forward", "forward"), block("backward", "backward")
    kept = tensor("input", kind="activations", size=(22, 34))
    rest = tensor("all the rest", kind="activations", size=(110, 34))
    return Drawing(
        grid(
            [
                ["", "", "", text("kept until backward", bold=True), "", ""],
                ["ordinary", forward, arrow(), row(kept, rest), arrow(), backward],
                [
                    "with\ncheckpoint",
                    forward,
                    arrow(),
                    kept,
                    arrow(),
                    _chain(block("forward\nagain", "forward"), rest, backward),
                ],
            ],
            left=True,
        ),
        "Ordinarily, a block's input and all its other activations are kept from forward until "
        "backward. With a checkpoint only the input is kept, and forward runs again just before "
        "backward to make the rest.",
    )


def gather() -> Drawing:
    def chunk(name: str, rank: int) -> Graphic:
        return tensor(name, "(16, 256)", "activations", split="rows", held=rank)

    return Drawing(
        across_ranks(
            lambda rank: row(chunk("Q", rank), chunk("K and V", rank)),
            "all-gather the keys, and the values",
            lambda rank: row(chunk("Q", rank), tensor("K and V", "(64, 256)", "activations")),
            lambda rank: arrow("attention", to="down"),
            lambda rank: chunk("output", rank),
        ),
        "Each of four ranks has the queries, keys and values of 16 of the 64 tokens. It gathers "
        "all the keys and values, and computes the output for its own 16 queries.",
    )


def ring_attention() -> Drawing:
    def holds(rank: int, hop: int) -> Graphic:
        owner = (rank - hop) % 4
        keys = tensor(f"K, V of {owner}", kind="highlight", split="rows", held=owner, size=(40, 32))
        return row(
            tensor(f"Q of {rank}", kind="activations", split="rows", held=rank, size=(40, 32)), keys
        )

    moments = ["at the start", "after hop 1", "after hop 2", "after hop 3"]
    panels = [frame(f"rank {rank}", *(holds(rank, hop) for hop in range(4))) for rank in range(4)]
    labels = column(*(text(each) for each in moments), gap=44)
    return Drawing(
        row(
            labels,
            ring(panels, ["", "", "", "in each hop, the keys and values pass to the next rank"]),
        ),
        "Ring attention on four ranks. Each rank keeps its own queries. It starts with its own "
        "keys and values, and in each of three hops it gets those that the rank before it held.",
    )


def zigzag() -> Drawing:
    def mask(title: str, owners: list[int]) -> Graphic:
        strips = [
            row(
                f"rank {owner}",
                cells(
                    ["½" if key == query else "" for key in range(8)],
                    ["activations" if key <= query else "empty" for key in range(8)],
                ),
            )
            for query, owner in enumerate(owners)
        ]
        return frame(title, column(*strips, gap=0))

    return Drawing(
        column(
            row(
                mask("In order", [0, 0, 1, 1, 2, 2, 3, 3]),
                mask("Zigzag", [0, 1, 2, 3, 3, 2, 1, 0]),
                gap=24,
            ),
            "The sequence is cut into 8 pieces. A row is a piece's queries, and a column is a "
            "piece's keys.\nColoured scores are visible, and white ones are masked.",
        ),
        "The causal mask is a triangle of eight rows. In order, each rank has two neighbouring "
        "rows. In a zigzag, rank 0 has the first and the last row, rank 1 the second and the "
        "seventh, and so on.",
    )


def ulysses() -> Drawing:
    def by_token(name: str, rank: int) -> Graphic:
        return tensor(name, "16 tokens, 4 heads", "activations", split="rows", held=rank)

    def by_head(name: str, rank: int) -> Graphic:
        return tensor(name, "64 tokens, 1 head", "activations", split="columns", held=rank)

    return Drawing(
        across_ranks(
            lambda rank: by_token("Q, K and V", rank),
            "all-to-all: from sharding by token to sharding by head",
            lambda rank: by_head("Q, K and V", rank),
            lambda rank: arrow("attention", to="down"),
            lambda rank: by_head("output", rank),
            "all-to-all: back to sharding by token",
            lambda rank: by_token("output", rank),
        ),
        "Ulysses on four ranks. Each starts with 16 tokens of all four heads. After an all-to-all "
        "it has all 64 tokens of one head, on which it runs attention. Another all-to-all gives "
        "it the output for its own 16 tokens.",
    )
