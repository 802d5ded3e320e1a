"""What the checks share: small models and their single-process gradients."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import nn

from shardlab.checks.cases import Cases, where
from shardlab.checks.forbidden_calls import forbidden
from shardlab.checks.in_flight import Flights, require_arrived, worst_timing
from shardlab.checks.own_work import fresh_seed, reference
from shardlab.checks.references import piece_length, rescaled

LIBRARY_SHARDING = (
    "torch.distributed.optim.ZeroRedundancyOptimizer",
    "torch.distributed.fsdp",
    "torch.distributed.tensor",
)
ONLY_IF_RIGHT = "Memory and traffic are only marked if the pieces hold the gradient of all ranks."

Seeded = TypeVar("Seeded", bound=Any)  # a dataclass with a `seed`


def by_hand(name: str) -> contextlib.AbstractContextManager[None]:
    """Forbid torch's own sharding. Wrap only the answer's calls, because this slows Python."""
    return forbidden(name, *LIBRARY_SHARDING)


@contextlib.contextmanager
def watched(name: str) -> Iterator[Flights]:
    """Like `by_hand`, and also fail an answer that uses a tensor before waiting for its call."""
    with worst_timing(where(name)) as flights, by_hand(name):
        yield flights


def reseeded(cases: Cases[Seeded]) -> Cases[Seeded]:
    """The same cases, with values that an answer cannot work out."""
    return {
        size: [replace(case, seed=fresh_seed()) for case in some] for size, some in cases.items()
    }


def random(shape: Sequence[int], *seed: int) -> torch.Tensor:
    """The same values wherever and whenever the seed is the same."""
    generator = torch.Generator().manual_seed(hash((*shape, *seed)) % 2**32)
    return torch.randn(tuple(shape), generator=generator, dtype=torch.float64)


@dataclass(frozen=True)
class Net:
    """Linear layers with a tanh after each, in float64."""

    widths: Sequence[int]
    batch: Sequence[int] = (2,)  # the leading dimensions of one rank's input
    bias: bool = False
    frozen: bool = False  # whether the first weight is frozen
    repeated: bool = False  # whether the last layer, which must be square, runs twice
    seed: int = field(default=0, repr=False)  # the checks draw their own

    def build(self) -> nn.Sequential:
        model = nn.Sequential()
        for number, (in_features, out_features) in enumerate(itertools.pairwise(self.widths)):
            layer = nn.Linear(in_features, out_features, bias=self.bias, dtype=torch.float64)
            for parameter in layer.parameters():
                parameter.detach().copy_(
                    random(parameter.shape, self.seed, number) / math.sqrt(in_features)
                )
            model.extend([layer, nn.Tanh()])
        if self.repeated:
            model.append(model[-2])
        next(model.parameters()).requires_grad_(not self.frozen)
        return model

    def shortened(self) -> "Net":
        return replace(self, widths=self.widths[:3])

    def inputs(self, step: int, rank: int) -> torch.Tensor:
        return random((*self.batch, self.widths[0]), self.seed, step, rank)

    @reference
    def backward_for_all_ranks(self, model: nn.Module, step: int) -> None:
        """Add the mean of the ranks' gradients to a whole model's, without communicating."""
        inputs = [self.inputs(step, rank) for rank in range(dist.get_world_size())]
        loss_of(model(torch.stack(inputs))).backward()


def loss_of(output: torch.Tensor) -> torch.Tensor:
    return (output - 0.5).square().mean()


def bytes_of_pieces(wholes: Iterable[torch.Tensor]) -> int:
    return sum(piece_length(whole) * whole.element_size() for whole in wholes)


def require_piece(what: str, piece: Any, whole: Any, hint: str, any_scale: bool = False) -> None:
    """Fail unless `piece` is this rank's piece of `whole`, or with `any_scale` a multiple of it."""
    length = piece_length(whole)
    places = torch.arange(length) + dist.get_rank() * length
    expected = whole.detach().take(places % whole.numel()).where(places < whole.numel(), 0)
    require_arrived(what, rescaled(piece, expected) if any_scale else piece, expected, hint)
