"""Checks `predict_batches` against whole layers in one process."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from shardlab.checks.assertions import require_at_most, require_traffic
from shardlab.checks.cases import Cases, require_carried, run_cases, second_call, where
from shardlab.checks.core import CheckFailed, require, show
from shardlab.checks.forbidden_calls import forbidden
from shardlab.checks.in_flight import require_arrived, worst_timing
from shardlab.checks.memory.shards import LIBRARY_SHARDING
from shardlab.checks.outside_torch import HINT, outside_torch
from shardlab.checks.own_work import fresh_seed, reference
from shardlab.meters.meter import measure_bytes

NAME = "predict_batches"
Tensors = list[torch.Tensor]


@dataclass(frozen=True)
class Network:
    """Linear layers with a tanh after each, and the batches to run through them."""

    widths: Sequence[int]  # the number of ranks must divide every width but the last
    batches: Sequence[int]  # the number of examples in each batch


class _Problem:
    """A network with random values. Each rank has the same weights and different batches."""

    def __init__(self, network: Network, seed: int) -> None:
        generator = self._generator = torch.Generator().manual_seed(seed)

        def draw(*shape: int) -> torch.Tensor:
            return torch.empty(shape, dtype=torch.float64).uniform_(-1, 1, generator=generator)

        shapes = [(rows, columns) for columns, rows in itertools.pairwise(network.widths)]
        self.weights = [draw(*shape).mul_(2 / math.sqrt(shape[1])) for shape in shapes]
        self._biases = [draw(rows) / 10 for rows, _ in shapes]
        generator.manual_seed(seed + 1 + dist.get_rank())
        self._batches = [draw(examples, network.widths[0]) for examples in network.batches]
        self.case = where(NAME, f"{len(shapes)} layers and batches of {list(network.batches)}")

    def draw_batches(self) -> None:
        """Replace the batches with others of the same shapes."""
        for batch in self._batches:
            batch.uniform_(-1, 1, generator=self._generator)

    def arguments(self) -> tuple[list[tuple[nn.Parameter, nn.Parameter]], Tensors]:
        rank, size = dist.get_rank(), dist.get_world_size()
        layers = [
            (nn.Parameter(weight.chunk(size, 1)[rank].clone()), nn.Parameter(bias.clone()))
            for weight, bias in zip(self.weights, self._biases, strict=True)
        ]
        return layers, [batch.clone() for batch in self._batches]

    @reference
    def _outputs(self, weights: Tensors) -> Tensors:
        rows = torch.cat(self._batches)
        for weight, bias in zip(weights, self._biases, strict=True):
            rows = torch.addmm(bias, rows, weight.T).tanh()
        return list(rows.split([len(batch) for batch in self._batches]))

    def require_outputs(self, outputs: Any, hint: str, weights: Tensors | None = None) -> None:
        require(
            isinstance(outputs, list | tuple) and len(outputs) == len(self._batches),
            f"{self.case} your function should return a list with an output for each batch, but "
            "returned "
            f"{show(outputs)}.",
        )
        for number, expected in enumerate(self._outputs(weights or self.weights)):
            require_arrived(f"{self.case} output {number}", outputs[number], expected, hint)

    def require_real_work(self, outputs: Any) -> None:
        """Accept the given program's wrong outputs too, because they lose marks in another test."""
        hint = (
            "Memory and traffic are only marked if the outputs are right, or are the same as the "
            "given program's."
        )
        try:
            self.require_outputs(outputs, hint)
        except CheckFailed as error:
            size = dist.get_world_size()
            as_given = [torch.stack(w.chunk(size, 1)).view_as(w) for w in self.weights]
            try:
                self.require_outputs(outputs, hint, as_given)
            except CheckFailed:
                raise error from None


def _each_problem(answer: Any, check: Callable[[_Problem], None], cases: Cases[Network]) -> None:
    seed = fresh_seed()
    run_cases(NAME, answer, lambda network: check(_Problem(network, seed)), cases)


def check_prediction_values(predict_batches: Callable[..., Any], cases: Cases[Network]) -> None:
    def check(problem: _Problem) -> None:
        layers, batches = problem.arguments()
        check_call(problem, layers, batches)
        problem.draw_batches()
        with second_call():
            check_call(problem, layers, problem.arguments()[1])

    def check_call(problem: _Problem, *arguments: Any) -> None:
        with forbidden(NAME, *LIBRARY_SHARDING), worst_timing(problem.case):
            outputs = predict_batches(*arguments)
        hint = (
            "For a tiny layer, print the weight that a rank computes with. Does it equal the "
            "original weight?"
        )
        problem.require_outputs(outputs, hint)

    _each_problem(predict_batches, check, cases)


def check_prediction_memory(
    predict_batches: Callable[..., Any], cases: Cases[Network], room: float
) -> None:
    """The peak may be at most `room` times the largest layer's whole weight."""

    def check(problem: _Problem) -> None:
        arguments = problem.arguments()
        with (
            measure_bytes() as meter,
            outside_torch(meter=meter) as outside,
            forbidden(NAME, *LIBRARY_SHARDING),
        ):
            outputs = predict_batches(*arguments)
        problem.require_real_work(outputs)
        allowed = int(room * max(weight.nbytes for weight in problem.weights))
        hint = f"What still refers to a gathered weight after its layer has run? {HINT}"
        require_at_most(f"{problem.case} the peak memory", outside.peak_bytes, allowed, hint)

    _each_problem(predict_batches, check, cases)


def check_prediction_traffic(
    predict_batches: Callable[..., Any], cases: Cases[Network], gathers: float
) -> None:
    """A rank may send `gathers` times what one all-gather of every weight sends."""

    def check(problem: _Problem) -> None:
        layers, batches = problem.arguments()
        once = (dist.get_world_size() - 1) * sum(shard.nbytes for shard, _ in layers)
        with forbidden(NAME, *LIBRARY_SHARDING), worst_timing(problem.case) as flights:
            outputs = predict_batches(layers, batches)
        problem.require_real_work(outputs)
        require_carried(problem.case, flights.calls, 1)  # an answer may send activations instead
        hint = "How many times is each weight all-gathered? Which loop decides that?"
        require_traffic(problem.case, flights.calls, int(gathers * once), hint)

    _each_problem(predict_batches, check, cases)
