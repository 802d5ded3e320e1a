from shardlab.plots.diagrams.drawing import Drawing
from shardlab.plots.diagrams.layout import across_ranks, column, frame, grid, joined, ring, row
from shardlab.plots.diagrams.parts import arrow, bar, block, cells, tensor, text
from shardlab.plots.diagrams.svg import Graphic


def watchdog() -> Drawing:
    loop = ring(
        [
            block("send a\nheartbeat", "highlight"),
            block("read a\nsample", "data"),
            block("all-reduce", "communication"),
        ],
        ["", "", "next step"],
    )
    files = column(
        block("save the Flight Recorder:\nthe collectives that this rank started"),
        block("save a stack dump:\nthe functions that each thread is in"),
    )
    return Drawing(
        frame(
            "Each rank",
            frame("Training thread", loop),
            arrow("heartbeats", to="down"),
            frame(
                "Watchdog thread",
                row(
                    block("wait for the next\nheartbeat", "highlight"), arrow("none for 2 s"), files
                ),
            ),
        ),
        "Each rank has two threads. The training thread sends a heartbeat in every step. If the "
        "watchdog thread gets none for two seconds, it saves the Flight Recorder and a stack dump.",
    )


def bit_flip() -> Drawing:
    def weights(rank: int) -> Graphic:
        kinds = ["highlight" if (rank, i) == (1, 2) else "weights" for i in range(6)]
        name = "weights, with one bit flipped" if rank else "weights"
        return column(name, cells([""] * 6, kinds), gap=2)

    return Drawing(
        across_ranks(
            weights,
            lambda rank: arrow("backward", to="down"),
            lambda rank: tensor("own gradients", kind="gradients", partial=True, size=(156, 26)),
            "all-reduce",
            lambda rank: block("Adam's update", "optimizer"),
            ranks=2,
        ),
        "One step of DDP on two ranks. One bit of one weight is flipped on rank 1. Each rank "
        "computes its own gradients, they are all-reduced, and each rank runs Adam.",
    )


def nan_policies() -> Drawing:
    loss = block("loss", "forward")
    rest = [
        arrow(),
        block("backward\nunder DDP", "backward"),
        arrow(),
        block("update", "optimizer"),
    ]
    share = block("all-reduce\nthe loss", "communication")

    def check(whose: str) -> Graphic:
        return block(f"if {whose} is NaN,\ngo to the next step", "highlight")

    return Drawing(
        grid(
            [
                [text("no check", bold=True), row(loss, *rest)],
                [text("skip alone", bold=True), row(loss, arrow(), check("my loss"), *rest)],
                [
                    text("agree", bold=True),
                    row(loss, arrow(), share, arrow(), check("the sum"), *rest),
                ],
            ],
            left=True,
        ),
        "Three policies. With no check, every rank always runs backward and the update. With skip "
        "alone, a rank skips them if its own loss is NaN. With agree, the ranks all-reduce their "
        "losses, and skip if the sum is NaN.",
    )


def checkpoint_files() -> Drawing:
    def writes(rank: int) -> list[Graphic]:
        shard = tensor(kind="weights", split="columns", held=rank, parts=2, size=(96, 22))
        return [
            text(f"rank {rank}"),
            shard,
            arrow("writes"),
            block(f"__{rank}_0.distcp", "weights"),
        ]

    return Drawing(
        row(
            frame("1. Each rank writes its shard", grid([writes(0), writes(1)])),
            arrow("all have\nfinished"),
            frame(
                "2. Rank 0 writes the index",
                block(".metadata", "other"),
                "weights 0 to 3: in __0_0.distcp\nweights 4 to 7: in __1_0.distcp",
            ),
        ),
        "A DCP checkpoint of eight weights on two ranks. Each rank writes its half to a file of "
        "its own. When all have finished, rank 0 writes an index of which file has which weights.",
    )


def training_state() -> Drawing:
    def shard(name: str, kind: str, rank: int) -> Graphic:
        return tensor(name, kind=kind, split="rows", held=rank, parts=2)

    def state(rank: int) -> Graphic:
        return grid(
            [
                [
                    "sharded",
                    row(shard("weights", "weights", rank), shard("Adam", "optimizer", rank)),
                ],
                ["the same on\nevery rank", row(block("schedule"), block("place in\nthe data"))],
                ["different on\nevery rank", block(f"random state {rank}", "highlight")],
            ]
        )

    return Drawing(
        across_ranks(state, ranks=2),
        "A trainer's state on two ranks. The weights and Adam's state are sharded. The schedule "
        "and the place in the data are the same on both. Each rank has its own random state.",
    )


def batches() -> Drawing:
    def one_batch(ranks: int) -> list[Graphic | str]:
        owners = [rank for rank in range(ranks) for _ in range(3)]
        kinds = ["highlight" if rank % 2 else "data" for rank in owners]
        return [f"a batch on {ranks} ranks", cells(owners, kinds)]

    return Drawing(
        column(
            grid([one_batch(2), one_batch(3)], left=True),
            "Each cell is a sample, with the number of the rank that takes it.",
        ),
        "Each rank takes three samples in a step. A batch therefore has six samples on two ranks, "
        "and nine on three ranks.",
    )


def restart() -> Drawing:
    def attempt(number: int, *steps: Graphic) -> Graphic:
        return frame(f"Attempt {number}", row(*joined(steps, arrow()), gap=4))

    def step(number: int) -> Graphic:
        return block(f"step {number}", "forward")

    save, killed = block("save", "highlight"), block("rank 1\nis killed", "backward")
    return Drawing(
        column(
            attempt(0, block("find no\ncheckpoint"), step(1), step(2), save, step(3), killed),
            arrow("torchrun starts every rank again", to="down"),
            attempt(
                1,
                block("load the checkpoint\nof step 2", "highlight"),
                step(3),
                step(4),
                save,
                step(5),
            ),
        ),
        "The first attempt runs three steps, with a save after the second, until rank 1 is killed. "
        "torchrun starts the script again, and it loads that save and runs steps 3 to 5.",
    )


def interval() -> Drawing:
    train, save = ("training", 5, "forward"), ("save", 1.5, "highlight")
    lost, restart = ("lost work", 3, "backward"), ("restart", 2, "empty")
    return Drawing(
        column(
            bar([train, save, train, save, lost, restart, train], 30),
            arrow("time"),
            "A failure loses all the training since the last complete save.",
        ),
        "A timeline in which training and saves take turns. A failure loses the training since "
        "the last save. After a restart, training goes on from that save.",
    )
