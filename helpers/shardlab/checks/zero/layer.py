"""Checks `ShardedLinear` against whole layers in one process, and against FSDP."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from shardlab.checks.assertions import require_at_most, require_traffic
from shardlab.checks.cases import Cases, require_carried, run_cases, where
from shardlab.checks.core import on_kept_ranks, require, require_close, show
from shardlab.checks.in_flight import Flights, require_arrived
from shardlab.checks.memory_use import memory_use
from shardlab.checks.outside_torch import HINT
from shardlab.checks.own_work import fresh_seed, require_own
from shardlab.checks.references import mesh_of_all_ranks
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
from shardlab.meters.meter import Meter, measure_bytes
from shardlab.tables import Table

NAME = "ShardedLinear"
LR = 0.1


def _shard(sharded_linear: Callable[..., Any], model: nn.Sequential) -> nn.Sequential:
    """`model` with an answer for each linear layer. A layer that runs twice is made once."""
    made: dict[nn.Module, nn.Module] = {}
    for linear in model.children():
        if isinstance(linear, nn.Linear):
            made[linear] = layer = sharded_linear(linear)
            require(
                isinstance(layer, nn.Module),
                f"{NAME} should be an nn.Module, but is {show(layer)}.",
            )
            names = [name for name, _ in layer.named_parameters()]
            require(
                names == ["piece"],
                f"{NAME} should have one parameter, 'piece', but has {names}.\n"
                "What will an optimizer be given when it asks for this layer's parameters?",
            )
    return nn.Sequential(*(made.get(module, module) for module in model))


def _shard_by_hand(sharded_linear: Callable[..., Any], model: nn.Sequential) -> nn.Sequential:
    with by_hand(NAME):
        return _shard(sharded_linear, model)


def _require_gradients(
    when: str, model: nn.Module, reference: nn.Module, hint: str, any_scale: bool = False
) -> None:
    for i, (piece, whole) in enumerate(
        zip(model.parameters(), reference.parameters(), strict=True)
    ):
        what = f"{where(NAME)} {when}, `piece.grad` of layer {i}"
        require_piece(what, piece.grad, whole.grad, hint, any_scale)


def _require_real_work(net: Net, model: nn.Module) -> nn.Module:
    """Fail unless the model's one backward gave the right gradients. Returns a whole model."""
    reference = net.build()
    net.backward_for_all_ranks(reference, 0)
    _require_gradients("after backward", model, reference, ONLY_IF_RIGHT, any_scale=True)
    return reference


def _one_pass(sharded_linear: Callable[..., Any], net: Net) -> Flights:
    """Run forward and backward. Fail if the gradients are wrong, or a call is not waited for.

    A memory check runs this outside its meter, because the copies made here would be counted.
    """
    model = _shard_by_hand(sharded_linear, net.build())
    with watched(NAME) as flights:
        loss_of(model(net.inputs(0, dist.get_rank()).requires_grad_())).backward()
    _require_real_work(net, model)
    return flights


def check_layer_values(sharded_linear: Callable[..., Any], cases: Cases[Net]) -> None:
    def check(net: Net) -> None:
        model, reference = _shard_by_hand(sharded_linear, net.build()), net.build()
        for piece, whole in zip(model.parameters(), reference.parameters(), strict=True):
            what = f"{where(NAME)} `piece` for a weight of shape {tuple(whole.shape)}"
            require_piece(
                what, piece, whole, "Which elements of the flat weight belong to this rank?"
            )
        optimizers = [torch.optim.SGD(m.parameters(), lr=LR) for m in (model, reference)]

        def forward_and_backward(step: int, when: str, hint: str = "") -> None:
            inputs, copy = (net.inputs(step, dist.get_rank()) for _ in range(2))
            expected = reference(copy.requires_grad_())
            with watched(NAME):
                output = model(inputs.requires_grad_(step != 1))
                advice = hint or "Does forward use the whole weight, in its original shape?"
                require_arrived(f"{where(NAME)} {when}, the output", output, expected, advice)
                require(
                    output.requires_grad,
                    f"{where(NAME)} the output does not require a gradient.\n"
                    "How does autograd know that the output depends on `piece`?",
                )
                loss_of(output).backward()
            if inputs.requires_grad:
                what = f"{where(NAME)} {when}, the input's gradient"
                advice = (
                    hint or "Each rank has its own input. Should the input's gradient be averaged?"
                )
                [gradient] = torch.autograd.grad(loss_of(expected), copy)
                require_arrived(what, inputs.grad, gradient, advice)
            net.backward_for_all_ranks(reference, step)
            advice = (
                hint or "Is `piece.grad` this rank's piece of the mean of all the ranks' gradients?"
            )
            if net.repeated:
                advice += " The last layer runs twice here."
            _require_gradients(when, model, reference, advice)

        forward_and_backward(0, "in the first pass")
        hint = (
            "The first pass was right. Is the new gradient added to `piece.grad`, even when the "
            "input does not require a gradient?"
        )
        forward_and_backward(1, "in a second pass with no zero_grad", hint)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        hint = (
            "The optimizer has changed `piece`. Does your layer still use a copy of the old weight?"
        )
        forward_and_backward(2, "after an optimizer step", hint)

    run_cases(NAME, sharded_linear, check, reseeded(cases))


