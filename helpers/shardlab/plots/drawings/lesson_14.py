from shardlab.plots.diagrams.drawing import Drawing
from shardlab.plots.diagrams.layout import across_ranks, column, frame, grid, ring, row
from shardlab.plots.diagrams.parts import arrow, block, cells, lanes, tensor, text
from shardlab.plots.diagrams.svg import Graphic


def kv_cache() -> Drawing:
    words = ["Four", "score", "and", "seven", "years", "ago"]

    def one_pass(name: str, start: int, stop: int) -> list[Graphic | str]:
        kinds = ["activations"] * start + ["highlight"] * (stop - start)
        cache = [cells([f"{part}{i}" for i in range(stop)], kinds, width=34) for part in "kv"]
        given, chosen = cells(words[start:stop], width=50), cells([words[stop]], width=50)
        return [text(name, bold=True), given, arrow(), column(*cache, gap=0), arrow(), chosen]

    passes = [one_pass("prefill", 0, 3), one_pass("decode", 3, 4), one_pass("decode", 4, 5)]
    headings = ["", "tokens passed in", "", "one block's KV cache", "", "token chosen"]
    key = row(block("computed in this pass", "highlight"), block("kept from before", "activations"))
    return Drawing(
        column(grid([headings, *passes], gap=14, left=True), key, gap=16),
        "Prefill passes in a prompt of three tokens, stores their keys and values, and chooses a "
        "token. Each decode step passes in only the token chosen last, adds its key and value to "
        "the cache, and attends over the whole cache.",
    )


def grouped_queries() -> Drawing:
    def heads(kv_heads: int) -> Graphic:
        size = 8 // kv_heads
        groups = [
            column(
                cells([f"q{group * size + i}" for i in range(size)], width=62),
                arrow(to="down"),
                cells([f"k{group}, v{group}"], "activations", width=62),
                gap=3,
            )
            for group in range(kv_heads)
        ]
        return row(*groups, gap=8 if size == 1 else 56)

    return Drawing(
        column(
            frame("multi-head attention: 8 query heads, 8 key-value heads", heads(8)),
            frame("grouped-query attention: 8 query heads, 2 key-value heads", heads(2)),
        ),
        "In multi-head attention, each of 8 query heads has a key-value head of its own. In "
        "grouped-query attention with 2 key-value heads, query heads 0 to 3 share the first, and "
        "query heads 4 to 7 share the second.",
    )


def request() -> Drawing:
    steps = [(8 + 3 * i, 11 + 3 * i, "decode", "activations") for i in range(4)]
    waits = [(start, end, "TPOT", "highlight") for start, end, _, _ in steps]
    return Drawing(
        lanes(
            {
                "server": [(0, 2, "queue", "other"), (2, 8, "prefill", "forward"), *steps],
                "user waits": [(0, 8, "TTFT", "data"), *waits],
            },
            axis="time (a token arrives at the end of each of the user's waits)",
        ),
        "One request. The time to first token, TTFT, covers the queue and prefill. Each later "
        "token takes one decode step, which is the time per output token, TPOT.",
    )


def cache_by_head() -> Drawing:
    return Drawing(
        across_ranks(
            lambda rank: tensor("new tokens", "(b, 1, 128)", "activations", size=(64, 10)),
            lambda rank: arrow(to="down"),
            lambda rank: block(f"query heads {2 * rank}, {2 * rank + 1}\nattend over", "forward"),
            lambda rank: tensor(
                f"cache of head {rank}",
                "k, v: (b, 1, s, 16)",
                "activations",
                split="columns",
                held=rank,
                size=(64, 40),
            ),
            lambda rank: arrow(to="down"),
            lambda rank: tensor(
                "partial sum", "(b, 1, 128)", "activations", partial=True, size=(64, 10)
            ),
            "all-reduce: add up the four",
            lambda rank: tensor("attention's output", "(b, 1, 128)", "activations", size=(64, 10)),
        ),
        "Attention in a decode step under tensor parallel. Each of four ranks has the new tokens, "
        "two query heads, and the cache of one key-value head. An all-reduce adds up the ranks' "
        "partial outputs. The cache is never sent.",
    )


