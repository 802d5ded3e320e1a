"""Checks `load_pretrained`: its values, and what a rank reads, holds and sends."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.distributed.fsdp import fully_shard

from shardlab.checks.assertions import require_traffic
from shardlab.checks.call_log import logged_calls
from shardlab.checks.cases import Cases, run_cases, where
from shardlab.checks.core import require, require_close
from shardlab.checks.dtensors import own_shard
from shardlab.checks.fine_tuning.weight_file import weight_file
from shardlab.checks.memory_use import memory_use
from shardlab.checks.outside_torch import HINT
from shardlab.checks.own_work import fresh_seed, reference
from shardlab.checks.references import mesh_of_all_ranks
from shardlab.model import GPT, GPTConfig

NAME = "load_pretrained"
Tensors = Mapping[str, torch.Tensor]


def _empty_model(config: GPTConfig) -> GPT:
    with torch.device("meta"):
        model = GPT(config)
    mesh = mesh_of_all_ranks()
    for unit in *model.blocks, model:
        fully_shard(unit, mesh=mesh)
    model.to_empty(device="cpu")
    for parameter in model.parameters():
        _local(parameter).fill_(torch.nan)
    return model


def _local(parameter: Any) -> torch.Tensor:
    return parameter.detach().to_local()


@reference
def _pretrained(model: GPT, seed: int) -> Tensors:
    generator = torch.Generator().manual_seed(seed)
    return {
        name: torch.randn(parameter.shape, generator=generator).bfloat16()
        for name, parameter in model.named_parameters()
    }


def _as_published(weights: Tensors) -> Tensors:
    published = {}
    for name, tensor in weights.items():
        if ".query." in name:
            three = [weights[name.replace("query", part)] for part in ("query", "key", "value")]
            name, tensor = name.replace("query", "qkv"), torch.cat(three)
        if ".key." not in name and ".value." not in name:
            published[name] = tensor.t() if name.startswith("blocks.") else tensor
    return published


class _Load:
    """One call of the answer, on this rank."""

    def __init__(self, answer: Callable[..., Any], config: GPTConfig, seed: int, memory: bool):
        self.case = where(NAME, f"a {'tied ' * config.tied}GPT of width {config.width}")
        self.model = _empty_model(config)
        self.parameters: dict[str, Any] = dict(self.model.named_parameters())
        self.weights = _pretrained(self.model, seed)
        self.values = sum(_local(parameter).numel() for parameter in self.parameters.values())
        file, self.reads = weight_file(_as_published(self.weights))
        with (
            logged_calls() as self.calls,
            memory_use(self.model, when=memory, joint_peak=True) as used,
        ):
            answer(self.model, file)
        self.peak_bytes = used.peak_bytes
        now = dict(self.model.named_parameters())
        require(
            now.keys() == self.parameters.keys()
            and all(now[name] is parameter for name, parameter in self.parameters.items()),
            f"{self.case} the model's parameters were replaced, but FSDP still manages the "
            "original ones.\nCan you write into the parameters instead of replacing them?",
        )

    def expected(self, name: str, transposed: bool = False) -> torch.Tensor:
        whole = self.weights[name].float()
        return own_shard(whole.t() if transposed else whole, self.parameters[name])

    def require_values(self, accept_transposed_squares: bool) -> None:
        for name, parameter in self.parameters.items():
            seen, is_square = _local(parameter), parameter.shape == parameter.shape[:1] * 2
            if (
                accept_transposed_squares
                and is_square
                and torch.equal(seen, self.expected(name, True))
            ):
                continue
            hint = (
                "Which rows belong to this rank? Where does the file store them, and are they "
                "transposed there?"
            )
            if seen.isnan().any():
                hint = (
                    "The check filled the model with NaN. Did you write your values into the "
                    "parameters' own memory?"
                )
            require_close(f"{self.case} the shard of {name}", seen, self.expected(name), hint, 0)


def measure_loading(
    load_pretrained: Callable[..., Any], config: GPTConfig, ranks: int
) -> list[dict[str, Any]]:
    """Measure each rank, whether or not its values are right."""
    seed = fresh_seed()

    def read(config: GPTConfig) -> dict[str, Any]:
        load = _Load(load_pretrained, config, seed, memory=True)
        shards = {name: _local(parameter) for name, parameter in load.parameters.items()}
        return {
            "wrong": [
                name for name in shards if not torch.equal(shards[name], load.expected(name))
            ],
            "bytes read": sum(load.reads),
            "its share of the file": 2 * load.values,
            "peak bytes": load.peak_bytes,
            "its shards": 4 * load.values,
            "bytes sent": sum(call.sent_bytes for call in load.calls),
        }

    [(_, readings)] = run_cases(NAME, load_pretrained, read, {ranks: [config]})
    return list(readings)


def check_loading(
    load_pretrained: Callable[..., Any],
    cases: Cases[GPTConfig],
    reading: float | None = None,
    peak: float | None = None,
    sent: int | None = None,
) -> None:
    """Check the values and each limit that is given.

    With a limit, a square matrix that is transposed by mistake is accepted. `reading` is a multiple
    of a rank's share of the file. `peak` is a multiple of its shards, which should then be at least
    a megabyte. `sent` is in bytes.
    """
    seed = fresh_seed()

    def check(config: GPTConfig) -> None:
        load = _Load(load_pretrained, config, seed, memory=peak is not None)
        load.require_values(accept_transposed_squares=(reading, peak, sent) != (None, None, None))
        read, share = sum(load.reads), 2 * load.values
        if reading is not None:
            require(
                read <= reading * share,
                f"{load.case} {read:,} bytes were read. The limit is {reading:g} times this "
                f"rank's share of the file, which is {share:,} bytes.\nDo you slice before you "
                "read, or after?",
            )
        require(
            read >= share or load.calls,
            f"{load.case} only {read:,} bytes were read, which is too few to fill this rank's "
            "shards.\nRead the file by indexing its tensors.",
        )
        if peak is not None:
            require(
                load.peak_bytes <= peak * 4 * load.values,
                f"{load.case} the peak memory is {load.peak_bytes:,} bytes. The limit is {peak:g} "
                f"times the {4 * load.values:,} bytes of this rank's shards.\nWhat is kept after "
                f"it has been used? {HINT}",
            )
        if sent is not None:
            hint = "Every rank can read the file. Does it need anything from another rank?"
            require_traffic(load.case, load.calls, sent, hint)

    run_cases(NAME, load_pretrained, check, cases)
