from shardlab.plots.diagrams.drawing import Drawing
from shardlab.plots.diagrams.layout import across_ranks, column, frame, grid, ring, row
from shardlab.plots.diagrams.parts import arrow, block, cells, lanes, tensor, text
from shardlab.plots.diagrams.svg import Graphic

LETTERS = "abcd"  # one for each rank


def message() -> Drawing:
    return Drawing(
        row(
            frame("rank 0", tensor("tensor", "(1000,)"), "send(tensor, dst=1)"),
            arrow("the values, without\ntheir shape or dtype"),
            frame("rank 1", tensor("buffer", "(1000,)", "empty"), "recv(buffer, src=0)"),
        ),
        "Rank 0 sends a tensor of 1,000 values. Rank 1 receives them into an empty buffer, which "
        "it has already made with the same size.",
    )


def deadlock() -> Drawing:
    stuck = {
        f"rank {rank}": [(0, 3, f"send: waits for rank {1 - rank} to call recv", "highlight")]
        for rank in range(2)
    }
    paired = {
        "rank 0": [(0, 1, "send", "communication"), (1, 2, "recv", "data")],
        "rank 1": [(0, 1, "recv", "data"), (1, 2, "send", "communication")],
    }
    return Drawing(
        column(
            frame("Both send first: neither ever reaches its recv", lanes(stuck, 480)),
            frame("The calls pair up: each send meets a recv", lanes(paired, 480, until=3)),
        ),
        "Two timelines. If both ranks send first, both wait for ever. If rank 0 sends while rank 1 "
        "receives, and then the reverse, both finish.",
    )


def rooted() -> Drawing:
    def ranks(*held: str) -> Graphic:
        strips = [
            cells(each.split()) if each else cells([""], "empty")
            for each in (*held, "", "", "")[:4]
        ]
        return grid([[f"rank {i}", strip] for i, strip in enumerate(strips)], gap=3, left=True)

    def panel(name: str, before: Graphic, after: Graphic) -> Graphic:
        return frame(name, row(before, arrow(), after))

    return Drawing(
        grid(
            [
                [
                    panel("broadcast", ranks("a"), ranks(*"aaaa")),
                    panel("reduce", ranks(*LETTERS), ranks("a+b+c+d")),
                ],
                [
                    panel("scatter", ranks("a b c d"), ranks(*LETTERS)),
                    panel("gather", ranks(*LETTERS), ranks("a b c d")),
                ],
            ],
            gap=16,
        ),
        "Four collectives whose root is rank 0. Broadcast copies its tensor to every rank. Reduce "
        "adds the ranks' tensors on it. Scatter gives each rank one of its pieces. Gather collects "
        "one piece from each rank.",
    )


def all_to_all() -> Drawing:
    def pieces(names: list[str]) -> Graphic:
        return cells(names, ["highlight" if name[1] == "1" else "data" for name in names], 32)

    return Drawing(
        across_ranks(
            lambda rank: pieces([f"{LETTERS[rank]}{i}" for i in range(4)]),
            "all-to-all: every rank sends its piece i to rank i",
            lambda rank: pieces([f"{letter}{rank}" for letter in LETTERS]),
        ),
        "All-to-all. Rank 0 starts with pieces a0 to a3, rank 1 with b0 to b3, and so on. Rank 1 "
        "ends with every rank's piece 1: a1, b1, c1 and d1.",
    )


def groups() -> Drawing:
    def group(*members: int) -> Graphic:
        first, second = (block(f"rank {rank}", "data") for rank in members)
        reduce = block("all-reduce", "communication")
        title = f"group {{{members[0]}, {members[1]}}}"
        return frame(title, first, arrow(to="down"), reduce, arrow(to="up"), second)

    return Drawing(
        frame("the default group: all four ranks", row(group(0, 2), group(1, 3), gap=24)),
        "The default group has all four ranks. Inside it, ranks 0 and 2 form one group, and ranks "
        "1 and 3 form another. Each group makes its own all-reduce.",
    )


def star() -> Drawing:
    def phase(title: str, hub: str, link: Graphic) -> Graphic:
        spokes = [column(link, block(f"rank {rank}", "data")) for rank in (1, 2, 3)]
        below = row(*spokes, gap=20)
        return frame(title, block(hub, "highlight", below.width), below)

    return Drawing(
        row(
            phase("First, the tensors go in", "rank 0 adds them up", arrow(to="up")),
            phase("Then the sum goes out", "rank 0 has the sum", arrow(to="down")),
            gap=24,
        ),
        "A star. First, ranks 1, 2 and 3 send their tensors to rank 0, which adds them up. Then "
        "rank 0 sends the sum back to each of them.",
    )


def one_piece() -> Drawing:
    sums = ["sum: 1111", "starts: 10", "10 + 100", "110 + 1000"]
    ranks = [
        frame(
            f"rank {rank}",
            f"own piece: {10**rank}",
            cells([running], "data" if rank else "gradients", 84),
        )
        for rank, running in enumerate(sums)
    ]
    return Drawing(
        ring(ranks, ["", "hop 1:\n10", "hop 2:\n110", "hop 3: 1110"]),
        "Piece 0 travels round a ring. Rank 1 sends its 10 to rank 2, which adds 100. Rank 3 adds "
        "1000, and rank 0 adds its 1, which completes the sum of 1111.",
    )


def message_time() -> Drawing:
    latency = (0.0, 1.0, "latency", "other")
    messages = {
        "small message": [latency, (1.0, 1.1, "", "communication")],
        "large message": [latency, (1.0, 6.0, "bytes ÷ bandwidth", "communication")],
    }
    return Drawing(
        lanes(messages, 520),
        "Two messages pay the same latency. It is nearly all of the small message's time, and a "
        "small part of the large message's time.",
    )


def cluster() -> Drawing:
    def node(number: int) -> Graphic:
        gpus = [block(f"GPU {i}", "data", 70) for i in (0, 1, 7)]
        cards = [block("network\ncard", "other", 70)] * 3
        parts = grid([[*each[:2], "…", each[2]] for each in (gpus, cards)], gap=4)
        nvlink = block("NVLink: 450 GB/s for each GPU", "communication", parts.width)
        return frame(f"node {number}", nvlink, parts)

    nodes = row(node(0), node(1), gap=24)
    network = block("InfiniBand: 50 GB/s for each network card", "communication", nodes.width)
    both_ways = row(arrow(to="down"), arrow(to="up"))
    return Drawing(
        column(nodes, row(both_ways, both_ways, gap=240), network, text("Rates are each way.")),
        "Two nodes of eight H100 GPUs. Within a node, NVLink gives each GPU 450 GB/s each way. "
        "Between nodes, each GPU has a network card with 50 GB/s each way over InfiniBand.",
    )
