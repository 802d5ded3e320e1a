"""One FSDP step, unit by unit."""

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import nn

from shardcore.wording import counted
from shardlab.meters.meter import measure
from shardlab.plots.diagrams.drawing import Drawing
from shardlab.plots.diagrams.layout import grid
from shardlab.plots.diagrams.parts import block, tensor
from shardlab.plots.diagrams.svg import Graphic
from shardlab.plots.steppers.stepper import Stepper


@dataclass(frozen=True)
class Moment:
    """What one rank held at one point of the step. The root unit's name is "root"."""

    phase: str  # "start", "forward", "loss", "backward" or "end"
    running: str | None
    gathered: dict[str, bool]  # by unit
    has_gradient: dict[str, bool]  # whether the rank has its shard of the unit's gradient
    calls: tuple[str, ...]  # all the collectives that have begun so far
    rank: int
    ranks: int


def record_fsdp(model: nn.Module, loss: Callable[[], torch.Tensor]) -> list[Moment]:
    """On a rank, run `loss().backward()` for a model that is sharded over all the ranks.

    The model's gradients are cleared first. Each unit must return one tensor.
    """
    from torch.distributed.fsdp import FSDPModule
    from torch.distributed.tensor import DTensor

    if not isinstance(model, FSDPModule):
        raise ValueError("This model is not sharded. Call fully_shard on its blocks, then on it.")
    modules = {name: each for name, each in model.named_modules() if isinstance(each, FSDPModule)}
    for module in modules.values():
        module.reshard()
    model.zero_grad()
    shards, probes = dict(model.named_parameters()), {}
    for name in shards:  # one parameter of each unit tells the state of them all
        owners = (unit for unit in modules if not unit or name.startswith(f"{unit}."))
        probes[max(owners, key=len) or "root"] = name
    moments: list[Moment] = []

    def note(phase: str, running: str | None, *_: object) -> None:
        now = dict(model.named_parameters())
        gathered = {unit: not isinstance(now[name], DTensor) for unit, name in probes.items()}
        gradients = {unit: shards[name].grad is not None for unit, name in probes.items()}
        calls, place = tuple(c.op for c in meter.calls), (dist.get_rank(), dist.get_world_size())
        moments.append(Moment(phase, running, gathered, gradients, calls, *place))

    def await_backward(
        unit: str, _module: nn.Module, _inputs: object, output: torch.Tensor
    ) -> None:
        output.register_hook(functools.partial(note, "backward", unit))

    with measure() as meter, contextlib.ExitStack() as hooks:
        for name in modules:  # these hooks run after FSDP's own
            unit = model.get_submodule(name)
            before = functools.partial(note, "forward", name or "root")
            hooks.enter_context(unit.register_forward_pre_hook(before))
            after = functools.partial(await_backward, name or "root")
            hooks.enter_context(unit.register_forward_hook(after))
        note("start", None)
        value = loss()
        note("loss", None)
        value.backward()
        note("end", None)
    return moments


def step_fsdp(moments: Sequence[Moment]) -> Stepper:
    """From one rank's result of `record_fsdp`."""
    drawings, seen = [], 0
    for moment in moments:
        units = list(moment.gathered)
        names = [block(u, moment.phase if u == moment.running else "empty") for u in units]
        weights = [_held(moment, "weights", moment.gathered[unit], True) for unit in units]
        gradients = [_held(moment, "gradients", False, moment.has_gradient[unit]) for unit in units]
        table = grid(
            [
                [f"rank {moment.rank}", *names],
                ["weights", *weights],
                ["averaged\ngradients", *gradients],
            ]
        )
        drawings.append(Drawing(table, _caption(moment, moment.calls[seen:])))
        seen = len(moment.calls)
    return Stepper("One FSDP step", drawings)


def _held(moment: Moment, kind: str, whole: bool, shard: bool) -> Graphic:
    held = None if whole else [moment.rank] * shard
    return tensor(kind=kind, split="rows", held=held, parts=moment.ranks, size=(64, 56))


def _caption(moment: Moment, calls: Sequence[str]) -> str:
    opening = {
        "start": "The step is about to begin.",
        "forward": f"Forward enters {moment.running}.",
        "loss": "Forward is over, and the loss is known.",
        "backward": f"Backward enters {moment.running}.",
        "end": "Backward is over, and the optimizer can step.",
    }[moment.phase]
    whole = ", ".join(unit for unit, gathered in moment.gathered.items() if gathered)
    counts = (counted(n, op.replace("_", "-")) for op, n in Counter(calls).items())
    return (
        f"{opening} Units with whole weights: {whole or 'none'}. "
        f"New collectives: {' and '.join(counts) or 'none'}."
    )
