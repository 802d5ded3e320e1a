"""Checks the two ways to handle uneven load: `within_capacity` and `balance_loss`."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import torch
import torch.distributed as dist

from shardlab.checks.assertions import require_like, require_loss, require_traffic, stated
from shardlab.checks.call_log import logged_calls
from shardlab.checks.cases import by_size, run_cases
from shardlab.checks.core import CheckFailed, require, require_close, show
from shardlab.checks.experts.moe import random_rows, stretch
from shardlab.checks.own_work import fresh_seed, require_own

PRECISE, ROUGH = 1e-12, 1e-6  # a step in float32 costs the marks for the value, and no others
LOSS_HINT = "Over which ranks' tokens is each of the two means taken? Do the shares add up to 1?"


class BalanceLimits(NamedTuple):
    experts: int
    ranks: int
    sent_bytes: int  # the limit for up to that many experts and ranks


def check_capacity(
    within_capacity: Callable[..., Any],
    choices: Sequence[Sequence[int]],
    experts: int,
    factor: float,
    expected: Sequence[Sequence[int]],
    hint: str,
) -> None:
    """`expected` has 1 for a choice that is kept, and 0 for one that is dropped."""
    require_own("within_capacity", within_capacity)
    given, wanted = torch.tensor(choices), torch.tensor(expected).bool()
    call = f"within_capacity({show(given.tolist())}, {experts}, {factor})"
    kept = within_capacity(given, experts, factor)
    require_like(f"The result of {call}", kept, wanted)
    if mistakes := (kept != wanted).nonzero().tolist():
        token, slot = mistakes[0]
        should, does = ("keep", "drops") if wanted[token, slot] else ("drop", "keeps")
        raise CheckFailed(f"{call} should {should} choices[{token}, {slot}] but {does} it.\n{hint}")


def check_balance_loss(
    balance_loss: Callable[..., Any],
    cases: Sequence[Sequence[int]],
    experts: int,
    k: int,
    mark: Literal["value", "gradient", "traffic"] = "value",
    limits: BalanceLimits | None = None,
) -> None:
    """A case is the number of tokens on each rank. Each rank favours a different expert."""
    seed = fresh_seed()

    def check(tokens: Sequence[int]) -> None:
        rank = dist.get_rank()
        case = f"balance_loss: with {list(tokens)} tokens on the ranks, on rank {rank},"
        logits = random_rows(tokens, experts, seed=sum(tokens))
        for sender, rows in enumerate(logits):
            rows[:, sender % experts] += 2
            rows[:, -1] -= 20  # and nobody chooses the last
        whole = torch.cat(stretch(logits, seed)).softmax(-1).requires_grad_()
        choices = whole.topk(k).indices
        shares = choices.flatten().bincount(minlength=experts).double() / choices.numel()
        expected = experts * (shares * whole.mean(0)).sum()
        [gradient] = torch.autograd.grad(3 * expected, whole)

        mine = slice(sum(tokens[:rank]), sum(tokens[: rank + 1]))
        probs = whole[mine].detach().clone().requires_grad_()
        with logged_calls() as calls:
            loss = balance_loss(probs, choices[mine].clone())
            require_loss(case, loss, expected, LOSS_HINT, PRECISE if mark == "value" else ROUGH)
            if mark != "value" and loss.requires_grad:
                (3 * loss).backward()
        if mark == "value":
            loss = balance_loss(probs.float(), choices[mine].clone())
            require_loss(f"{case} from float32 probs,", loss, expected.float(), LOSS_HINT, 1e-4)
        if mark == "gradient":
            hint = (
                "Which part of the loss depends on this rank's probs, and is that part connected "
                "to them in the autograd graph?"
            )
            seen = torch.zeros_like(probs) if probs.grad is None else probs.grad
            require(loss.requires_grad, f"{case} the loss does not require a gradient.\n{hint}")
            require_close(f"{case} the gradient of 3 × the loss", seen, gradient[mine], hint, ROUGH)
        if mark == "traffic":
            allowed = stated(limits, "limits").sent_bytes
            require_traffic(case, calls, allowed, "What can a rank sum before it communicates?")

    run_cases("balance_loss", balance_loss, check, by_size(cases, len))
