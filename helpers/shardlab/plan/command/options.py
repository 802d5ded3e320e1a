"""The options of `shardlab plan`."""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

from shardlab.plan.command.frameworks import FRAMEWORKS
from shardlab.plan.devices import GPUS
from shardlab.plan.inputs import parse_length
from shardlab.plan.job import ATTENTIONS, OPTIMIZERS, PIPELININGS, PRECISIONS
from shardlab.plan.layout import RECOMPUTES
from shardlab.plan.ranking.report import TOP
from shardlab.plan.ranking.searching import RANKINGS
from shardlab.plan.time.cluster import NODE

_FEWEST_TOKENS = 64 * 2**10  # in a --batch with a unit. Anything less could as well be sequences


class Batch(NamedTuple):
    amount: int
    is_tokens: bool

    def sequences(self, seq: int, gpus: int) -> int:
        """Tokens that do not make whole sequences are rounded to a batch that divides well."""
        if not self.is_tokens:
            return self.amount
        if self.amount % seq == 0:
            return self.amount // seq
        multiple = gpus if self.amount >= gpus * seq else 1
        return max(1, round(self.amount / seq / multiple)) * multiple


def add_plan_options(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "List the layouts in which a model's training fits, with the bytes that each device holds "
        "and sends, and a forecast of a step's time."
    )
    parser.epilog = (
        "The exit status is 0 for any answer, including that nothing fits, and 2 for bad input. "
        "With --export it is also 2 if the framework can run no layout."
    )
    flag: dict[str, Any] = {"action": "store_true"}
    add = parser.add_argument
    add("model", metavar="MODEL", help="a count (7B), a config.json or its folder, or a name")
    add("--gpus", type=int, required=True, metavar="N", help="the number of devices")
    add("--device", required=True, metavar="NAME", help=f"{', '.join(GPUS)}, or a size (24GiB)")

    add = parser.add_argument_group("the job").add_argument
    add("--seq", type=_length, help="tokens in a sequence, such as 4096 or 128k (default: 2048)")
    add("--batch", type=_batch, help="a step's sequences (64; default: --gpus), or its tokens (4M)")
    add(
        "--precision",
        type=_precision,
        choices=PRECISIONS,
        default="mixed",
        help="number formats (default: mixed, which is fp16 or bf16 with fp32 master weights)",
    )
    add("--attention", choices=ATTENTIONS, default="flash", help="flash keeps no scores (default)")
    add("--pipelining", choices=PIPELININGS, default="torch", help="whose 1F1B (default: torch)")

    add = parser.add_argument_group("saving memory").add_argument
    add("--lora", type=int, metavar="RANK", help="freeze the model, and train LoRA adapters")
    add("--four-bit", **flag, help="store LoRA's frozen layers in 4 bits (QLoRA)")
    add("--optimizer", choices=OPTIMIZERS, default="adam", help="the optimizer (default: adam)")
    add("--offload", **flag, help="keep the gradients and the optimizer in the CPU's memory")
    add("--chunked-loss", **flag, help="compute the logits for an eighth of the tokens at a time")
    add("--fused", **flag, help="count RMSNorm and SwiGLU as one kernel each")

    add = parser.add_argument_group("the cluster").add_argument
    add("--node", type=int, default=NODE, metavar="N", help=f"GPUs in a machine (default: {NODE})")
    add("--network-gbps", type=float, metavar="N", help="one machine's network link, in Gb/s")
    add("--tf32", **flag, help="the program lets fp32 matmuls use TF32")
    add("--reserve", type=float, metavar="SHARE", help="keep this free, and model no overheads")
    add("--calibrate", type=Path, metavar="CSV", help="fit the forecast to your own timed runs")

    add = parser.add_argument_group("the output").add_argument
    add("--tokens", metavar="N", help="tokens in the whole training (15T), to add days and hours")
    add("--rank-by", choices=RANKINGS, help="the order (default: speed, or waste for a size)")
    add("--top", type=int, metavar="N", help=f"layouts to show (default: {TOP}, or all in JSON)")
    add("--trace", **flag, help="also simulate a step of FSDP on all the GPUs")
    add("--recompute", choices=RECOMPUTES, help="for --trace (default: none if it fits, else full)")
    add("--export", choices=FRAMEWORKS, help="print this framework's settings and launch command")
    add("--json", **flag, help="print JSON, with amounts in bytes")


def _length(text: str) -> int:
    length = parse_length(text)
    if length is None or length != int(length):
        raise argparse.ArgumentTypeError(f"{text!r} is not a length, such as 4096 or 128k")
    return int(length)


def _batch(text: str) -> Batch:
    count, is_tokens = parse_length(text), text.strip()[-1:].isalpha()
    if count is None or not (is_tokens or count == int(count)):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a number of sequences, such as 64, or of tokens, such as 4M"
        )
    if is_tokens and count < _FEWEST_TOKENS:
        raise argparse.ArgumentTypeError(
            f"{text!r} could mean sequences or tokens. Give the number of sequences, with no unit"
        )
    return Batch(int(count), is_tokens)


def _precision(text: str) -> str:
    name = text.strip().lower()
    if name in ("fp16", "float16", "half"):
        raise argparse.ArgumentTypeError(
            "training in fp16 needs master weights in fp32, and that recipe is called mixed. "
            "Use --precision mixed"
        )
    return name
