"""Checks of `padded_step`, a pipeline's step on sequences of unequal length."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from shardlab.checks.assertions import require_at_most
from shardlab.checks.cases import run_cases, second_call, where
from shardlab.checks.core import require, show
from shardlab.checks.memory_use import memory_use
from shardlab.checks.outside_torch import HINT
from shardlab.checks.own_work import fresh_seed, reference
from shardlab.checks.pipeline.comparing import require_batch_loss, require_gradient
from shardlab.checks.references import as_on_a_rank, seeded
from shardlab.model import next_token_loss

NAME = "padded_step"
WIDTH = 4  # narrow, so that the logits are much larger than the weights and the messages
PADDING = -100  # the target that `F.cross_entropy` ignores


@dataclass(frozen=True)
class PaddedCase:
    lengths: tuple[int, ...]  # of the sequences, without their padding
    microbatches: int
    vocab: int = 11

    def __str__(self) -> str:
        return f"{len(self.lengths)} sequences in {self.microbatches} microbatches"

    @property
    def rows(self) -> int:
        """The sequences of one microbatch."""
        return len(self.lengths) // self.microbatches

    def less_padded(self) -> "PaddedCase":
        """A batch of the same shape, with another number of real tokens."""
        longest = max(self.lengths)
        return replace(self, lengths=tuple((n + longest + 1) // 2 for n in self.lengths))

    def draw(self, ranks: int, seed: int) -> tuple[nn.Sequential, torch.Tensor, torch.Tensor]:
        """A part for each rank, the inputs and the targets."""
        with seeded(seed):
            parts = nn.Sequential(
                nn.Embedding(self.vocab, WIDTH),
                *(nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh()) for _ in range(ranks - 2)),
                nn.Linear(WIDTH, self.vocab),
            )
            inputs, targets = torch.randint(self.vocab, (2, len(self.lengths), max(self.lengths)))
        is_padding = torch.arange(max(self.lengths)) >= torch.tensor(self.lengths).unsqueeze(1)
        return parts.double(), inputs.clone(), targets.masked_fill(is_padding, PADDING)


class _Passes:
    """Watches one stage. Torch runs an extra forward pass to learn shapes, which does no harm."""

    def __init__(self, part: nn.Module) -> None:
        self.rows: list[int] = []  # of each forward pass
        self.overlapped = False  # whether two different inputs awaited their backward at once
        waiting: set[int] = set()

        def after_forward(_: Any, inputs: Any, output: torch.Tensor) -> None:
            self.rows.append(len(inputs[0]))
            if output.requires_grad and dist.get_rank() == 0:
                waiting.add(key := hash(tuple(inputs[0].flatten().tolist())))
                self.overlapped |= len(waiting) > 1
                output.register_hook(lambda _: waiting.discard(key))

        part.register_forward_hook(after_forward)


@reference
@as_on_a_rank()
def _one_process(
    case: PaddedCase, ranks: int, seed: int
) -> tuple[float, list[dict[str, torch.Tensor]]]:
    """The loss, and each stage's gradients."""
    parts, inputs, targets = case.draw(ranks, seed)
    loss = next_token_loss(parts(inputs), targets)
    loss.backward()
    gradients: Any = [{name: p.grad for name, p in part.named_parameters()} for part in parts]
    return loss.item(), gradients


def check_padded(
    padded_step: Callable[..., Any],
    cases: Sequence[PaddedCase],
    ranks: int,
    room: float | None = None,
) -> None:
    """Check the values. With `room`, the last rank's peak may be that many microbatches' logits.

    One microbatch's logits should then be at least 200 kB, so that Python's objects are negligible.
    """
    seeds = {case: fresh_seed() for case in cases}
    expected = {case: _one_process(case, ranks, seeds[case]) for case in cases}
    repeated = cases if room is None else []
    later = {case: _one_process(case.less_padded(), ranks, seeds[case]) for case in repeated}

    def check_second_step(case: PaddedCase, part: nn.Module) -> None:
        start, rank, (loss, gradients) = where(NAME, case), dist.get_rank(), later[case]
        _, inputs, targets = case.less_padded().draw(ranks, seeds[case])
        part.zero_grad()
        with second_call():
            result = padded_step(part, inputs, targets, case.microbatches)
            _require_gradients(start, part, gradients[rank])
            if rank == ranks - 1:
                _require_loss(start, result, loss)
        dist.barrier()

    def check(case: PaddedCase) -> None:
        start, rank, (loss, gradients) = where(NAME, case), dist.get_rank(), expected[case]
        parts, inputs, targets = case.draw(ranks, seeds[case])
        part, is_last = parts[rank], rank == ranks - 1
        passes = _Passes(part)
        with memory_use(when=is_last and room is not None, joint_peak=True) as memory:
            result = padded_step(part, inputs, targets, case.microbatches)
        _require_gradients(start, part, gradients[rank])
        if is_last:
            _require_loss(start, result, loss)
        require(
            set(passes.rows) == {case.rows} and len(passes.rows) >= case.microbatches,
            f"{start} `part` should run on each microbatch of {case.rows} sequences, but it ran "
            f"on batches of {show(passes.rows)} sequences.\nWhat would the other stages do while "
            "one stage runs the whole batch?",
        )
        require(
            rank > 0 or passes.overlapped,
            f"{start} the values are right, but the first stage never had two microbatches in "
            "flight.\nWhen do two stages work at the same time?",
        )
        if is_last and room is not None:
            one = case.rows * max(case.lengths) * case.vocab * torch.float64.itemsize
            hint = (
                f"One microbatch's logits are {one:,} bytes. Plot memory over time: what stays "
                f"alive after each microbatch? {HINT}"
            )
            require_at_most(f"{start} the peak memory", memory.peak_bytes, int(room * one), hint)
        dist.barrier()  # a rank that has failed stops the others here, not in the next case
        if case in later:
            check_second_step(case, part)

    run_cases(NAME, padded_step, check, {ranks: cases})


def _require_gradients(start: str, part: nn.Module, expected: dict[str, torch.Tensor]) -> None:
    for name, parameter in part.named_parameters():
        hint = (
            "Try sequences of equal length, then of different lengths. How much does each token "
            "count in the loss?"
        )
        require_gradient(f"{start} the gradient of `{name}`", parameter.grad, expected[name], hint)


def _require_loss(start: str, result: Any, loss: float) -> None:
    hint = (
        "How do you combine the microbatches' losses into the batch's loss, if one microbatch may "
        "be all padding?"
    )
    require_batch_loss(start, result, loss, hint, tolerance=1e-5)  # allows float32
