"""What one process computes, for the checks of more than one assignment to compare with."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh

from shardlab.checks.own_work import reference
from shardlab.model import GPT, GPTConfig


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch inside the block only, so that `torch.initial_seed()` cannot reveal the seed."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@contextlib.contextmanager
def as_on_a_rank() -> Iterator[None]:
    """Use torch's default settings in the notebook, where a student may have changed them.

    Ranks always start with the defaults. The same seed gives other numbers in another dtype.
    """
    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_default_dtype(dtype)


def seeded_gpt(config: GPTConfig, seed: int, dtype: torch.dtype = torch.float64) -> GPT:
    """The GPT that this seed gives. The caller's random state is left alone."""
    with seeded(seed):
        return GPT(config).to(dtype)


def flat_weights(model: nn.Module) -> torch.Tensor:
    return nn.utils.parameters_to_vector(model.parameters()).detach()


def mesh_of_all_ranks() -> DeviceMesh:
    return init_device_mesh("cpu", (dist.get_world_size(),))


@reference
def own_slice(whole: torch.Tensor, dim: int | None) -> torch.Tensor:
    """A copy of this rank's `tensor_split` slice along `dim`, or of all of it for None."""
    if dim is not None:
        whole = whole.tensor_split(dist.get_world_size(), dim)[dist.get_rank()]
    return whole.detach().clone(memory_format=torch.contiguous_format)


def piece_length(whole: torch.Tensor) -> int:
    return math.ceil(whole.numel() / dist.get_world_size())


def rescaled(actual: Any, expected: torch.Tensor) -> Any:
    """`actual` with the norm of `expected`, for checks that accept any multiple of it.

    A sum in place of a mean loses the marks for values, and should not lose the others too.
    """
    if isinstance(actual, torch.Tensor) and actual.any() and expected.any():
        return actual.detach() * (expected.norm() / actual.detach().norm())
    return actual
