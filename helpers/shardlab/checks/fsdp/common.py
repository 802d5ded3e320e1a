"""Single-process references, and functions that compare a sharded model with them."""

import contextlib
import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.tensor import DTensor

from shardlab.calls.call import Call
from shardlab.checks import cases
from shardlab.checks.call_log import logged_calls
from shardlab.checks.core import CheckFailed, require, require_close, show
from shardlab.checks.dtensors import own_shard
from shardlab.checks.outside_torch import Outside, outside_torch
from shardlab.checks.own_work import reference
from shardlab.meters.meter import Meter, measure_bytes
from shardlab.model import GPTConfig, next_token_loss

Batch = tuple[torch.Tensor, torch.Tensor]
ENOUGH_WEIGHTS = 200_000  # in float64, four times the slack of a peak that counts arrays too


def enlarged(config: GPTConfig) -> GPTConfig:
    """A model of the same proportions, so large that Python's own objects are negligible."""
    weights = 12 * config.layers * config.width**2 + 2 * config.vocab * config.width
    factor = math.ceil(math.sqrt(ENOUGH_WEIGHTS / weights))
    return dataclasses.replace(config, vocab=factor * config.vocab, width=factor * config.width)


def random_batch(config: GPTConfig, size: int, seed: int) -> Batch:
    """Sequences of only four tokens, so that activations take little memory."""
    generator = torch.Generator().manual_seed(seed)
    inputs, targets = torch.randint(config.vocab, (2, size, 4), generator=generator)
    return inputs, targets


def own_sequence(batch: Batch) -> Batch:
    """This rank's sequence, of a batch that has one for each rank."""
    rank = dist.get_rank()
    return batch[0][rank : rank + 1], batch[1][rank : rank + 1]


@reference
def backward(model: nn.Module, batch: Batch) -> torch.Tensor:
    loss = next_token_loss(model(batch[0]), batch[1])
    loss.backward()
    return loss.detach()


def gradients_of(model: nn.Module) -> dict[str, Any]:
    return {name: parameter.grad for name, parameter in model.named_parameters()}


def shard_bytes(tensors: Iterable[torch.Tensor], ways: int) -> int:
    """What one of `ways` ranks stores of these tensors, with FSDP's padding."""
    return sum(math.ceil(len(tensor) / ways) * tensor[0].nbytes for tensor in tensors)


@reference
@torch.no_grad()
def fill(sharded: Any, whole: torch.Tensor) -> DTensor:
    sharded.to_local().copy_(own_shard(whole, sharded))
    return sharded


def case(name: str, config: GPTConfig, detail: str = "") -> str:
    """The start of a message about this model."""
    return cases.where(name, f"a {'tied ' * config.tied}GPT of width {config.width}{detail}")


@torch.no_grad()
def require_same(
    where: str, what: str, actual: Mapping[str, Any], whole: Mapping[str, Any], hint: str
) -> None:
    """Fail unless each tensor is the whole one of the same name, or this rank's shard of it."""
    extra, missing = sorted(actual.keys() - whole.keys()), sorted(whole.keys() - actual.keys())
    require(not missing, f"{where} the model has lost its parameter {', '.join(missing[:1])}.")
    require(
        not extra,
        f"{where} {', '.join(extra[:1])} is a separate parameter, but in one process it is not.\n"
        "Which parameters should be tied, and which step could have untied them?",
    )
    for name, expected in whole.items():
        seen, subject = actual[name], f"{where} the {what} of {name}"
        if isinstance(seen, DTensor):
            if seen.shape != expected.shape:
                raise CheckFailed(
                    f"{subject} should be {show(expected)}, but is {show(seen)}.\n{hint}"
                )
            subject = f"{where} the local shard of the {what} of {name}"
            expected = own_shard(expected, seen)
            seen = seen.to_local()
        require(
            not getattr(seen, "is_meta", False),
            f"{subject} is still on the meta device.\nWhich call allocates real memory for a meta "
            "tensor?",
        )
        require_close(subject, seen, expected, hint)


@contextlib.contextmanager
def watched(
    memory: bool, *existing: Any, from_files: bool = False
) -> Iterator[tuple[list[Call], Meter | Outside | None]]:
    """Yield the block's calls, and for `memory` an object that has `peak_bytes`.

    Counting bytes outside torch slows FSDP down, so only rank 0 does it. Rank 0 has the largest
    shards, and is where an answer would gather the rest.
    """
    with contextlib.ExitStack() as stack:
        calls = stack.enter_context(logged_calls())
        meter = stack.enter_context(measure_bytes(*existing)) if memory else None
        if memory and dist.get_rank() == 0:
            yield calls, stack.enter_context(outside_torch(meter=meter, from_files=from_files))
        else:
            yield calls, meter
