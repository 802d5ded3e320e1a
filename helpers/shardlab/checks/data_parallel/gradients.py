"""Checks that replicas start alike, and end a step with the gradient of the whole batch.

Each one always checks the values, so that doing nothing earns no marks for traffic or memory.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from shardlab.checks.assertions import require_traffic, stated
from shardlab.checks.cases import Cases, require_carried, run_cases, second_call, where
from shardlab.checks.core import require
from shardlab.checks.data_parallel.toy import (
    LIBRARY_DDP,
    Batch,
    Toy,
    all_reduce_bytes,
    backward,
    cut,
    gradient_bytes,
    one_process,
    require_gradients,
)
from shardlab.checks.forbidden_calls import forbidden
from shardlab.checks.in_flight import require_arrived, worst_timing
from shardlab.checks.outside_torch import HINT, outside_torch
from shardlab.checks.own_work import fresh_seed
from shardlab.meters.meter import measure_bytes

_FP32_WEIGHTING = 1e-6  # an answer may compute its fraction of the batch in float32
_LOSS = F.huber_loss  # not the usual one, which an answer might call in place of its argument

Sized = tuple[Toy, Sequence[int]]


def _state(model: nn.Module) -> dict[str, torch.Tensor]:
    return dict(model.named_parameters()) | dict(model.named_buffers())


def check_copy(
    copy_from_first: Callable[..., Any],
    cases: Cases[Toy],
    traffic: bool = False,
    allowance: float | None = None,
) -> None:
    """A rank may send `allowance` times the model's bytes."""
    seed = fresh_seed()

    def check(toy: Toy) -> None:
        case = where("copy_from_first")
        model, expected = toy.build(seed + dist.get_rank()), _state(toy.build(seed))
        before = _state(model)
        with forbidden("copy_from_first", *LIBRARY_DDP), worst_timing(case) as flights:
            copy_from_first(model)
        for name, tensor in _state(model).items():
            hint = (
                "Which rank's values should every rank have? Which kinds of tensor does a model "
                "hold?"
            )
            require_arrived(f"{case} {name}", tensor, expected[name], hint, tolerance=0)
            if traffic:
                continue
            require(
                tensor is before[name] or not isinstance(before[name], nn.Parameter),
                f"{case} {name} was replaced by a new tensor, and should be changed in place.\n"
                "Which tensor would an optimizer that was created earlier update?",
            )
            require(
                tensor.requires_grad == expected[name].requires_grad,
                f"{case} your function changed `requires_grad` of {name}. It must stay the same.",
            )
        if traffic:
            needed = sum(tensor.nbytes for tensor in expected.values())
            require_carried(case, flights.calls, needed)
            hint = (
                "Which collective sends from one rank to all the others? Is any tensor sent twice?"
            )
            allowed = int(stated(allowance, "allowance") * needed)
            require_traffic(case, flights.calls, allowed, hint)

    run_cases("copy_from_first", copy_from_first, check, cases)


def check_average(
    average_gradients: Callable[..., Any],
    cases: Cases[Sized],
    traffic: bool = False,
    allowance: float | None = None,
) -> None:
    """A case is a model and each rank's number of examples.

    A rank may send `allowance` times what one all-reduce of the gradients sends.
    """
    seed = fresh_seed()

    def check(sized: Sized) -> None:
        toy, samples = sized
        model = toy.build(seed)
        check_step(toy, model, toy.batch(sum(samples), seed + 1), samples)
        if not traffic:
            model.zero_grad()
            samples = [count + 1 for count in reversed(samples)]
            with second_call():
                check_step(toy, model, toy.batch(sum(samples), seed + 2), samples)

    def check_step(toy: Toy, model: nn.Module, batch: Batch, samples: Sequence[int]) -> None:
        case = f"{where('average_gradients')} with batches of {list(samples)},"
        reference = one_process(toy.build(seed), batch)
        backward(model, cut(batch, samples)[dist.get_rank()])
        with forbidden("average_gradients", *LIBRARY_DDP), worst_timing(case) as flights:
            average_gradients(model, samples[dist.get_rank()])
        hint = (
            "Does `.grad` on this rank include every rank's gradient? What is each multiplied by?"
        )
        if len(set(samples)) > 1:
            hint = "Every example should count equally. How much should each rank's gradient count?"
        require_gradients(case, model, reference, hint, _FP32_WEIGHTING, any_scale=traffic)
        if traffic:
            require_carried(case, flights.calls, gradient_bytes(model))
            hint = (
                "Does a rank need each of the other ranks' gradients, or only their sum? Do you "
                "send anything for frozen parameters?"
            )
            allowed = int(stated(allowance, "allowance") * all_reduce_bytes(model))
            require_traffic(case, flights.calls, allowed, hint)

    run_cases("average_gradients", average_gradients, check, cases)


