from shardlab.plots.diagrams.drawing import Drawing
from shardlab.plots.diagrams.layout import across_ranks, branches, column, frame, grid, joined, row
from shardlab.plots.diagrams.parts import arrow, block, cells, tensor, text
from shardlab.plots.diagrams.svg import Graphic


def layer() -> Drawing:
    def chosen(number: int, gate: float) -> Graphic:
        return row(block(f"expert {number}", "weights"), arrow(), block(f"× {gate}", "highlight"))

    def token(name: str) -> Graphic:
        return tensor(name, "(h,)", "activations", size=(48, 14))

    probabilities = column(
        "a probability for each of E = 4 experts",
        cells([0.1, 0.5, 0.1, 0.3], ["empty", "highlight", "empty", "highlight"], width=44),
        "the top k = 2 are the gates",
        gap=3,
    )
    return Drawing(
        column(
            frame(
                "1. Choose the experts",
                row(
                    token("token"),
                    arrow(),
                    block("router", "weights"),
                    arrow("softmax"),
                    probabilities,
                ),
            ),
            frame(
                "2. Run only those, and add up their outputs",
                row(
                    token("token"),
                    branches(chosen(1, 0.5), chosen(3, 0.3)),
                    block("+"),
                    arrow(),
                    token("output"),
                ),
                "Experts 0 and 2 are not used for this token.",
            ),
        ),
        "A layer of four experts. The router gives one token the probabilities 0.1, 0.5, 0.1 and "
        "0.3. The token goes through experts 1 and 3, whose outputs are multiplied by 0.5 and 0.3 "
        "and added.",
    )


def all_to_all() -> Drawing:
    def pieces(name: str, routes: list[tuple[int, int]]) -> Graphic:
        kinds = ["highlight" if sender == 2 else "data" for sender, _ in routes]
        return column(name, cells([f"{i}→{j}" for i, j in routes], kinds), gap=2)

    return Drawing(
        column(
            across_ranks(
                lambda rank: pieces("outbox", [(rank, other) for other in range(4)]),
                "all-to-all",
                lambda rank: pieces("inbox", [(other, rank) for other in range(4)]),
            ),
            "2→3 is the piece that rank 2 has for rank 3. Rank 2's pieces are highlighted.",
        ),
        "An all-to-all on four ranks. Before it, each rank has one piece for every rank. After "
        "it, each has the four pieces that were addressed to it, in the order of their senders.",
    )


def expert_parallel() -> Drawing:
    def rows_for(name: str, experts: list[int], rank: int) -> Graphic:
        kinds = ["highlight" if expert // 2 == rank else "activations" for expert in experts]
        return column(name, cells(experts, kinds, width=20), gap=2)

    everyone = list(range(8))
    return Drawing(
        column(
            across_ranks(
                lambda rank: block("route 128 tokens", "weights"),
                lambda rank: rows_for("outbox, by expert", everyone, rank),
                "all-to-all: dispatch",
                lambda rank: rows_for("inbox, from four ranks", [2 * rank, 2 * rank + 1] * 4, rank),
                lambda rank: block(f"run experts {2 * rank} and {2 * rank + 1}", "weights"),
                "all-to-all: combine",
                lambda rank: rows_for("results, by expert", everyone, rank),
                lambda rank: block("multiply by the gates,\nand add up"),
            ),
            "Each numbered cell is the rows for one expert, of the shape (capacity, 64).\n"
            "The cells for a rank's own experts are highlighted.",
        ),
        "Expert parallel on four ranks. Each rank fills an outbox with rows for all eight experts. "
        "After the dispatch it has every rank's rows for its own two experts, and runs them. The "
        "combine returns the results to the ranks that the tokens came from.",
    )


def capacity() -> Drawing:
    def expert(number: int, tokens: str) -> list[Graphic | str]:
        kept, dropped = list(tokens[:3]), list(tokens[3:])
        spare = 3 - len(kept)
        slots = cells(kept + ["0"] * spare, ["activations"] * len(kept) + ["empty"] * spare, 40)
        rest = row(cells(dropped, "backward", 40), "dropped") if dropped else ""
        return [f"expert {number}", slots, rest or "0 is a row of padding" * bool(spare)]

    return Drawing(
        column(
            text("Nine tokens, A to I, choose one expert each. The capacity is 3 rows.", bold=True),
            grid([expert(0, "ACDFI"), expert(1, "BEH"), expert(2, "G")], left=True),
        ),
        "Three experts have three rows each. Five tokens choose expert 0, so the last two are "
        "dropped. Three choose expert 1 and fill it. One chooses expert 2, whose other two rows "
        "are padding.",
    )


def backward() -> Drawing:
    def there_and_back(kind: str, *names: str) -> list[Graphic | str]:
        kinds = ["activations" if kind == "forward" else "gradients", "communication", kind]
        blocks = map(block, names, [*kinds, *kinds[1::-1]])
        pointer = arrow(to="right" if kind == "forward" else "left")
        return [text(kind, bold=True), *joined(blocks, pointer)]

    return Drawing(
        grid(
            [
                there_and_back(
                    "forward",
                    "tokens",
                    "all-to-all:\ndispatch",
                    "experts",
                    "all-to-all:\ncombine",
                    "results",
                ),
                there_and_back(
                    "backward",
                    "tokens'\ngradients",
                    "all-to-all,\nsplits swapped",
                    "experts",
                    "all-to-all,\nsplits swapped",
                    "results'\ngradients",
                ),
            ],
            gap=8,
        ),
        "In forward, tokens pass through the dispatch, the experts and the combine. In backward, "
        "gradients pass through the same three in the opposite direction, so a step has four "
        "all-to-alls.",
    )
