"""Checks `lora_mlp`: its output and gradients, its traffic and its memory."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
import torch.nn.functional as F

from shardlab.checks.assertions import require_traffic, require_unchanged
from shardlab.checks.cases import Cases, require_carried, run_cases, second_call, where
from shardlab.checks.core import require, show
from shardlab.checks.in_flight import require_arrived, worst_timing
from shardlab.checks.memory_use import memory_use
from shardlab.checks.outside_torch import HINT
from shardlab.checks.own_work import fresh_seed, reference
from shardlab.checks.references import own_slice

NAME = "lora_mlp"
Tensors = dict[str, torch.Tensor]
# The dimension along which a tensor is sharded. The other tensors are replicated.
SHARDED_ALONG = {"up.weight": 0, "up.B": 0, "down.weight": 1, "down.A": 1}
TRAINED = ("down.B", "down.A", "up.B", "up.A", "x")  # in the order that backward reaches them


class AdaptedLayer(NamedTuple):
    """What one rank holds of a frozen linear layer and its adapter."""

    weight: torch.Tensor
    A: torch.Tensor
    B: torch.Tensor


@dataclass(frozen=True)
class AdapterCase:
    tokens: int
    width: int
    hidden: int
    r: int

    def __str__(self) -> str:
        return ", ".join(f"{name}={size}" for name, size in vars(self).items())


@reference
def _draw(case: AdapterCase, seed: int) -> Tensors:
    tokens, width, hidden, r = vars(case).values()
    shapes = {"x": (tokens, width), "output.grad": (tokens, width)}
    shapes |= {"up.weight": (hidden, width), "up.A": (r, width), "up.B": (hidden, r)}
    shapes |= {"down.weight": (width, hidden), "down.A": (r, hidden), "down.B": (width, r)}
    generator = torch.Generator().manual_seed(seed)
    return {
        name: torch.randn(shape, generator=generator).double() / shape[1] ** 0.5
        for name, shape in shapes.items()
    }


def _piece(name: str, whole: torch.Tensor) -> torch.Tensor:
    return own_slice(whole, SHARDED_ALONG.get(name))


@reference
def _one_process(whole: Tensors) -> Tensors:
    leaves = [whole[name].requires_grad_() for name in TRAINED]
    first, second = (
        whole[f"{layer}.weight"].addmm(whole[f"{layer}.B"], whole[f"{layer}.A"])
        for layer in ("up", "down")
    )
    output = F.gelu(whole["x"] @ first.T) @ second.T
    gradients = torch.autograd.grad(output, leaves, whole["output.grad"])
    pieces = {f"{name}.grad": _piece(name, g) for name, g in zip(TRAINED, gradients, strict=True)}
    return {"the output": output.detach()} | pieces


class _Pass:
    """One forward and backward of the answer, on this rank."""

    def __init__(
        self,
        answer: Callable[..., Any],
        case: AdapterCase,
        whole: Tensors,
        memory: bool,
        layers: Tensors | None = None,
    ):
        """`layers` are tensors to use again, which have been updated to this rank's pieces."""
        self.case = where(NAME, case)
        mine = {name: _piece(name, t).requires_grad_(name in TRAINED) for name, t in whole.items()}
        mine |= layers or {}
        up, down = (
            AdaptedLayer(*(mine[f"{layer}.{part}"] for part in AdaptedLayer._fields))
            for layer in ("up", "down")
        )
        with (
            worst_timing(self.case) as flights,
            memory_use(*mine.values(), when=memory, joint_peak=True) as used,
        ):
            given = used.meter.held_bytes
            output = answer(mine["x"], up, down)
            require(
                isinstance(output, torch.Tensor)
                and output.shape == mine["x"].shape
                and output.requires_grad,
                f"{self.case} the result should be a tensor that has the shape of `x` and "
                f"requires a gradient, but is {show(output)}.",
            )
            output.backward(mine["output.grad"].clone())
        self.calls, self.peak_bytes = flights.calls, used.peak_bytes - given
        self.x_bytes, self.weight_bytes = mine["x"].nbytes, up.weight.nbytes
        self.given, self.originals = mine, {name: _piece(name, t) for name, t in whole.items()}
        self.seen = {"the output": output} | {f"{name}.grad": mine[name].grad for name in TRAINED}
        self.expected = _one_process(whole)

    def one_all_reduce(self) -> float:
        """The bytes of one all-reduce of `x`."""
        ranks = dist.get_world_size()
        return 2 * (ranks - 1) / ranks * self.x_bytes

    def require_values(self, unchecked: tuple[str, ...]) -> None:
        for name, expected in self.expected.items():
            seen = self.seen[name]
            require(
                seen is not None,
                f"{self.case} {name} is None.\nDoes the output depend on that tensor?",
            )
            if name not in unchecked:
                hint = (
                    "As one rank computes it, is this tensor replicated, sharded or a partial "
                    "sum? How many times do you sum it over the ranks?"
                )
                require_arrived(f"{self.case} {name}", seen, expected, hint)
        require_unchanged(self.case, self.given.values(), self.originals.values())
        require_carried(self.case, self.calls, self.x_bytes)


