"""Checks of `gradient_norm`."""

import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from shardlab.checks.assertions import stated
from shardlab.checks.call_log import logged_calls
from shardlab.checks.cases import second_call
from shardlab.checks.core import on_ranks, require, show
from shardlab.checks.dtensors import local
from shardlab.checks.own_work import fresh_seed, require_own
from shardlab.checks.references import seeded
from shardlab.model import MLP

NAMES = ("pipeline", "data", "tensor")


class NormLimits(NamedTuple):
    calls: int
    sent_bytes: int


def _stage(index: int) -> nn.ModuleDict:
    """Stages differ in their weights and in how many parameters they have."""
    layers: dict[str, nn.Module] = {"both": MLP(12), "tensor": MLP(12), "data": nn.Linear(9, 7)}
    layers |= {"frozen": nn.Linear(3, 3).requires_grad_(False)}
    layers |= {f"whole {number}": nn.Linear(5, 5) for number in range(index + 1)}
    return nn.ModuleDict(layers).double()


def _split(stage: Any, mesh: DeviceMesh) -> None:
    for name in "both", "tensor":
        plan = {"up": ColwiseParallel(), "down": RowwiseParallel()}
        parallelize_module(stage[name], mesh["tensor"], plan, src_data_rank=None)
    for name in "both", "data":
        fully_shard(stage[name], mesh=mesh["data"])


@torch.no_grad()
def _move_to_gradient(weight: Any) -> None:
    """Work on the local shard, because a DTensor's first operation at each shape is slow."""
    gradient = local(weight).clone()
    if isinstance(weight, DTensor):
        whole: dict[str, Any] = {"shape": weight.shape, "stride": weight.stride()}
        gradient = DTensor.from_local(gradient, weight.device_mesh, weight.placements, **whole)
    weight.grad = gradient if weight.requires_grad else None
    local(weight).fill_(1)


def check_norm(
    gradient_norm: Callable[..., Any],
    degrees: tuple[int, int, int],
    seed: int = 0,
    traffic: bool = False,
    limits: NormLimits | None = None,
) -> None:
    """Each weight's values become its gradient, so the check needs no backward pass."""
    require_own("gradient_norm", gradient_norm)
    with seeded(seed + fresh_seed()):
        stages = nn.ModuleList(_stage(index) for index in range(degrees[0]))
    trained = [p.detach().flatten() for p in stages.parameters() if p.requires_grad]
    expected = torch.cat(trained).norm().item()

    def check() -> None:
        where = f"gradient_norm: on rank {dist.get_rank()} of a mesh of {degrees},"
        mesh = init_device_mesh("cpu", degrees, mesh_dim_names=NAMES)
        stage = stages[mesh.get_local_rank("pipeline")]
        _split(stage, mesh)
        parameters = list(stage.parameters())
        for parameter in parameters:
            _move_to_gradient(parameter)
        check_call(where, parameters, mesh, expected)
        if not traffic:
            for gradient in (p.grad for p in parameters if p.grad is not None):
                local(gradient).mul_(3)
            with second_call():
                check_call(where, parameters, mesh, 3 * expected)

    def check_call(where: str, parameters: list[Any], mesh: DeviceMesh, expected: float) -> None:
        gradients = [local(p.grad).clone() for p in parameters if p.requires_grad]
        with logged_calls() as calls:
            norm = gradient_norm(list(parameters), mesh)
        is_scalar = type(norm) is torch.Tensor and norm.numel() == 1
        require(
            is_scalar or isinstance(norm, numbers.Real),
            f"{where} the result should be a float or a plain tensor of one number, but is "
            f"{'a DTensor' if isinstance(norm, DTensor) else show(norm)}.",
        )
        require(
            math.isclose(float(norm), expected, rel_tol=1e-6),
            f"{where} the norm should be {expected:.7g}, but is {float(norm):.7g}.\n"
            "How many ranks hold each element of each gradient, and how often was it counted?",
        )
        after = (p.grad for p in parameters if p.requires_grad)
        require(
            all(
                now is not None and torch.equal(local(now), before)
                for now, before in zip(after, gradients, strict=True)
            ),
            f"{where} the norm is right, but a gradient was changed.\nWhich of your operations "
            "work in place?",
        )
        if not traffic:
            return
        sent, most = sum(call.sent_bytes for call in calls), stated(limits, "limits")
        require(
            len(calls) <= most.calls and sent <= most.sent_bytes,
            f"{where} the norm is right, but this rank made {len(calls)} calls and sent {sent:,} "
            f"bytes. The limits are {most.calls} calls and {most.sent_bytes:,} bytes.\n"
            "What can a rank sum before it communicates?",
        )

    on_ranks("gradient_norm", check, world_size=math.prod(degrees))
