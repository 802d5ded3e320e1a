from shardlab.plots.diagrams.drawing import Drawing
from shardlab.plots.diagrams.layout import column, frame, grid, row
from shardlab.plots.diagrams.parts import arrow, block, lanes, tensor, text
from shardlab.plots.diagrams.svg import Graphic


def matmuls() -> Drawing:
    def by_token(name: str, kind: str, transposed: bool = False) -> Graphic:
        shape, size = ("(h, T)", (60, 40)) if transposed else ("(T, h)", (40, 60))
        return tensor(name, shape, kind, size=size)

    def square(name: str, kind: str) -> Graphic:
        return tensor(name, "(h, h)", kind, size=(40, 40))

    x, y = by_token("X", "activations"), by_token("Y", "activations")
    x_grad, y_grad = by_token("gradient of X", "gradients"), by_token("gradient of Y", "gradients")
    x_t, w_t = by_token("X.T", "activations", transposed=True), square("W.T", "weights")
    w, w_grad = square("W", "weights"), square("gradient of W", "gradients")
    return Drawing(
        grid(
            [
                [block("forward", "forward", 100), x, "@", w, "=", y],
                [block("backward", "backward", 100), y_grad, "@", w_t, "=", x_grad],
                [block("backward", "backward", 100), x_t, "@", y_grad, "=", w_grad],
            ]
        ),
        "A linear layer on T tokens of width h. Forward multiplies X by W. Backward makes two "
        "matmuls of the same size: one for the gradient of X, and one for the gradient of W.",
    )


def gpu() -> Drawing:
    stored = row(
        tensor("X", kind="activations"),
        tensor("W", kind="weights"),
        tensor("Y", kind="activations"),
    )
    moves = column(arrow("read X and W"), "3.35 × 10¹² bytes/s", arrow("write Y", to="left"))
    cores = frame("cores", block("Y = X @ W", "forward"), "989 × 10¹² FLOP/s")
    return Drawing(
        frame("one H100", row(frame("HBM: 80 GB", stored), moves, cores, gap=16)),
        "Inside an H100, tensors are stored in HBM. The cores read a matmul's inputs from there "
        "and write its result back, at up to 3.35 TB/s. They compute at up to 989 TFLOP/s.",
    )


def hidden_or_exposed() -> Drawing:
    def forward(computing: int) -> Graphic:
        period = max(computing, 2)  # an all-gather takes 2
        blocks = [(i * period, i * period + computing, f"block {i}", "forward") for i in range(3)]
        gathers = [
            (i * period, i * period + 2, f"gather {i + 1}", "communication") for i in range(3)
        ]
        return lanes({"compute": blocks, "link": gathers}, until=9)

    return Drawing(
        column(
            text("Many tokens: every all-gather is hidden", bold=True),
            forward(3),
            text("Few tokens: the GPU waits in every gap", bold=True),
            forward(1),
        ),
        "Two timelines of FSDP's forward pass. While a block computes, the next block's weights "
        "are all-gathered. With many tokens, the all-gather ends first and computing never stops. "
        "With few tokens, the computing ends first and the GPU waits for the link.",
    )


def asynchronous() -> Drawing:
    plain = {
        "compute": [(0, 4, "matmul", "forward")],
        "link": [(4, 8, "collective", "communication")],
    }
    in_pieces = {
        "compute": [(i, i + 1, f"piece {i}", "forward") for i in range(4)],
        "link": [(i + 1, i + 2, f"piece {i}", "communication") for i in range(4)],
    }
    return Drawing(
        column(
            text("Plain tensor parallel: the whole collective is exposed", bold=True),
            lanes(plain),
            text("Asynchronous tensor parallel: only the last piece is exposed", bold=True),
            lanes(in_pieces, until=8),
        ),
        "Two timelines. In plain tensor parallel, a collective starts when the matmul before it "
        "ends. In asynchronous tensor parallel, both are cut into four pieces, and each piece is "
        "sent while the next is computed, so the pair ends sooner.",
    )


def links() -> Drawing:
    def node(index: int) -> Graphic:
        gpus = row(*(block("GPU", "forward") for _ in range(4)), gap=4)
        nvlink = block("NVLink: 450 GB/s for each GPU", "communication")
        return frame(f"node {index}: 8 H100s", gpus, nvlink, gpus)

    network = block("network: 50 GB/s,\nshared by a\nnode's GPUs", "communication")
    return Drawing(
        row(node(0), network, node(1)),
        "Two nodes of eight H100s. Within a node, each GPU can send 450 GB/s over NVLink. Between "
        "the nodes, one network link of 50 GB/s is shared by all of a node's GPUs.",
    )