def check_layer_memory(
    sharded_linear: Callable[..., Any], cases: Cases[Net], room: float, slack: int
) -> None:
    """The peak may add `room` whole weights to the pieces. `slack` is in bytes per layer."""

    def check(net: Net) -> None:
        _one_pass(sharded_linear, net.shortened())
        inputs = net.inputs(0, dist.get_rank())
        with memory_use() as building:
            model = _shard(sharded_linear, net.build())
        early = sum(p.grad.nbytes for p in model.parameters() if p.grad is not None)
        with memory_use() as running:
            loss = loss_of(model(inputs))
            # The peak outside torch has a large slack, so also read memory after forward.
            midway = running.held_bytes
            loss.backward()
            del loss
        wholes = list(_require_real_work(net, model).parameters())
        share, spare = bytes_of_pieces(wholes), slack * len(wholes)
        built = building.held_bytes
        require(
            built <= share + early + spare,
            f"{where(NAME)} {len(wholes)} new layers keep {built:,} bytes alive for "
            f"pieces of {share:,} bytes.\nWhat still refers to a whole weight? {HINT}",
        )
        peak = built + max(running.peak_bytes, midway)
        allowed = 2 * share + int(room * max(whole.nbytes for whole in wholes))
        what = f"{where(NAME)} the peak memory of forward and backward through {len(wholes)} layers"
        hint = (
            "What still refers to a gathered weight after its layer has run? Think of what "
            f"autograd saves for backward. {HINT}"
        )
        require_at_most(what, peak, allowed, hint)
        held = built + running.held_bytes
        require(
            held <= 2 * share + spare,
            f"{where(NAME)} {held:,} bytes stay alive after backward, for pieces and their "
            f"gradients of {2 * share:,} bytes.\nWhat else is still alive after the pass? {HINT}",
        )

    run_cases(NAME, sharded_linear, check, reseeded(cases))


def check_layer_traffic(sharded_linear: Callable[..., Any], cases: Cases[Net], laps: int) -> None:
    """A rank may send `laps` × (N − 1) pieces of every weight."""

    def check(net: Net) -> None:
        when = f"{where(NAME)} in one forward and backward,"
        calls = _one_pass(sharded_linear, net).calls
        share = bytes_of_pieces(net.build().parameters())
        require_carried(when, calls, 1)  # an answer may send activations in place of weights
        require_traffic(
            when,
            calls,
            laps * (dist.get_world_size() - 1) * share,
            "Stage 3 sends 3Ψ, in three collectives of Ψ each. Which collectives are they?",
        )

    run_cases(NAME, sharded_linear, check, reseeded(cases))


def _train(net: Net, shard: Callable[[nn.Sequential], nn.Module]) -> tuple[torch.Tensor, Meter]:
    """The losses of three steps, and the meter of the last."""
    model = shard(net.build())
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=LR), []

    def step(number: int) -> None:
        loss = loss_of(model(net.inputs(number, dist.get_rank())))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())

    step(0)
    step(1)
    with measure_bytes(model) as meter:
        step(2)
    return torch.tensor(losses, dtype=torch.float64), meter


def _with_fsdp(model: nn.Sequential) -> nn.Module:
    from torch.distributed.fsdp import fully_shard  # slow to import, and only ranks need it

    mesh = mesh_of_all_ranks()
    for module in *(child for child in model if isinstance(child, nn.Linear)), model:
        fully_shard(module, mesh=mesh)
    return model


def check_layer_against_fsdp(
    sharded_linear: Callable[..., Any], net: Net, world_size: int = 4
) -> None:
    """Compare the losses with FSDP's, and print the peak memory and traffic of both."""
    require_own(NAME, sharded_linear)
    net = replace(net, seed=fresh_seed())

    def check() -> tuple[Meter, Meter]:
        _one_pass(sharded_linear, net.shortened())
        with by_hand(NAME):
            losses, mine = _train(net, functools.partial(_shard, sharded_linear))
        expected, fsdp = _train(net, _with_fsdp)
        hint = "FSDP trained the same layers. If only the first loss agrees, look at the gradients."
        require_close(
            f"{where(NAME)} the list of the losses in three steps", losses, expected, hint
        )
        return mine, fsdp

    meters = on_kept_ranks(NAME, check, world_size=world_size)[0]
    rows: list[list[Any]] = [
        ["peak bytes", *(meter.peak_bytes for meter in meters)],
        ["bytes sent", *(meter.sent_bytes for meter in meters)],
        ["calls", *(len(meter.calls) for meter in meters)],
    ]
    print(Table(["rank 0, one step", NAME, "FSDP"], rows))
