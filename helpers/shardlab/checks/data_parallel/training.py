"""Checks `train_replica` against one process that trains on the whole batches."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

from shardlab.checks.assertions import require_traffic
from shardlab.checks.cases import Cases, require_carried, run_cases, where
from shardlab.checks.core import CheckFailed, require, require_close, show
from shardlab.checks.data_parallel.toy import Batch, Toy, all_reduce_bytes, gradient_bytes
from shardlab.checks.in_flight import worst_timing
from shardlab.checks.own_work import fresh_seed, reference
from shardlab.checks.references import flat_weights, seeded

NAME = "train_replica"
_FP32_LOSSES = 1e-6  # an answer may report its losses in float32


class _Projection(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.matrix = nn.Buffer(torch.randn(inputs, outputs, dtype=torch.float64) / inputs**0.5)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x @ self.matrix


@dataclass(frozen=True)
class ReplicaRun:
    """Describes a training run in float64. The model is a fixed projection and then a `Toy`."""

    widths: tuple[int, ...] = (200, 20, 16, 2)  # the first two are the projection's
    steps: int = 3
    share: int = 2  # examples for each rank in a step
    lr: float = 0.5

    def build(self, seed: int = 0) -> nn.Sequential:
        with seeded(seed):
            return nn.Sequential(_Projection(*self.widths[:2]), Toy(self.widths[1:]).build(seed))

    def batches(self, seed: int = 0) -> list[Batch]:
        examples = self.share * dist.get_world_size()
        return [Toy(self.widths).batch(examples, seed + 1 + step) for step in range(self.steps)]

    @reference
    def alone(self, seed: int) -> tuple[nn.Module, list[float]]:
        """The model that one process ends with, and its losses."""
        model, losses = self.build(seed), []
        for inputs, targets in self.batches(seed):
            loss = F.huber_loss(model(inputs), targets)
            params = list(model.parameters())
            for param, gradient in zip(params, torch.autograd.grad(loss, params), strict=True):
                param.detach().sub_(gradient, alpha=self.lr)
            losses.append(loss.item())
        return model, losses


class _Run:
    """Runs the answer on this rank. Fails unless it processed exactly its share of examples."""

    def __init__(self, train_replica: Callable[..., Any], training: ReplicaRun, seed: int) -> None:
        self.case = f"{where(NAME)} after {training.steps} steps,"
        self.model = training.build(seed)
        self.own_losses: list[float] = []
        examples: list[int] = []

        def loss_fn(outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
            loss = F.huber_loss(outputs, targets)
            self.own_losses.append(loss.item())
            return loss

        self.model.register_forward_pre_hook(lambda _, inputs: examples.append(len(inputs[0])))
        with worst_timing(self.case) as flights:
            self.losses = train_replica(self.model, training.batches(seed), loss_fn, training.lr)
        self.calls = flights.calls
        require(
            sum(examples) == training.steps * training.share,
            f"{self.case} {sum(examples)} examples have passed through the model, but this rank's "
            f"share is {training.steps * training.share}.\nWhich examples of each batch should "
            "this rank process?",
        )
        require_carried(self.case, self.calls, training.steps * gradient_bytes(self.model))


def check_training_weights(train_replica: Callable[..., Any], cases: Cases[ReplicaRun]) -> None:
    seed = fresh_seed()

    def check(training: ReplicaRun) -> None:
        run, (whole, _) = _Run(train_replica, training, seed), training.alone(seed)
        hint = (
            "Do the ranks together use each example of a batch exactly once? Does each step start "
            "with cleared gradients?"
        )
        for name, expected in whole.named_parameters():
            require_close(f"{run.case} {name}", run.model.get_parameter(name), expected, hint)

    run_cases(NAME, train_replica, check, cases)


def check_training_losses(train_replica: Callable[..., Any], cases: Cases[ReplicaRun]) -> None:
    """Check the reported losses. If the weights are wrong, accept the mean of the real losses."""
    seed = fresh_seed()

    def check(training: ReplicaRun) -> None:
        run = _Run(train_replica, training, seed)
        losses_by_rank: list[Any] = [None] * dist.get_world_size()
        dist.all_gather_object(losses_by_rank, run.own_losses)
        try:
            seen = torch.tensor([float(loss) for loss in run.losses], dtype=torch.float64)
        except (TypeError, ValueError, RuntimeError):
            raise CheckFailed(
                f"{run.case} your function should return a list of numbers, but returned "
                f"{show(run.losses)}."
            ) from None
        has_one_loss_per_step = all(
            len(own) == len(seen) == training.steps for own in losses_by_rank
        )
        if has_one_loss_per_step and losses_by_rank[0] != losses_by_rank[-1]:
            means = torch.tensor(losses_by_rank, dtype=torch.float64).mean(0)
            if torch.allclose(seen, means, _FP32_LOSSES, _FP32_LOSSES):
                return
        expected = torch.tensor(training.alone(seed)[1], dtype=torch.float64)
        hint = "DDP averages only the gradients. Which examples does one rank's loss cover?"
        require_close(f"{run.case} the list of losses", seen, expected, hint, _FP32_LOSSES)

    run_cases(NAME, train_replica, check, cases)


def check_training_traffic(
    train_replica: Callable[..., Any], cases: Cases[ReplicaRun], allowance: float
) -> None:
    """A rank may send `allowance` × (the model's bytes + one all-reduce for each step)."""
    seed = fresh_seed()

    def check(training: ReplicaRun) -> None:
        run, start = _Run(train_replica, training, seed), training.build(seed)
        mine = flat_weights(run.model)
        dist.broadcast(first := mine.clone(), src=0)
        require(
            torch.allclose(mine, first) and not torch.equal(mine, flat_weights(start)),
            f"{run.case} the weights have not changed, or differ from rank 0's.\n"
            "Traffic is only marked if the replicas train and stay equal.",
        )
        once = sum(tensor.nbytes for tensor in start.state_dict().values())
        allowed = int(allowance * (once + training.steps * all_reduce_bytes(start)))
        hint = "Which of these calls send data that the other ranks already have?"
        require_traffic(run.case, run.calls, allowed, hint)

    run_cases(NAME, train_replica, check, cases)
