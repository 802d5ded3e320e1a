"""Checks of `fit`."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from shardlab.checks.assertions import list_bytes, require_at_most, require_calls, stated
from shardlab.checks.cases import run_cases
from shardlab.checks.dtensors import views_allowed
from shardlab.checks.fsdp import common
from shardlab.checks.own_work import fresh_seed
from shardlab.checks.references import as_on_a_rank, mesh_of_all_ranks, seeded_gpt
from shardlab.meters.meter import measure_bytes
from shardlab.meters.storages import storage_bytes
from shardlab.model import GPT, GPTConfig


def peak_budget(model: GPT, ranks: int, room: float) -> int:
    """A rank's budget in bytes: its shards of the weights and gradients, plus `room` MLPs.

    Pass a model that is not yet sharded.
    """
    shards = common.shard_bytes(model.parameters(), ranks)
    return 2 * shards + int(room * storage_bytes(model.blocks[0].mlp))


@as_on_a_rank()
def check_fit(
    fit: Callable[..., Any],
    configs: Sequence[GPTConfig],
    ranks: int,
    seed: int = 0,
    memory: bool = False,
    traffic: bool = False,
    room: float | None = None,
    calls: tuple[int, int] | None = None,
) -> None:
    """Check the gradients. The limits apply to untied models, and `traffic` includes `memory`.

    `room` is as for `peak_budget`. `calls` is (calls allowed per layer, other calls allowed).
    """
    batch_seed = fresh_seed()

    def check(case: tuple[GPTConfig, dict[str, Any]]) -> None:
        config, expected = case
        where, model = common.case("fit", config), seeded_gpt(config, seed)
        limited = (memory or traffic) and not config.tied
        budget = peak_budget(model, ranks, stated(room, "room")) if limited else 0
        with views_allowed():
            fit(model, mesh_of_all_ranks())
            with measure_bytes(model) if limited else contextlib.nullcontext() as meter:
                batch = common.random_batch(config, ranks, batch_seed)
                common.backward(model, common.own_sequence(batch))
        hint = (
            "Each rank has its own sequence, and FSDP averages only the gradients in a unit. "
            "Is every parameter in a unit, and are the weights and their dtype unchanged?"
        )
        common.require_same(where, "gradient", common.gradients_of(model), expected, hint)
        if meter is None:
            return
        hint = (
            f"Its bytes by kind are {list_bytes(meter.peak_by_kind)}. How large is the largest "
            "unit? What is left in the root unit, and how long does each unit stay gathered?"
        )
        require_at_most(f"{where} the peak memory", meter.peak_bytes, budget, hint)
        if traffic:
            per_layer, others = stated(calls, "calls")
            hint = "How many calls does one unit cost? Which units save almost no memory?"
            allowed = per_layer * config.layers + others
            require_calls(f"{where} the model fits, but", meter.calls, allowed, hint)

    def reference(config: GPTConfig) -> dict[str, Any]:
        model = seeded_gpt(config, seed)
        common.backward(model, common.random_batch(config, ranks, batch_seed))
        return common.gradients_of(model)

    run_cases("fit", fit, check, {ranks: [(config, reference(config)) for config in configs]})
