"""Checks of `run_schedule`, on real ranks, against one process."""

import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

from shardlab.calls.unprofiled import unprofiled
from shardlab.checks.call_log import logged_calls
from shardlab.checks.cases import by_size, run_cases, where
from shardlab.checks.core import require, require_close, show
from shardlab.checks.forbidden_calls import forbidden
from shardlab.checks.outside_torch import HINT, outside_torch
from shardlab.checks.own_work import fresh_seed, reference, require_own
from shardlab.checks.pipeline.orders import LIBRARY_PIPELINES, Pass, Schedule, simulate, spell
from shardlab.checks.references import seeded
from shardlab.meters.meter import measure_bytes

Executor = Callable[..., Any]
NAME = "run_schedule"
HIDDEN, DEPTH = 128, 6  # wide and deep inside, so that a stage's activations dwarf its messages
WIDTH, CLASSES = 2, 5
SLACK = 100_000  # bytes of Python's short-lived objects, of which so small a stage makes few
TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4}


class _Stage(nn.Module):
    """Tells `notice` of each forward pass, with its input and its output."""

    def __init__(
        self, layers: nn.Module, notice: Callable[[torch.Tensor, torch.Tensor], None]
    ) -> None:
        super().__init__()
        self.layers, self._notice = layers, notice

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        output = self.layers(x)
        self._notice(x.detach(), output)
        return output


def _layers(first: nn.Module, outputs: int, dtype: torch.dtype) -> nn.Module:
    last = nn.Linear(HIDDEN, outputs)
    nn.init.normal_(last.weight, std=0.4)  # keeps early stages' gradients far above the tolerance
    return nn.Sequential(first, *(nn.Tanh() for _ in range(DEPTH)), last).to(dtype)


@unprofiled
def _recognise(x: torch.Tensor, microbatches: torch.Tensor) -> int:
    for index, known in enumerate(microbatches):
        alike = (x.shape, x.dtype) == (known.shape, known.dtype)
        if alike and torch.allclose(x, known, atol=TOLERANCES[torch.float32]):
            return index
    return -1


@dataclass(frozen=True)
class _Problem:
    """This rank's part of a training step, with the answers of one process."""

    stage: _Stage
    passes: list[Pass]  # those that have really run
    inputs: list[torch.Tensor] | None
    targets: list[torch.Tensor] | None
    loss_fn: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
    shape: tuple[int, ...]
    loss: torch.Tensor
    gradients: Sequence[torch.Tensor]


