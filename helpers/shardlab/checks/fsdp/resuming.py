"""Checks of `save_shards` and `load_shards`, which run in two separate launches."""

import contextlib
import copy
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor

from shardlab.checks.assertions import require_at_most, require_traffic, stated
from shardlab.checks.cases import failing_with_hint
from shardlab.checks.core import CheckFailed, on_kept_ranks, on_ranks, require, show
from shardlab.checks.dtensors import views_allowed
from shardlab.checks.forbidden_calls import forbidden
from shardlab.checks.fsdp import common
from shardlab.checks.outside_torch import HINT
from shardlab.checks.own_work import fresh_seed, reference, require_own
from shardlab.checks.references import as_on_a_rank, mesh_of_all_ranks, seeded_gpt
from shardlab.meters.storages import storage_bytes
from shardlab.model import GPT, GPTConfig, next_token_loss

MOMENTS = ("exp_avg", "exp_avg_sq")
LEARNING_RATE = 0.01


@as_on_a_rank()
def check_resume(
    save_shards: Callable[..., Any],
    load_shards: Callable[..., Any],
    config: GPTConfig,
    saved_on: int,
    resumed_on: int,
    steps: int = 2,
    seed: int = 0,
    train: bool = False,
    memory: bool = False,
    traffic: bool = False,
    room: float | None = None,
    sent: float | None = None,
) -> None:
    """Save the state after `steps` steps, and load it. `train` also compares two more losses.

    For `memory`, a small model is enlarged. `room` is the fraction of the whole state that a rank
    may hold in addition to its shards, and `sent` is the fraction that it may send.
    """
    require_own("save_shards", save_shards)
    require_own("load_shards", load_shards)
    config = common.enlarged(config) if memory else config
    seed += fresh_seed()  # so that `load_shards` cannot recompute the state without the files
    whole = seeded_gpt(config, seed)
    adam = torch.optim.Adam(whole.parameters(), LEARNING_RATE)
    batches = [common.random_batch(config, resumed_on, seed + i) for i in range(steps + 2)]
    _train(whole, adam, batches[:steps])
    # A run saves more than once, so the save that is loaded comes a step after another.
    earlier = copy.deepcopy((whole, adam)) if train and steps > 1 else None
    _train(whole, adam, batches[steps - 1 : steps + 1])
    state_bytes = 3 * storage_bytes(whole)
    expected = _train(*copy.deepcopy((whole, adam)), batches[steps:]) if train else None

    def run(name: str, answer: Callable[..., Any], *arguments: Any) -> Callable[[], None]:
        """Call the answer. Return a check of its memory and traffic, to run after the values."""
        # One rank is enough to notice torch's checkpoint code. Rank 0 is already slowed by tracing.
        is_unwatched = dist.get_rank() != (dist.get_world_size() - 1 if memory else 0)
        with (
            contextlib.nullcontext()
            if is_unwatched
            else forbidden(name, "torch.distributed.checkpoint"),
            common.watched(memory, *arguments[:2], from_files=True) as (calls, usage),
        ):
            answer(*arguments)
        where, peak = common.case(name, config), usage.peak_bytes if usage else 0
        share = 3 * common.shard_bytes(whole.parameters(), dist.get_world_size())
        budget = share + int(stated(room, "room") * state_bytes) if memory else 0
        allowed = int(stated(sent, "sent") * state_bytes) if traffic else 0

        def check_costs() -> None:
            hint = f"How much of the other ranks' state is needed at one time? {HINT}"
            require_at_most(f"{where} the peak memory", peak, budget, hint)
            if traffic:
                hint = (
                    "Every rank can reach the folder. What does a rank need from the other ranks?"
                )
                require_traffic(where, calls, allowed, hint)

        return check_costs

    def save(folder: Path) -> Callable[[], None]:
        if dist.get_rank() == 0:  # this may be a second try
            for each in folder, folder.with_name("earlier"):
                shutil.rmtree(each, ignore_errors=True)
                each.mkdir()
        dist.barrier()
        model, optimizer = _sharded(config, seed)
        if earlier:
            _fill_state(model, optimizer, *earlier)
            run("save_shards", save_shards, model, optimizer, folder.with_name("earlier"))
            after = common.case("save_shards", config, " after the save")
            with failing_with_hint("Training continues after a save. What did the save change?"):
                _require_same_state(after, model, optimizer, *earlier, hint="")
        _fill_state(model, optimizer, whole, adam)
        return run("save_shards", save_shards, model, optimizer, folder)

    def load(folder: Path) -> Callable[[], None]:
        model, optimizer = _sharded(config, seed + 1)
        check_costs = run("load_shards", load_shards, model, optimizer, folder)
        where = common.case("load_shards", config, f" saved on {saved_on} ranks")
        hint = "Which rows were in each saved shard, and which of those belong to this rank now?"
        if earlier:
            where += " from the run's second save,"
        _require_same_state(where, model, optimizer, whole, adam, hint)
        if expected is not None:
            losses = _train(model, optimizer, [common.own_sequence(b) for b in batches[steps:]])
            dist.all_reduce(losses.div_(resumed_on))
            require(
                torch.allclose(losses, expected, rtol=1e-8, atol=0),
                f"{where} the next losses should be {expected.tolist()}, but are {losses.tolist()}."
                "\nAre the restored tensors the ones that FSDP gathers and that Adam updates?",
            )
        return check_costs

    with tempfile.TemporaryDirectory() as root:
        folder = Path(root, "latest")
        # Kept ranks are those of one world size, and the load must not run where the save did.
        launcher = on_ranks if saved_on == resumed_on else on_kept_ranks
        costs = launcher("save_shards", save, folder, world_size=saved_on)
        costs += on_kept_ranks("load_shards", load, folder, world_size=resumed_on)
    for check_costs in costs:
        check_costs()


