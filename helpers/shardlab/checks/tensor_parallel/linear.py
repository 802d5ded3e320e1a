"""Checks for a linear layer that is split by its outputs or by its inputs."""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from shardlab.checks.assertions import require_at_most, require_float32
from shardlab.checks.call_log import logged_calls
from shardlab.checks.cases import Cases
from shardlab.checks.core import require, require_close, show
from shardlab.checks.outside_torch import HINT
from shardlab.checks.references import own_slice
from shardlab.checks.tensor_parallel.common import (
    ENOUGH_BYTES,
    backward,
    built_from,
    each_case,
    each_enlarged,
    gradient_of,
    randn,
    require_all_reduces,
)


@dataclass(frozen=True)
class Split:
    """The dimension along which each tensor of a layer is sharded, or None if it is replicated."""

    name: str
    input: int | None
    output: int | None
    weight: int
    bias: int | None
    all_reduces: tuple[int, int]  # forward, backward
    hints: Mapping[str, str]


COLUMN = Split(
    "ColumnParallelLinear",
    input=None,
    output=-1,
    weight=0,
    bias=0,
    all_reduces=(0, 1),
    hints={
        "bias": "Each bias belongs to an output feature. Which output features belong to this "
        "rank?",
        "output": "Is each of this rank's outputs computed from its own weights, with its own "
        "bias added once?",
        "input": "Every rank's outputs depend on the input. Which ranks contribute to the "
        "input's gradient?",
        "forward": "Each rank has the whole input. Does it need anything from the other ranks?",
        "backward": "Only one gradient is a partial sum on each rank. Which one?",
    },
)
ROW = Split(
    "RowParallelLinear",
    input=-1,
    output=None,
    weight=1,
    bias=None,
    all_reduces=(1, 0),
    hints={
        "bias": "Every rank has all the output features, so how much of the bias does it need?",
        "output": "Does the sum include every rank's partial output? How many times is the bias "
        "added?",
        "input": "Every rank has the same loss. Is the output's gradient partial, or complete?",
        "forward": "What is the smallest tensor that the ranks must sum to get the output?",
        "backward": "Every rank has the output's whole gradient. Does it need anything from the "
        "other ranks?",
    },
)


@dataclass(frozen=True)
class LinearCase:
    inputs: int
    outputs: int
    batch: tuple[int, ...] = (5,)
    bias: bool = True

    def __str__(self) -> str:
        return f"nn.Linear({self.inputs}, {self.outputs}{'' if self.bias else ', bias=False'})"

    def build(self) -> nn.Linear:
        return nn.Linear(self.inputs, self.outputs, self.bias, dtype=torch.float64)


Drawn = tuple[nn.Linear, list[tuple[torch.Tensor, torch.Tensor]]]


def _draw(case: LinearCase) -> Drawn:
    """The layer, and two inputs, each with its output's gradient."""
    batches = [(randn(*case.batch, case.inputs), randn(*case.batch, case.outputs)) for _ in "ab"]
    return case.build(), batches


def _require_parameter(where: str, layer: Any, name: str, linear: nn.Linear, split: Split) -> None:
    whole, mine = getattr(linear, name), getattr(layer, name, "missing")
    if whole is None:
        require(mine is None, f"{where} `{name}` should be None, but is {show(mine)}.")
        return
    hint = split.hints.get(
        name, "nn.Linear stores its weight as (outputs, inputs). Which slice of it is this rank's?"
    )
    require_close(f"{where} `{name}`", mine, own_slice(whole, getattr(split, name)), hint)
    require(
        isinstance(layer, nn.Module) and any(mine is p for p in layer.parameters()),
        f"{where} `{name}` is not among the module's parameters(), so no optimizer would train it."
        "\nWhat kind of tensor does a module register?",
    )


