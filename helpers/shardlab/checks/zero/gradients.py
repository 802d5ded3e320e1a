"""Checks `shard_gradients` against one process that runs every rank's batch."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from shardlab.checks.assertions import require_at_most, require_traffic
from shardlab.checks.cases import Cases, require_carried, run_cases, where
from shardlab.checks.core import require, show
from shardlab.checks.in_flight import Flights
from shardlab.checks.memory_use import memory_use
from shardlab.checks.outside_torch import HINT
from shardlab.checks.zero.cases import (
    ONLY_IF_RIGHT,
    Net,
    by_hand,
    bytes_of_pieces,
    loss_of,
    require_piece,
    reseeded,
    watched,
)

NAME = "shard_gradients"


def _trainable(model: nn.Module) -> dict[str, nn.Parameter]:
    return {name: p for name, p in model.named_parameters() if p.requires_grad}


def _require_pieces(
    when: str, pieces: Any, reference: nn.Module, hint: str, any_scale: bool = False
) -> None:
    wholes = _trainable(reference)
    seen = list(pieces) if isinstance(pieces, Mapping) else pieces
    require(
        isinstance(pieces, Mapping) and set(pieces) == set(wholes),
        f"{where(NAME)} your function should return a dict with the keys {show(list(wholes))}, "
        f"but returned {show(seen)}.\nWhich parameters get a gradient?",
    )
    for name, whole in wholes.items():
        gradient = torch.zeros_like(whole) if whole.grad is None else whole.grad
        what = f"{where(NAME)} {when}, the piece for {name!r} of shape {tuple(whole.shape)}"
        require_piece(what, pieces[name], gradient, hint, any_scale)


def check_gradient_values(shard_gradients: Callable[..., Any], cases: Cases[Net]) -> None:
    def check(net: Net) -> None:
        model, reference = net.build(), net.build()
        with by_hand(NAME):
            pieces = shard_gradients(model)

        def backward(step: int, when: str, hint: str) -> None:
            with watched(NAME):
                loss_of(model(net.inputs(step, dist.get_rank()))).backward()
            net.backward_for_all_ranks(reference, step)
            _require_pieces(when, pieces, reference, hint)

        hint = (
            "How long must a piece be for all the elements to fit, and what are its first values?"
        )
        _require_pieces("before any backward", pieces, reference, hint)
        hint = (
            "Each rank has its own batch. Is this the rank's piece of the mean of all the ranks' "
            "gradients?"
        )
        backward(0, "after one backward", hint)
        hint = "The first backward pass was right. Is each pass's gradient added exactly once?"
        backward(1, "after a second backward", hint)
        for piece in pieces.values():
            piece.detach().zero_()
        reference.zero_grad()
        hint = "The caller set the pieces to zero. Does an old gradient survive somewhere else?"
        backward(2, "after zeroing and a third backward", hint)

    run_cases(NAME, shard_gradients, check, reseeded(cases))


def _one_backward(shard_gradients: Callable[..., Any], net: Net) -> Flights:
    """Run one backward pass. Fail if the pieces are wrong, or a call is not waited for."""
    model, reference = net.build(), net.build()
    with by_hand(NAME):
        pieces = shard_gradients(model)
    with watched(NAME) as flights:
        loss_of(model(net.inputs(0, dist.get_rank()))).backward()
    net.backward_for_all_ranks(reference, 0)
    _require_pieces("after one backward", pieces, reference, ONLY_IF_RIGHT, any_scale=True)
    return flights


def check_gradient_memory(
    shard_gradients: Callable[..., Any], cases: Cases[Net], room: float, slack: int
) -> None:
    """The peak may add `room` whole gradients to the pieces. `slack` is in bytes per tensor."""

    def check(net: Net) -> None:
        _one_backward(shard_gradients, net.shortened())  # not metered, because it makes copies
        model, reference = net.build(), net.build()
        inputs = net.inputs(0, dist.get_rank())
        readings: list[int] = []

        def watch(layer: nn.Module, _: Any, output: torch.Tensor) -> None:
            """The peak outside torch has a large slack, so also read memory late in backward."""
            if output.requires_grad:
                output.register_hook(lambda _: readings.append(memory.held_bytes))

        model[0].register_forward_hook(watch)
        with memory_use() as memory:
            pieces = shard_gradients(model)
            loss_of(model(inputs)).backward()
        net.backward_for_all_ranks(reference, 0)
        _require_pieces("after one backward", pieces, reference, ONLY_IF_RIGHT, any_scale=True)
        wholes = _trainable(reference).values()
        share = bytes_of_pieces(wholes)
        held = memory.held_bytes
        peak = max([memory.peak_bytes, *readings])
        require(
            held <= share + slack * len(wholes),
            f"{where(NAME)} {held:,} bytes stay alive after backward, for pieces of "
            f"{share:,} bytes.\nWhat still refers to a whole gradient, or to a tensor as big? "
            f"{HINT}",
        )
        allowed = share + int(room * max(whole.nbytes for whole in wholes))
        hint = (
            "Only the pieces are left at the end, as required. But what is the earliest moment at "
            f"which a whole gradient could be freed? {HINT}"
        )
        require_at_most(f"{where(NAME)} the peak memory", peak, allowed, hint)

    run_cases(NAME, shard_gradients, check, reseeded(cases))


def check_gradient_traffic(shard_gradients: Callable[..., Any], cases: Cases[Net]) -> None:
    def check(net: Net) -> None:
        when, calls = f"{where(NAME)} in one backward,", _one_backward(shard_gradients, net).calls
        share = bytes_of_pieces(_trainable(net.build()).values())
        require_carried(when, calls, share)
        require_traffic(
            when,
            calls,
            (dist.get_world_size() - 1) * share,
            "Does this rank receive parts of the summed gradient that it then throws away?",
        )

    run_cases(NAME, shard_gradients, check, reseeded(cases))