@reference
def _sharded(config: GPTConfig, seed: int) -> tuple[GPT, torch.optim.Adam]:
    model = seeded_gpt(config, seed)
    fully_shard(model, mesh=mesh_of_all_ranks())
    return model, torch.optim.Adam(model.parameters(), LEARNING_RATE)


@reference
def _train(model: GPT, optimizer: torch.optim.Adam, batches: list[common.Batch]) -> torch.Tensor:
    """The loss of each batch. No step is taken on the last one."""
    losses = []
    with views_allowed():
        for batch in batches[:-1]:
            losses.append(common.backward(model, batch))
            optimizer.step()
            optimizer.zero_grad()
        with torch.no_grad():
            losses.append(next_token_loss(model(batches[-1][0]), batches[-1][1]))
    return torch.stack(losses)


@reference
def _fill_state(
    model: GPT, optimizer: torch.optim.Adam, whole: GPT, adam: torch.optim.Adam
) -> None:
    for mine, theirs in zip(model.parameters(), whole.parameters(), strict=True):
        common.fill(mine, theirs)
        optimizer.state[mine] = {
            key: common.fill(torch.empty_like(mine), value) if value.ndim else value.clone()
            for key, value in adam.state[theirs].items()
        }


def _require_same_state(
    where: str,
    model: GPT,
    optimizer: torch.optim.Adam,
    whole: GPT,
    adam: torch.optim.Adam,
    hint: str,
) -> None:
    mine, theirs = dict(model.named_parameters()), dict(whole.named_parameters())
    common.require_same(where, "value", mine, theirs, hint)
    for name, parameter in mine.items():
        state, steps = optimizer.state.get(parameter, {}), adam.state[theirs[name]]["step"]
        if not all(isinstance(state.get(key), DTensor) for key in MOMENTS):
            raise CheckFailed(
                f"{where} Adam should have two moments for {name}, sharded like that parameter, "
                f"but has {show({key: type(value).__name__ for key, value in state.items()})}.\n"
                "What does a new optimizer hold before its first step?"
            )
        if not ("step" in state and state["step"] == steps):
            raise CheckFailed(
                f"{where} Adam's step count for {name} should be {steps:g}, but is "
                f"{state.get('step')}.\nWhat does Adam use to correct the bias of its moments?"
            )
    for key in MOMENTS:
        seen = {name: optimizer.state[parameter][key] for name, parameter in mine.items()}
        expected = {name: adam.state[parameter][key] for name, parameter in theirs.items()}
        common.require_same(where, key, seen, expected, hint)