def check_linear_values(
    layer_class: Callable[..., Any], split: Split, cases: Cases[LinearCase], gradients: bool = True
) -> None:
    def check(case: LinearCase, where: str, drawn: Drawn) -> None:
        linear, batches = drawn
        layer = layer_class(copy.deepcopy(linear))
        for name in "weight", "bias":
            _require_parameter(where, layer, name, linear, split)
        for whole, upstream in batches:  # the second shows what is kept from one pass to the next
            x = own_slice(whole.requires_grad_(), split.input).requires_grad_()
            expected, output = linear(whole), layer(x)
            what, hint = f"{where} the output", split.hints["output"]
            require_close(what, output, own_slice(expected, split.output), hint)
            if not gradients:
                continue
            expected.backward(upstream)
            backward(where, output, own_slice(upstream, split.output))
            what, hint = f"{where} the input's gradient", split.hints["input"]
            require_close(what, x.grad, own_slice(gradient_of(whole), split.input), hint)
            for name, parameter in linear.named_parameters():
                require_close(
                    f"{where} the gradient of `{name}`",
                    getattr(layer, name).grad,
                    own_slice(gradient_of(parameter), getattr(split, name)),
                    f"The output is right. Is `{name}` used on every rank as it is in one "
                    "process, without being scaled or left out? Does your code change its "
                    "gradient?",
                )
            x.grad = None
            x.sum().backward()
            require_close(
                f"{where} the gradient of another use of the same input",
                x.grad,
                torch.ones_like(x),
                "The residual connection uses the input too. Did you add a hook to that tensor?",
            )
        if gradients:
            require_float32(where, layer_class(copy.deepcopy(linear).float())(x.detach().float()))

    each_case(split.name, layer_class, _draw, check, cases)


def check_linear_memory(
    layer_class: Callable[..., Any], split: Split, cases: Cases[LinearCase]
) -> None:
    """Check the memory that a rank keeps. A small layer is enlarged first."""

    def enlarge(case: LinearCase) -> LinearCase:
        nbytes = case.inputs * case.outputs * torch.float64.itemsize
        factor = math.ceil(math.sqrt(ENOUGH_BYTES / nbytes))
        return replace(case, inputs=factor * case.inputs, outputs=factor * case.outputs)

    def check(case: LinearCase, where: str, linear: nn.Linear) -> None:
        layer, held = built_from(layer_class, linear)
        _require_parameter(where, layer, "weight", linear, split)
        allowed = sum(
            own_slice(p, getattr(split, name)).nbytes for name, p in linear.named_parameters()
        )
        hint = f"Does the module keep the whole layer, or a slice that shares its memory? {HINT}"
        require_at_most(f"{where} the memory that stays alive", held, allowed, hint)

    each_case(split.name, layer_class, LinearCase.build, check, each_enlarged(cases, enlarge))


def check_linear_traffic(
    layer_class: Callable[..., Any], split: Split, cases: Cases[LinearCase]
) -> None:
    def check(case: LinearCase, where: str, drawn: Drawn) -> None:
        linear, ((whole, upstream), _) = drawn
        if case.bias:
            nn.init.zeros_(linear.bias)
        expected = linear(whole.requires_grad_())
        expected.backward(upstream)
        layer = layer_class(copy.deepcopy(linear))
        x = own_slice(whole, split.input).requires_grad_()
        with logged_calls() as made:
            output = layer(x)
            forward = list(made)
            backward(where, output, own_slice(upstream, split.output))
        hint = "Traffic is only marked for a layer with the right values."
        require_close(f"{where} the output", output, own_slice(expected, split.output), hint)
        passes = {"forward": (forward, expected), "backward": (made[len(forward) :], whole)}
        for (name, (calls, summed)), count in zip(passes.items(), split.all_reduces, strict=True):
            require_all_reduces(f"{where} {name}", calls, count, summed.nbytes, split.hints[name])
        what = f"{where} the input's gradient"
        require_close(what, x.grad, own_slice(gradient_of(whole), split.input), hint)

    each_case(split.name, layer_class, _draw, check, cases)
