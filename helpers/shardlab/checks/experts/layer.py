"""Checks `ExpertParallel` against the one-process layer, run on the tokens of all the ranks."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import nn

from shardlab.checks.assertions import require_at_most, require_float32, require_traffic
from shardlab.checks.call_log import logged_calls
from shardlab.checks.cases import by_size, run_cases, second_call
from shardlab.checks.core import require, require_close, show
from shardlab.checks.experts.moe import MoE, random_rows, stretch
from shardlab.checks.forbidden_calls import forbidden
from shardlab.checks.memory_use import memory_use
from shardlab.checks.outside_torch import HINT
from shardlab.checks.own_work import fresh_seed
from shardlab.checks.references import seeded
from shardlab.meters.storages import storage_bytes
from shardlab.torch_private import FUNCTIONAL_COLLECTIVES, flop_counter

NAME = "ExpertParallel"
LIBRARIES = ("torch.distributed.nn", "torch.distributed.tensor", FUNCTIONAL_COLLECTIVES)
WIDE = 512  # a hidden width at which the router and Python's own objects are negligible

Layer = Callable[[MoE], Any]


class LayerLimits(NamedTuple):
    spare_bytes: int  # held, besides the weights
    label_bytes: int  # sent with each row
    count_bytes: int  # sent in each step
    flop_factor: float  # a multiple of the necessary FLOPs


@dataclass(frozen=True)
class Case:
    tokens: Sequence[int]  # on each rank
    experts: int
    k: int
    favourites: Sequence[int] = ()  # experts that every token prefers
    input_grad: bool = True
    repeats: int = 1  # how often the tokens go through the layer
    width: int = 24
    hidden: int = 10
    seed: int = 0  # for the values that do not affect routing. A check draws its own

    def moe(self) -> MoE:
        with seeded(self.experts + self.k):
            moe = MoE(self.width, self.hidden, self.experts, self.k).double()
        with torch.no_grad():
            moe.router.weight[list(self.favourites), 0] += 5
        return moe

    def inputs(self) -> list[torch.Tensor]:
        rows = random_rows(self.tokens, self.width, seed=sum(self.tokens))
        for x in rows:
            x[:, 0] = 1  # makes the router's first column a bias
        return [x.requires_grad_(self.input_grad) for x in stretch(rows, self.seed)]

    def own_experts(self, moe: MoE) -> list[nn.Module]:
        each = self.experts // len(self.tokens)
        return list(moe.experts)[dist.get_rank() * each :][:each]

    def run(self, layer: Callable[..., Any], x: torch.Tensor) -> Any:
        """Call the layer `repeats` times. Each call is routed differently, whatever the seed."""
        out = layer(x)
        for shift in range(1, self.repeats):
            out = layer(torch.cat([x[:, :1], x[:, 1:].roll(shift, 1)], 1) + out / 100)
        return out

    def backward(self, out: torch.Tensor, rank: int) -> None:
        require(out.requires_grad, f"{self} the output does not require a gradient.")
        (out * random_rows(self.tokens, self.width, self.seed + 1)[rank]).sum().backward()

    def __str__(self) -> str:
        favoured = f" and prefer experts {list(self.favourites)}" if self.favourites else ""
        return (
            f"{NAME}: with {list(self.tokens)} tokens that each use {self.k} of {self.experts} "
            f"experts{favoured}, on rank {dist.get_rank()},"
        )


def _by_hand() -> contextlib.AbstractContextManager[None]:
    return forbidden(NAME, *LIBRARIES)


def _update(case: Case, experts: Iterable[nn.Module], first: int) -> None:
    """Move the weights as an optimizer would, which leaves a copy on another rank out of date."""
    for number, expert in enumerate(experts, first):
        generator = torch.Generator().manual_seed(case.seed + 2 + number)
        for weight in expert.parameters():
            weight.detach().add_(torch.rand(weight.shape, generator=generator) - 0.5, alpha=0.1)


def _one_process(case: Case) -> MoE:
    moe = case.moe()
    _update(case, moe.experts, first=0)
    return moe


def _output(case: Case, layer: Any, x: torch.Tensor) -> Any:
    with _by_hand():
        return case.run(layer, x)


def _require_output(case: Case, out: Any, moe: MoE) -> None:
    hint = (
        "Does each row reach its expert, on the rank that owns that expert? Does the result "
        "return to the same token, and is it multiplied by the right gate?"
    )
    with torch.no_grad():
        expected = case.run(moe, case.inputs()[dist.get_rank()])
    require_close(f"{case} the output", out, expected, hint)


def _run(layer_class: Layer, check: Callable[[Case], None], cases: Sequence[Case]) -> None:
    drawn = [replace(case, seed=fresh_seed()) for case in cases]
    run_cases(NAME, layer_class, check, by_size(drawn, lambda case: len(case.tokens)))


def _build(layer_class: Layer, case: Case) -> Any:
    moe = case.moe()
    shapes = [[p.shape for p in expert.parameters()] for expert in case.own_experts(moe)]
    with _by_hand():
        layer = layer_class(moe)
    experts = getattr(layer, "experts", None)
    require(
        isinstance(getattr(layer, "router", None), nn.Module)
        and isinstance(experts, nn.ModuleList | nn.Sequential)
        and [[p.shape for p in expert.parameters()] for expert in experts] == shapes,
        f"{case} the layer should have a `router`, and its `experts` should be a ModuleList of "
        f"this rank's {len(shapes)} experts. But `experts` is {show(experts)}.",
    )
    registered = set(layer.parameters()) if isinstance(layer, nn.Module) else set()
    require(
        registered >= {*layer.router.parameters(), *layer.experts.parameters()},
        f"{case} the weights of `router` and `experts` are not all among the layer's parameters(), "
        "so no optimizer would train them.\nHow does a module register its submodules?",
    )
    _update(case, layer.experts, first=dist.get_rank() * len(shapes))
    return layer


def check_layer_output(layer_class: Layer, cases: Sequence[Case]) -> None:
    def check(case: Case) -> None:
        x = case.inputs()[dist.get_rank()]
        _require_output(case, _output(case, _build(layer_class, case), x), _one_process(case))
        require_float32(str(case), layer_class(case.moe().float())(x.float()))

    _run(layer_class, check, cases)


def _gradient(tensor: torch.Tensor) -> torch.Tensor:
    return torch.zeros_like(tensor) if tensor.grad is None else tensor.grad


def _verify_step(case: Case, layer: Any, reference: MoE) -> None:
    rank, inputs = dist.get_rank(), case.inputs()
    x = case.inputs()[rank]
    out = _output(case, layer, x)
    _require_output(case, out, reference)
    with _by_hand():
        case.backward(out, rank)
    for sender in sorted(range(len(inputs)), key=lambda sender: sender == rank):
        reference.router.zero_grad()  # this rank comes last, and the router keeps only its part
        case.backward(case.run(reference, inputs[sender]), sender)

    hint = "Which ranks' tokens did this expert process, and how do their gradients reach it?"
    for number, pair in enumerate(zip(layer.experts, case.own_experts(reference), strict=True)):
        for seen, (name, expected) in zip(
            pair[0].parameters(), pair[1].named_parameters(), strict=True
        ):
            what = f"{case} the gradient of experts[{number}]'s {name}"
            require_close(what, _gradient(seen), _gradient(expected), hint)
    hint = "The router's gradient comes only through the gates of this rank's own tokens."
    own_part = _gradient(reference.router.weight)
    require_close(f"{case} the router's gradient", _gradient(layer.router.weight), own_part, hint)
    hint = "A token affects the output through its gates and through each of its experts."
    require_close(f"{case} x.grad", _gradient(x), _gradient(inputs[rank]), hint)


def check_layer_gradients(layer_class: Layer, cases: Sequence[Case]) -> None:
    def check(case: Case) -> None:
        layer = _build(layer_class, case)
        _verify_step(case, layer, _one_process(case))
        layer.zero_grad()
        with second_call():
            _verify_step(case, layer, _one_process(case))

    _run(layer_class, check, cases)


def check_layer_memory(layer_class: Layer, cases: Sequence[Case], limits: LayerLimits) -> None:
    def check(case: Case) -> None:
        moe = _one_process(case)
        with memory_use() as memory:
            layer = _build(layer_class, case)
            with torch.no_grad():
                _require_output(case, _output(case, layer, case.inputs()[dist.get_rank()]), moe)
        held = memory.held_bytes
        allowed = storage_bytes(moe.router, case.own_experts(moe)) + limits.spare_bytes
        hint = (
            "What still refers to the other ranks' experts, or to the rows of a finished call? "
            f"{HINT}"
        )
        require_at_most(f"{case} the memory that the layer keeps alive", held, allowed, hint)

    _run(layer_class, check, [replace(case, hidden=WIDE) for case in cases])


def _require_arithmetic(case: Case, layer: Any, rows: int, factor: float) -> None:
    """`rows` is the number of choices, on any rank, that name this rank's experts."""
    x = case.inputs()[dist.get_rank()]
    with flop_counter() as counter:
        layer(x)
    needed = 2 * case.width * (len(x) * case.experts + rows * 2 * case.hidden)
    hint = f"This rank's experts were chosen {rows} times. How many rows do they process?"
    what = f"{case} the values are right. The arithmetic of a call"
    require_at_most(what, counter.get_total_flops(), int(factor * needed), hint, "FLOPs")


def check_layer_traffic(layer_class: Layer, cases: Sequence[Case], limits: LayerLimits) -> None:
    """Check the bytes sent and the FLOPs, which are the two costs that routing reduces."""

    def check(case: Case) -> None:
        rank, layer, moe = dist.get_rank(), _build(layer_class, case), _one_process(case)
        with logged_calls() as calls:
            _verify_step(case, layer, moe)
        each = case.experts // len(case.tokens)
        owners = [moe.router(x).topk(case.k).indices // each for x in case.inputs()]
        leaving = int((owners[rank] != rank).sum())
        arriving = [int((to == rank).sum()) for to in owners]
        incoming = sum(arriving) - arriving[rank]
        row_bytes = 8 * case.width + limits.label_bytes
        allowed = 2 * (leaving + incoming) * row_bytes + limits.count_bytes
        require_traffic(str(case), calls, allowed, "Which ranks need a given token?")
        _require_arithmetic(case, layer, sum(arriving), limits.flop_factor)

    _run(layer_class, check, [replace(case, hidden=WIDE) for case in cases])
