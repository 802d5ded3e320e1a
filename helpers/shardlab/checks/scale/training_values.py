"""Checks the gradients of `start_training`, on real ranks."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Replicate

from shardlab.checks.assertions import is_like
from shardlab.checks.cases import second_call, where
from shardlab.checks.core import CheckFailed, on_ranks, require_close
from shardlab.checks.dtensors import local, own_shard, views_allowed
from shardlab.checks.own_work import fresh_seed, require_own
from shardlab.checks.references import rescaled, seeded_gpt
from shardlab.checks.scale.job import NAME, TrainingJob, gradient_of, parameters_of, started
from shardlab.checks.scale.sharing import shared_runs
from shardlab.model import next_token_loss

Pair = tuple[torch.Tensor, torch.Tensor]  # what a rank has, and what it should have
TOLERANCE = 1e-6  # an answer may compute its loss in float32, as a real program does
_WEIGHT_HINT = "Does every shard get its own part of the saved weight?"
_GRADIENT_HINT = (
    "Which ranks must see the same sequences, and which different ones? Does every sequence count "
    "once, and equally?"
)


def _own_parts(actual: torch.Tensor, whole: torch.Tensor) -> Pair:
    """What this rank holds of a tensor, and what it should hold. Nothing is gathered for that."""
    if not isinstance(actual, DTensor):
        return actual.detach(), whole
    if any(each.is_partial() for each in actual.placements):
        layout = [Replicate() if each.is_partial() else each for each in actual.placements]
        actual = actual.redistribute(placements=layout)
    return actual.to_local().detach(), own_shard(whole, actual)


def _require_parts(here: str, what: str, pairs: dict[str, Pair], hint: str) -> None:
    for name, (actual, expected) in pairs.items():
        subject = f"{here} this rank's part of the {what} of {name}"
        require_close(subject, actual, expected, hint, TOLERANCE)


def _compare_gradients(here: str, pairs: dict[str, Pair]) -> str | None:
    """Fails, unless the gradients are right or are all off by one factor. Returns that mistake."""
    try:
        _require_parts(here, "gradient", pairs, _GRADIENT_HINT)
    except CheckFailed as failure:
        mine, theirs = (torch.cat([pair[i].flatten() for pair in pairs.values()]) for i in (0, 1))
        scaled = rescaled(mine, theirs)
        if not (is_like(mine, theirs) and torch.allclose(scaled, theirs, TOLERANCE, TOLERANCE)):
            raise
        factor = mine.norm() / theirs.norm()
        return f"{failure}\nEvery gradient is {factor:.4g} times what it should be."
    return None


def _on_rank(start_training: Callable[..., Any], job: TrainingJob, seed: int) -> str | None:
    here = where(NAME, f"{job.batch} sequences and nodes of {job.node} ranks")
    whole, generator = seeded_gpt(job.config, seed), torch.Generator().manual_seed(seed)
    for parameter in whole.parameters():  # so that a new model's norms are not right by chance
        parameter.detach().add_(torch.rand(parameter.shape, generator=generator), alpha=0.1)
    saved = whole.state_dict()
    with views_allowed():
        weights = {name: weight.clone() for name, weight in saved.items()}
        model, step = started(here, start_training(job, weights))
        parameters = parameters_of(here, model, saved).items()
        loaded = {name: _own_parts(each.detach(), saved[name]) for name, each in parameters}
        _require_parts(here, "value", loaded, _WEIGHT_HINT)

        mistakes = []
        for context in contextlib.nullcontext(), second_call():
            shape = 2, job.batch, job.config.context
            inputs, targets = torch.randint(job.config.vocab, shape, generator=generator)
            next_token_loss(whole(inputs), targets).backward()
            step(inputs, targets)
            with context:
                expected = {
                    name: gradient_of(here, name, p) for name, p in whole.named_parameters()
                }
                gradients = {
                    name: _own_parts(gradient_of(here, name, each), expected[name])
                    for name, each in parameters_of(here, model, saved).items()
                }
                mistakes.append(_compare_gradients(here, gradients))
            _update(model)
            _update(whole)
    return mistakes[0] or mistakes[1]


@torch.no_grad()
def _update(model: torch.nn.Module) -> None:
    """Changes the weights in place, as an optimizer does, but alike whatever the gradients are."""
    for parameter in model.parameters():
        local(parameter).mul_(0.9)
    model.zero_grad()


def _wrong_factor(start_training: Callable[..., Any], job: TrainingJob) -> str | None:
    mistakes = on_ranks(NAME, _on_rank, start_training, job, fresh_seed(), world_size=job.ranks)
    return next(filter(None, mistakes), None)


def check_training(
    start_training: Callable[..., Any], job: TrainingJob, any_factor: bool = False
) -> None:
    """`any_factor` accepts gradients that are all off by one factor, such as a sum for a mean."""
    require_own(NAME, start_training)
    mistake = shared_runs.result(_wrong_factor, start_training, job)
    if mistake and not any_factor:
        raise CheckFailed(mistake)
