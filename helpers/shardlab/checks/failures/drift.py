"""Checks `find_diverged`: on replicas that each case changes, and for the bytes that it sends."""

import random
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import torch
import torch.distributed as dist
from torch import nn

from shardlab.checks.assertions import require_traffic, stated
from shardlab.checks.call_log import logged_calls
from shardlab.checks.cases import Cases, require_carried, run_cases, second_call, where
from shardlab.checks.core import require, show
from shardlab.checks.own_work import fresh_seed

NAME = "find_diverged"
LAYERS = ("up", "down", "out", "norm", "key", "head")  # not in sorted order
CHANGED = 3  # how many of the parameters a case is applied to
Mark = Literal["values", "unchanged", "traffic"]


class Damage(NamedTuple):
    title: str  # describes the case in messages
    change: Callable[[torch.Tensor, int], torch.Tensor]  # (values, rank) -> that rank's values
    dtype: torch.dtype = torch.float32
    shape: tuple[int, ...] = (6, 10)


def flipped(tensor: torch.Tensor, *places: int, bit: int = 0) -> torch.Tensor:
    """Copy `tensor`, and flip one bit at each flat index. Bit 0 is the lowest, and -1 the sign."""
    flat = tensor.flatten().clone()
    byte, shift = divmod(bit % (8 * tensor.itemsize), 8)
    flat.view(torch.uint8).view(len(flat), -1)[list(places), byte] ^= 1 << shift
    return flat.view(tensor.shape)


def swapped(tensor: torch.Tensor, one: int, other: int) -> torch.Tensor:
    """Copy `tensor`, and swap the elements at two flat indices."""
    flat = tensor.flatten().clone()
    flat[[one, other]] = flat[[other, one]]
    return flat.view(tensor.shape)


def holding(tensor: torch.Tensor, value: float, *places: int) -> torch.Tensor:
    """Copy `tensor`, and put `value` at each flat index."""
    flat = tensor.flatten().clone()
    flat[list(places)] = value
    return flat.view(tensor.shape)


def check_diverged(
    find_diverged: Callable[..., Any],
    cases: Cases[Damage],
    hint: str,
    mark: Mark = "values",
    allowed: int | None = None,
) -> None:
    """On N ranks, a rank may send `allowed` × N bytes for each parameter tensor.

    Only the mark "unchanged" checks that the names are sorted, and adds frozen parameters and a
    buffer to the model.
    """
    seed = fresh_seed()

    def check(drift: Damage) -> None:
        case, ranks = where(NAME, drift.title), dist.get_world_size()
        model, expected = _replica(drift, f"{seed} {drift.title}")
        if mark == "unchanged":
            model.get_submodule("down").requires_grad_(False).zero_grad()
            model.register_buffer("batches", torch.tensor(float(dist.get_rank())))
        # Forked ranks share the salt of `hash`. The ranks of a real job do not, so imitate that.
        getattr(find_diverged, "__globals__", {}).setdefault("hash", _hash_of_this_rank)
        before = _snapshot(model)
        with logged_calls() as calls:
            result = find_diverged(model)
        found = sorted(result, key=str) if isinstance(result, list) else None
        require(
            found == expected,
            f"{case} the result should be {expected}, but is {show(result)}.\n"
            f"{_hint_for_result(model, found, expected) or hint}",
        )
        require_carried(case, calls, 1)
        if mark == "unchanged":
            require(result == expected, f"{case} the names are right, but not sorted: {result}.")
            changed = [name for name, now in _snapshot(model).items() if now != before.get(name)]
            require(
                not changed,
                f"{case} the result is right, but the call changed {', '.join(changed[:3])}.\n"
                "The check must not affect the training run.",
            )
            if expected:
                _require_new_drift_found(find_diverged, case, model)
        if mark == "traffic":
            budget = stated(allowed, "allowed") * ranks * len(list(model.parameters()))
            require_traffic(
                case, calls, budget, "What small value could a rank send in place of a tensor?"
            )

    run_cases(NAME, find_diverged, check, cases)


def _require_new_drift_found(
    find_diverged: Callable[..., Any], case: str, model: nn.Module
) -> None:
    """The same model is checked again, once all its replicas agree but for one frozen weight."""
    for name, parameter in model.named_parameters():
        parameter.detach().fill_(dist.get_rank() if name == "down.weight" else 1)
    expected = ["down.weight"]
    with second_call():
        result = find_diverged(model)
        require(
            result == expected,
            f"{case} once the weights have changed, the result should be {expected}, but is "
            f"{show(result)}.",
        )


def _hint_for_result(model: nn.Module, found: list[Any] | None, expected: list[str]) -> str | None:
    """What to ask about a wrong result, if its cause is one that any case can show."""
    if found is None:
        return "Does your function return a list?"
    named = dict(model.named_parameters())
    if found == sorted(named):
        return (
            "Your result lists every parameter. Would equal values look the same to your code in "
            "two interpreters, as under torchrun?"
        )
    if any(name in found for name, _ in model.named_buffers()):
        return "Is each name in your result that of a parameter, and not of a buffer?"
    if found == [name for name in expected if named[name].requires_grad]:
        return "Can a frozen parameter differ?"
    return None


def _replica(drift: Damage, seed: str) -> tuple[nn.Module, list[str]]:
    """This rank's model, and the names that differ. Each rank works out every rank's values."""
    chance, rank = random.Random(seed), dist.get_rank()
    generator = torch.Generator().manual_seed(chance.getrandbits(48))
    names = [(layer, kind) for layer in LAYERS for kind in ("weight", "bias")]
    # Two of them are in the model in the opposite of their sorted order.
    chosen = {*map(chance.choice, (names[:2], names[2:4])), *chance.sample(names[4:], CHANGED - 2)}
    model, differing = nn.ModuleDict({layer: nn.Module() for layer in LAYERS}), []
    for layer, kind in names:
        values = torch.randn(drift.shape, generator=generator, dtype=torch.float64).to(drift.dtype)
        if (layer, kind) in chosen:
            copies = [drift.change(values, each) for each in range(dist.get_world_size())]
            differing += [f"{layer}.{kind}"] * (len(set(map(_bits, copies))) > 1)
            values = copies[rank]
        parameter = nn.Parameter(values.clone())
        parameter.grad = torch.full_like(values, rank)
        model[layer].register_parameter(kind, parameter)
    return model, sorted(differing)


def _bits(tensor: torch.Tensor) -> bytes:
    flat = torch.empty(tensor.numel(), dtype=tensor.dtype)
    flat.view(tensor.shape).copy_(tensor.detach())
    return flat.view(torch.uint8).numpy().tobytes()


def _snapshot(model: nn.Module) -> dict[str, Any]:
    state: dict[str, Any] = {"torch's random state": _bits(torch.get_rng_state())}
    for name, tensor in model.state_dict(keep_vars=True).items():
        state[name] = _bits(tensor), tensor.shape, tensor.requires_grad
        state[f"the gradient of {name}"] = tensor.grad is not None and _bits(tensor.grad)
    return state


def _hash_of_this_rank(value: Any) -> int:
    if isinstance(value, tuple):
        return hash(tuple(map(_hash_of_this_rank, value)))
    return hash((dist.get_rank(), value) if isinstance(value, str | bytes | memoryview) else value)
