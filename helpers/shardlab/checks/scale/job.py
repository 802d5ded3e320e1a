"""What `start_training` is given, and how the checks read what it returns."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import nn

from shardlab.checks.assertions import is_like
from shardlab.checks.core import require, show
from shardlab.model import GPTConfig

NAME = "start_training"
# What torch's wrappers for recomputation and for DDP add to a parameter's name.
_WRAPPERS = re.compile(r"_checkpoint_wrapped_module\.|^module\.")


@dataclass(frozen=True)
class TrainingJob:
    config: GPTConfig
    batch: int  # sequences in a step, over all ranks
    ranks: int
    node: int  # ranks on each node
    dtype: torch.dtype = torch.float64  # of the weights, the gradients and the loss
    compute_dtype: torch.dtype = torch.float64  # of the matmuls


class TrainingLimits(NamedTuple):
    start_up_bytes: float
    step_bytes: float
    first_traffic: float  # these two: bytes that a rank sends to other nodes in a step
    second_traffic: float
    step_ms: float


def started(here: str, result: Any) -> tuple[nn.Module, Callable[..., Any]]:
    is_pair = isinstance(result, tuple | list) and len(result) == 2
    require(
        is_pair and isinstance(result[0], nn.Module) and callable(result[1]),
        f"{here} the result should be the model and the function `step`, but is {show(result)}.",
    )
    return result[0], result[1]


def parameters_of(
    here: str, model: nn.Module, saved: Mapping[str, torch.Tensor]
) -> dict[str, nn.Parameter]:
    """The model's parameters, by the names of the saved weights, which they must match."""
    found = {_WRAPPERS.sub("", name): each for name, each in model.named_parameters()}
    require(
        found.keys() == saved.keys(),
        f"{here} the model should have the GPT's parameters, under their own names. It lacks "
        f"{show(sorted(saved.keys() - found.keys()))}, and has "
        f"{show(sorted(found.keys() - saved.keys()))} besides.",
    )
    for name, parameter in found.items():
        require(
            is_like(parameter, saved[name]),
            f"{here} {name} should be {show(saved[name])}, whole or as a DTensor, but is "
            f"{show(parameter)}.\nDo its sizes and its dtype come from `job`?",
        )
        require(
            not parameter.is_meta,
            f"{here} {name} is still on the meta device.\nWhat gives a meta tensor memory?",
        )
    return found


def gradient_of(here: str, name: str, parameter: nn.Parameter) -> torch.Tensor:
    require(
        parameter.grad is not None,
        f"{here} {name} has no gradient after the step.\nDoes the last backward pass reduce the "
        "gradients, and leave the model sharded?",
    )
    assert parameter.grad is not None
    return parameter.grad