def duplicated_heads() -> Drawing:
    kinds = ["activations", "highlight", "other"]
    return Drawing(
        across_ranks(
            lambda rank: cells([f"q{2 * rank}", f"q{2 * rank + 1}"], width=38),
            lambda rank: arrow(to="down"),
            lambda rank: cells([f"k{rank // 2}, v{rank // 2}"], kinds[rank // 2], width=76),
            ranks=6,
        ),
        "Twelve query heads and three key-value heads on six ranks. Each rank has two query heads. "
        "Ranks 0 and 1 both hold key-value head 0, ranks 2 and 3 head 1, and ranks 4 and 5 head 2.",
    )


def pipeline_loop() -> Drawing:
    stages = [
        frame(f"rank {i}", block(f"block {i}", "weights"), block("its KV cache", "activations"))
        for i in range(4)
    ]
    return Drawing(
        ring(stages, ["send"] * 3 + ["the embedding of the chosen token"]),
        "Decoding in a pipeline. Each of four ranks holds one block and that block's cache, and "
        "sends its output to the next. The last sends the chosen token's embedding to the first.",
    )


def continuous_batching() -> Drawing:
    def schedule(title: str, c_starts: int, d_starts: int, d_slot: int) -> Graphic:
        slots = [
            [(0, 2, "A", "forward"), (c_starts, c_starts + 3, "C", "highlight")],
            [(0, 7, "B", "activations")],
        ]
        slots[d_slot].append((d_starts, d_starts + 2, "D", "data"))
        named = {f"slot {number}": slot for number, slot in enumerate(slots)}
        return frame(title, lanes(named, width=560, until=10, axis="decode steps"))

    return Drawing(
        column(schedule("static batching", 7, 7, 1), schedule("continuous batching", 2, 5, 0)),
        "Requests A, B, C and D need 2, 7, 3 and 2 decode steps, and a batch has two slots. In "
        "static batching, C and D wait for B, and the work takes 10 steps. In continuous "
        "batching, they follow A in its slot, and it takes 7.",
    )


def paged_cache() -> Drawing:
    kinds = {"A": "activations", "B": "highlight", "": "empty"}

    def page(number: int, owner: str, first: int, used: int) -> Graphic:
        tokens = [f"{owner}{first + i}" if i < used else "" for i in range(4)]
        colours = [kinds[owner if token else ""] for token in tokens]
        return column(f"page {number}", cells(tokens, colours, width=29), gap=2)

    contents = [("A", 0, 4), ("B", 0, 4), ("A", 4, 4), ("A", 8, 1), ("B", 4, 2), ("", 0, 0)]
    tables = row(
        frame("page table of A, 9 tokens", cells([0, 2, 3], kinds["A"])),
        frame("page table of B, 6 tokens", cells([1, 4], kinds["B"])),
        gap=30,
    )
    pool = frame("the pool", row(*(page(i, *each) for i, each in enumerate(contents))))
    return Drawing(
        column(tables, pool, gap=14),
        "A paged KV cache with pages of 4 tokens. Sequence A's 9 tokens are in pages 0, 2 and 3, "
        "and sequence B's 6 tokens are in pages 1 and 4. Only each sequence's last page has empty "
        "places, and page 5 is free.",
    )


def cuda_graph() -> Drawing:
    def timeline(title: str, launches: list[int], kernels: list[int]) -> Graphic:
        cpu = [(start, start + 2, "launch", "other") for start in launches]
        gpu = [(start, start + 1, "kernel", "forward") for start in kernels]
        return frame(title, lanes({"CPU": cpu, "GPU": gpu}, until=11))

    return Drawing(
        column(
            timeline("one launch for each kernel", [0, 2, 4, 6, 8], [2, 4, 6, 8, 10]),
            timeline("one launch of a CUDA graph", [0], [2, 3, 4, 5, 6]),
        ),
        "When the CPU launches five short kernels one by one, the GPU waits between them. When it "
        "launches them as one CUDA graph, they run back to back and finish sooner.",
    )
