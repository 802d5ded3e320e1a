"""Checks of `hybrid_gradients`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from shardlab.calls.call import Call
from shardlab.checks.assertions import require_at_most
from shardlab.checks.call_log import logged_calls
from shardlab.checks.cases import run_cases
from shardlab.checks.core import require
from shardlab.checks.dtensors import views_allowed
from shardlab.checks.fsdp import common
from shardlab.checks.own_work import fresh_seed
from shardlab.checks.references import as_on_a_rank, seeded_gpt
from shardlab.meters.storages import storage_bytes
from shardlab.model import GPT, GPTConfig

NAME = "hybrid_gradients"


@as_on_a_rank()
def check_hybrid(
    hybrid_gradients: Callable[..., Any],
    config: GPTConfig,
    ranks: int,
    ranks_per_node: Sequence[int],
    microbatches: int,
    seed: int = 0,
    memory: bool = False,
    traffic: bool = False,
) -> None:
    """Try each value of `ranks_per_node`. For `traffic`, the microbatches must run in turn."""
    batches = [common.random_batch(config, ranks, fresh_seed()) for _ in range(microbatches)]
    whole = seeded_gpt(config, seed)
    inputs, targets = (torch.cat(part) for part in zip(*batches, strict=True))
    common.backward(whole, (inputs, targets))
    expected = common.gradients_of(whole)
    shares = {size: common.shard_bytes(whole.parameters(), size) for size in ranks_per_node}
    counted = f"{microbatches} microbatch{'es' * (microbatches > 1)}"

    def check(size: int) -> int:
        where = common.case(NAME, config, f", {size} ranks per node and {counted}")
        model = seeded_gpt(config, seed)
        pending = _PendingSequences(model)
        with views_allowed(), logged_calls() as calls:
            hybrid_gradients(model, [common.own_sequence(batch) for batch in batches], size)
        gradients = common.gradients_of(model)
        hint = "Is the gradient the mean over every microbatch of every rank, on all the nodes?"
        common.require_same(where, "gradient", gradients, expected, hint)
        held = storage_bytes(model, gradients)
        if memory:
            hint = "Over how many ranks is each weight sharded?"
            what = f"{where} the memory of the weights and gradients"
            require_at_most(what, held, 2 * shares[size], hint)
        require(
            not traffic or pending.most_sequences <= 1,  # a microbatch has one
            f"{where} the gradients are right, but {pending.most_sequences} microbatches were "
            "between forward and backward at once. Each must finish before the next begins.\n"
            "Why do we use microbatches? Which communication can wait until the last one?",
        )
        return _sent_to_other_nodes(calls, size) if traffic else 0

    for size, by_rank in run_cases(NAME, hybrid_gradients, check, {ranks: ranks_per_node}):
        nodes = ranks // size
        allowed = 2 * (nodes - 1) * size * shares[size]
        hint = "Which ranks share a node, and which of FSDP's collectives can stay among them?"
        if microbatches > 1:
            hint = f"{hint} How often must the nodes communicate in a step?"
        require(
            sum(by_rank) <= 1.01 * allowed,  # the meter rounds each call up
            f"{NAME}: on {nodes} nodes of {size} ranks with {counted}, the gradients are right, "
            f"but {sum(by_rank):,} bytes were sent between nodes, and the limit is {allowed:,}.\n"
            f"{hint}",
        )


class _PendingSequences:
    """Counts the sequences that have been through forward, and not yet through backward."""

    def __init__(self, model: GPT) -> None:
        self.most_sequences = 0
        waiting: set[tuple[int, ...]] = set()  # a set, as recomputation runs one a second time

        def after_forward(_: Any, inputs: Any, output: torch.Tensor) -> None:
            if output.requires_grad:
                sequences = set(map(tuple, inputs[0].tolist()))
                waiting.update(sequences)
                self.most_sequences = max(self.most_sequences, len(waiting), len(inputs[0]))
                output.register_hook(lambda _: waiting.difference_update(sequences))

        model.tokens.register_forward_hook(after_forward)


def _sent_to_other_nodes(calls: Sequence[Call], ranks_per_node: int) -> int:
    return sum(
        nbytes
        for call in calls
        for receiver, nbytes in call.sends or ()
        if receiver // ranks_per_node != call.rank // ranks_per_node
    )
