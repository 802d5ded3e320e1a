"""Checks of `build_sharded`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.fsdp import FSDPModule
from torch.distributed.tensor import DTensor

from shardlab.checks.assertions import require_at_most, require_traffic, stated
from shardlab.checks.core import on_kept_ranks, require, show
from shardlab.checks.dtensors import views_allowed
from shardlab.checks.fsdp import common
from shardlab.checks.outside_python import allowing_dumps
from shardlab.checks.outside_torch import HINT
from shardlab.checks.own_work import require_own
from shardlab.checks.references import mesh_of_all_ranks, seeded_gpt
from shardlab.meters.storages import storage_bytes
from shardlab.model import GPT, GPTConfig


def check_build(
    build_sharded: Callable[..., Any],
    configs: Sequence[GPTConfig],
    ranks: int,
    seed: int = 0,
    train: bool = False,
    memory: bool = False,
    traffic: bool = False,
    room: float | None = None,
) -> None:
    """Check the weights, and with `train` the gradients. The limits apply to untied models.

    For `memory`, a small model is enlarged, and the peak may exceed the shards by `room` blocks.
    """
    require_own("build_sharded", build_sharded)
    if memory:
        configs = [config if config.tied else common.enlarged(config) for config in configs]

    def check(config: GPTConfig) -> None:
        where, mesh = common.case("build_sharded", config), mesh_of_all_ranks()
        whole = seeded_gpt(config, seed)
        torch.manual_seed(seed + 1 + dist.get_rank())  # seeding is the answer's job
        with common.watched(memory and not config.tied) as (calls, usage):
            model = build_sharded(config, mesh, seed)
        _require_sharded_copy(where, model, whole)
        if train:
            batch = common.random_batch(config, ranks, seed)
            common.backward(whole, batch)
            common.backward(model, common.own_sequence(batch))
            seen, expected = common.gradients_of(model), common.gradients_of(whole)
            hint = "The weights are right. Are they still the parameters that FSDP manages?"
            common.require_same(where, "gradient", seen, expected, hint)
        if config.tied:
            return
        if usage:
            _require_peak(where, usage.peak_bytes, whole, stated(room, "room"))
        if traffic:
            hint = "What can a rank that knows the seed compute without communicating?"
            require_traffic(where, calls, 0, hint)

    def check_all() -> None:
        torch.set_default_dtype(torch.float64)
        with views_allowed(), allowing_dumps():
            for config in configs:
                check(config)
        torch.set_default_dtype(torch.float32)

    on_kept_ranks("build_sharded", check_all, world_size=ranks)


def _require_peak(where: str, peak: int, whole: GPT, room: float) -> None:
    shards = common.shard_bytes(whole.parameters(), dist.get_world_size())
    budget = shards + int(room * storage_bytes(whole.blocks[0]))
    hint = (
        f"The whole model is {storage_bytes(whole):,} bytes. How much of it must be unsharded at "
        f"any one moment? {HINT}"
    )
    require_at_most(f"{where} the peak memory", peak, budget, hint)


def _require_sharded_copy(where: str, model: Any, whole: GPT) -> None:
    require(isinstance(model, GPT), f"{where} the result should be a GPT, but is {show(model)}.")
    require(
        all(isinstance(p, DTensor) for p in model.parameters()) and isinstance(model, FSDPModule),
        f"{where} the model should be sharded by FSDP, but some or all of it is not.\n"
        "Did you call `fully_shard` on the model itself? Was any parameter replaced afterwards?",
    )
    hint = "Which random numbers does one process draw, for which tensors, and in what order?"
    if whole.config.tied:
        hint = f"{hint} Which of two tied layers keeps its own initial weight?"
    weights = dict(model.named_parameters())
    common.require_same(where, "value", weights, dict(whole.named_parameters()), hint)
    held = storage_bytes(model)
    share = common.shard_bytes(whole.parameters(), dist.get_world_size())
    require(
        held <= share,
        f"{where} the weights are right, but they keep {held:,} bytes alive, and this rank's "
        f"share is {share:,} bytes.\nIs each weight sharded over the whole mesh? Is any shard a "
        "view of a larger tensor?",
    )