def check_accumulate(
    accumulate: Callable[..., Any],
    cases: Cases[Sized],
    traffic: bool = False,
    memory: bool = False,
    allowance: float | None = None,
    room: float | None = None,
) -> None:
    """A case is a model and the microbatches' sizes, which each rank takes in a different order.

    A rank may send `allowance` times what one all-reduce of the gradients sends. Its peak memory
    may be `room` times that of the largest microbatch.
    """
    seed = fresh_seed()

    def draw(toy: Toy, sizes: list[int], step: int) -> tuple[str, list[Batch], nn.Module]:
        """The start of a message, this rank's microbatches, and one process's model."""
        rank, size = dist.get_rank(), dist.get_world_size()
        batch = toy.batch(size * sum(sizes), seed + step)
        microbatches = cut(cut(batch, [sum(sizes)] * size)[rank], sizes)
        case = f"{where('accumulate')} with microbatches of {sizes},"
        return case, microbatches, one_process(toy.build(seed), batch, _LOSS)

    def check(sized: Sized) -> None:
        toy, listed = sized
        sizes = [listed[(i + dist.get_rank()) % len(listed)] for i in range(len(listed))]
        case, microbatches, reference = draw(toy, sizes, step=1)
        largest = max(microbatches, key=lambda microbatch: len(microbatch[0]))
        model = toy.build(seed)
        ddp = DistributedDataParallel(model)
        hint = (
            "What fraction of the batch is each microbatch? Which backward pass averages over the "
            "ranks?"
        )
        if not (traffic or memory):
            accumulate(ddp, microbatches, _LOSS)
            require_gradients(case, model, reference, hint, _FP32_WEIGHTING)
            case, microbatches, reference = draw(toy, 2 * sizes, step=2)
            ddp.zero_grad()
            with second_call():
                accumulate(ddp, microbatches, _LOSS)
                require_gradients(case, model, reference, hint, _FP32_WEIGHTING)
            return
        for _ in range(2):  # DDP rebuilds its buckets, and sends more, as its second step begins
            backward(ddp, largest, _LOSS)
        ddp.zero_grad()
        with (
            measure_bytes() as meter,
            outside_torch() if memory else contextlib.nullcontext() as outside,
        ):
            accumulate(ddp, microbatches, _LOSS)
        require_gradients(case, model, reference, hint, _FP32_WEIGHTING, any_scale=True)
        if traffic:
            require_carried(case, meter.calls, gradient_bytes(model))
            hint = "When does DDP decide whether a backward pass will all-reduce?"
            allowed = int(stated(allowance, "allowance") * all_reduce_bytes(model))
            require_traffic(case, meter.calls, allowed, hint)
        if outside:
            ddp.zero_grad()
            with measure_bytes() as single:
                backward(ddp, largest, _LOSS)
            peak = max(meter.peak_bytes, outside.peak_bytes)
            require(
                peak <= stated(room, "room") * single.peak_bytes,
                f"{case} the values are right, but the peak memory was {peak:,} bytes. One "
                f"microbatch needs {single.peak_bytes:,} bytes, and the limit is {room} times "
                f"that.\nWhen are the activations of a forward pass freed? {HINT}",
            )

    run_cases("accumulate", accumulate, check, cases)