@reference
def _problem(
    microbatches: int, seed: int, tokens: bool = False, dtype: torch.dtype = torch.float64
) -> _Problem:
    rank, last = dist.get_rank(), dist.get_world_size() - 1
    rows = (2, 11) if tokens else (16 + microbatches,)
    with seeded(seed):
        first = nn.Embedding(CLASSES, HIDDEN) if tokens else nn.Linear(WIDTH, HIDDEN)
        stages = [
            _layers(
                nn.Linear(WIDTH, HIDDEN) if stage else first,
                CLASSES if tokens and stage == last else WIDTH,
                dtype,
            )
            for stage in range(last + 1)
        ]
        if tokens:
            inputs, targets = torch.randint(CLASSES, (2, microbatches, *rows))
        else:
            inputs, targets = torch.randn(2, microbatches, *rows, WIDTH, dtype=dtype)

    def loss_fn(output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        if tokens:
            return F.cross_entropy(output.flatten(0, -2), target.flatten())
        return F.mse_loss(output, target)

    with torch.no_grad():
        arriving = nn.Sequential(*stages[:rank])(inputs)
    loss = loss_fn(nn.Sequential(*stages[rank:])(arriving), targets)
    passes: list[Pass] = []

    def notice(x: torch.Tensor, output: torch.Tensor) -> None:
        index = _recognise(x, arriving)
        passes.append(("F", index))
        if output.requires_grad:
            output.register_hook(lambda _: passes.append(("B", index)))

    return _Problem(
        stage=_Stage(stages[rank], notice),
        passes=passes,
        inputs=[piece.clone() for piece in inputs] if rank == 0 else None,
        targets=[piece.clone() for piece in targets] if rank == last else None,
        loss_fn=loss_fn,
        shape=(*rows, WIDTH),
        loss=loss.detach(),
        gradients=torch.autograd.grad(loss, list(stages[rank].parameters())),
    )


def _case(schedule: Schedule) -> str:
    """Never spells out the order, which may be the answer to `gpipe` or `one_f_one_b`."""
    microbatches = len(schedule[0]) // 2
    return f"{where(NAME)} with {microbatches} microbatch{'es' * (microbatches > 1)},"


def _step(run_schedule: Executor, schedule: Schedule, problem: _Problem) -> Any:
    order = list(schedule[dist.get_rank()])
    with forbidden(NAME, LIBRARY_PIPELINES):
        return run_schedule(
            problem.stage, order, problem.inputs, problem.targets, problem.loss_fn, problem.shape
        )


def _require_order(schedule: Schedule, problem: _Problem) -> None:
    passes = problem.passes
    require(
        ("F", -1) not in passes,
        f"{_case(schedule)} the module should get one microbatch's input at a time, but got a "
        "tensor that is none of them.\nHas the right message arrived, in the right dtype?",
    )
    order = list(schedule[dist.get_rank()])
    for place in range(max(len(order), len(passes))):
        wanted, ran = order[place : place + 1], passes[place : place + 1]
        require(
            ran == wanted,
            f"{_case(schedule)} the passes that really ran first differ from `order` at index "
            f"{place}: {spell(wanted)} should run there, but {spell(ran)} did.\nDoes each entry "
            "run one pass? If so, how does a receive know which microbatch a message is for?",
        )


def _require_gradients(schedule: Schedule, problem: _Problem) -> None:
    parameters = problem.stage.layers.named_parameters()
    for (name, parameter), expected in zip(parameters, problem.gradients, strict=True):
        hint = "Which gradient must this stage's backward start from, and for which microbatch?"
        if parameter.grad is not None and torch.allclose(
            F.normalize(parameter.grad.flatten(), dim=0), F.normalize(expected.flatten(), dim=0)
        ):
            times = parameter.grad.norm() / expected.norm()
            hint = f"It is {times:.3g} times the right one. How often is the mean taken?"
        what = f"{_case(schedule)} the gradient of layer {name}"
        require_close(what, parameter.grad, expected, hint, TOLERANCES[expected.dtype])


def _require_loss(schedule: Schedule, problem: _Problem, loss: Any) -> None:
    if isinstance(loss, torch.Tensor) and loss.numel() == 1:
        loss = loss.item()
    tolerance = max(1e-6, TOLERANCES[problem.loss.dtype])  # the sum may be kept in float32
    require(
        isinstance(loss, numbers.Real) and abs(float(loss) - problem.loss.item()) < tolerance,
        f"{_case(schedule)} the result should be the loss {problem.loss:.6g}, but is {show(loss)}."
        "\nHow does the loss of the whole batch follow from those of its microbatches?",
    )


def _on_each(
    run_schedule: Executor, check: Callable[[Schedule, int], None], schedules: Sequence[Schedule]
) -> None:
    require_own(NAME, run_schedule)
    seed = fresh_seed()

    def check_and_meet(schedule: Schedule) -> None:
        check(schedule, seed + schedules.index(schedule))
        dist.barrier()  # a rank that has failed stops the others here, not in the next case

    run_cases(NAME, check_and_meet, by_size(schedules, len))


def check_gradients(run_schedule: Executor, *schedules: Schedule, tokens: bool = False) -> None:
    """The order of the passes, the gradients and the loss. `tokens` adds a model of token ids.

    That model is in float32, so that buffers of a fixed dtype suit only one of the two.
    """

    def check(schedule: Schedule, seed: int) -> None:
        for has_tokens, dtype in [(False, torch.float64), (True, torch.float32)][: 1 + tokens]:
            problem = _problem(len(schedule[0]) // 2, seed, has_tokens, dtype)
            loss = _step(run_schedule, schedule, problem)
            _require_order(schedule, problem)
            dist.barrier()  # passes out of order on any rank explain wrong gradients on the others
            _require_gradients(schedule, problem)
            if problem.targets is not None:
                _require_loss(schedule, problem, loss)

    _on_each(run_schedule, check, schedules)


def check_memory(run_schedule: Executor, *schedules: Schedule, spare: float = 1) -> None:
    """The peak may exceed the activations of the microbatches in flight by those of `spare` more.

    Wrong values lose their marks elsewhere, but the passes must really have run.
    """

    def check(schedule: Schedule, seed: int) -> None:
        problem = _problem(len(schedule[0]) // 2, seed)
        with measure_bytes() as meter, outside_torch(peak_slack=SLACK, meter=meter) as outside:
            _step(run_schedule, schedule, problem)
        _require_order(schedule, problem)
        one = DEPTH * problem.shape[0] * HIDDEN * 8  # each tanh keeps its output for backward
        in_flight = simulate(schedule).in_flight[dist.get_rank()]
        peak, budget = outside.peak_bytes, int((in_flight + spare) * one)
        require(
            peak <= budget,
            f"{_case(schedule)} the peak should be at most {budget:,} bytes "
            f"({in_flight} in flight and {spare:g} to spare, at {one:,} each), but is {peak:,}.\n"
            f"What keeps a microbatch's activations alive after its B? {HINT}",
        )

    _on_each(run_schedule, check, schedules)


def check_traffic(run_schedule: Executor, *schedules: Schedule) -> None:
    """As for memory, the passes must really have run."""

    def check(schedule: Schedule, seed: int) -> None:
        problem = _problem(len(schedule[0]) // 2, seed)
        with logged_calls() as calls:
            _step(run_schedule, schedule, problem)
        _require_order(schedule, problem)
        rank, microbatches = dist.get_rank(), len(schedule[0]) // 2
        message = torch.Size(problem.shape).numel() * 8
        for peer in range(len(schedule)):
            sent = sum(n for call in calls for to, n in call.sends or () if to == peer)
            needed = microbatches * message if abs(peer - rank) == 1 else 0
            require(
                sent == needed,
                f"{_case(schedule)} {needed:,} bytes should go to rank {peer}, but {sent:,} do "
                f"(one tensor of `shape` is {message:,}).\nWhat does that rank need from this one?",
            )

    _on_each(run_schedule, check, schedules)