def _check_second_step(
    answer: Callable[..., Any], case: AdapterCase, first: _Pass, whole: Tensors, seed: int
) -> None:
    """The same layers, whose adapters have changed in place as under an optimizer, and a new x."""
    frozen = {name: whole[name] for name in ("up.weight", "down.weight")}
    whole = _draw(case, seed) | frozen
    layers = {name: t for name, t in first.given.items() if name.startswith(("up.", "down."))}
    for name in layers.keys() - frozen.keys():
        layers[name].detach().copy_(_piece(name, whole[name]))
        layers[name].grad = None
    with second_call():
        _Pass(answer, case, whole, memory=False, layers=layers).require_values(())


def measure_adapters(lora_mlp: Callable[..., Any], case: AdapterCase, ranks: int) -> dict[str, Any]:
    """Measure rank 0, whether or not its values are right."""
    seed = fresh_seed()

    def read(case: AdapterCase) -> dict[str, Any]:
        run = _Pass(lora_mlp, case, _draw(case, seed), memory=True)
        return {
            "wrong": [
                name
                for name, seen in run.seen.items()
                if seen is None or not torch.allclose(seen, run.expected[name], 1e-9, 1e-9)
            ],
            "calls": [(call.op, call.sent_bytes) for call in run.calls],
            "one all-reduce of x": round(run.one_all_reduce()),
            "peak bytes": run.peak_bytes,
            "up.weight": run.weight_bytes,
        }

    [(_, readings)] = run_cases(NAME, lora_mlp, read, {ranks: [case]})
    return readings[0]


def check_adapters(
    lora_mlp: Callable[..., Any],
    cases: Cases[AdapterCase],
    traffic: float | None = None,
    peak: float | None = None,
) -> None:
    """Check the values and each limit that is given.

    With a limit, the gradients of the replicated adapter matrices are not checked. `traffic` is a
    multiple of one all-reduce of `x`. `peak`, which leaves out the arguments, is a multiple of a
    rank's `up.weight`, which should then be at least a megabyte.
    """
    seed, has_limit = fresh_seed(), (traffic, peak) != (None, None)

    def check(case: AdapterCase) -> None:
        whole = _draw(case, seed)
        if has_limit:  # as at LoRA's start, so that a mistake with up.A does not reach x.grad
            whole["up.B"].zero_()
        run = _Pass(lora_mlp, case, whole, memory=peak is not None)
        run.require_values(("up.A.grad", "down.B.grad") if has_limit else ())
        if not has_limit:
            _check_second_step(lora_mlp, case, run, whole, seed + 1)
        if traffic is not None:
            hint = (
                "Which partial sums could a rank add together before it all-reduces? Where in an "
                "adapter is the tensor smallest?"
            )
            require_traffic(run.case, run.calls, int(traffic * run.one_all_reduce()), hint)
        if peak is not None:
            require(
                run.peak_bytes <= peak * run.weight_bytes,
                f"{run.case} the peak memory is {run.peak_bytes:,} bytes, not counting the "
                f"arguments. The limit is {peak:g} times the {run.weight_bytes:,} bytes of "
                "`up.weight`.\nWhich tensor that you create is as large as a frozen weight? What "
                f"does backward create for it? {HINT}",
            )

    run_cases(NAME, lora_mlp, check, cases)
