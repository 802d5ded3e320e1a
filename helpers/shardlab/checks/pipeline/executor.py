"""Checks of `run_schedule`, on real ranks, against one process."""

import copy
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist

from shardlab.checks.assertions import require_at_most
from shardlab.checks.call_log import logged_calls
from shardlab.checks.cases import by_size, run_cases, second_call, where
from shardlab.checks.core import require
from shardlab.checks.forbidden_calls import forbidden
from shardlab.checks.memory_use import memory_use
from shardlab.checks.outside_torch import HINT
from shardlab.checks.pipeline.comparing import require_batch_loss, require_gradient
from shardlab.checks.pipeline.orders import LIBRARY_PIPELINES, Schedule, simulate, spell
from shardlab.checks.pipeline.problems import (
    DEPTH,
    HIDDEN,
    TOLERANCES,
    Solved,
    StagePart,
    own_part,
    solve,
)

Executor = Callable[..., Any]
NAME = "run_schedule"
SLACK = 100_000  # bytes allowed for Python's short-lived objects. A small stage makes few


def _case(schedule: Schedule) -> str:
    """The start of a message. It omits the order, which could answer an earlier exercise."""
    microbatches = len(schedule[0]) // 2
    return f"{where(NAME)} with {microbatches} microbatch{'es' * (microbatches > 1)},"


def _step(run_schedule: Executor, schedule: Schedule, problem: StagePart) -> Any:
    order = list(schedule[dist.get_rank()])
    with forbidden(NAME, LIBRARY_PIPELINES):
        return run_schedule(
            problem.stage, order, problem.inputs, problem.targets, problem.loss_fn, problem.shape
        )


def _require_order(schedule: Schedule, problem: StagePart) -> None:
    passes = problem.passes
    require(
        ("F", -1) not in passes,
        f"{_case(schedule)} the module should get one microbatch's input at a time, but it got a "
        "tensor that is not the input of any microbatch.\nHas the right message arrived, in the "
        "right dtype?",
    )
    order = list(schedule[dist.get_rank()])
    for place in range(max(len(order), len(passes))):
        wanted, ran = order[place : place + 1], passes[place : place + 1]
        require(
            ran == wanted,
            f"{_case(schedule)} the passes that ran differ from `order`. At index {place}, "
            f"{spell(wanted)} should run, but {spell(ran)} did.\nDoes each entry of `order` run "
            "exactly one pass? If so, how does a receive know which microbatch a message is for?",
        )


def _require_gradients(schedule: Schedule, problem: StagePart) -> None:
    parameters = problem.stage.layers.named_parameters()
    for (name, parameter), expected in zip(parameters, problem.gradients, strict=True):
        hint = "Which gradient must this stage's backward start from, and for which microbatch?"
        what = f"{_case(schedule)} the gradient of layer {name}"
        require_gradient(what, parameter.grad, expected, hint, TOLERANCES[expected.dtype])


def _require_loss(schedule: Schedule, problem: StagePart, loss: Any) -> None:
    tolerance = max(1e-6, TOLERANCES[problem.loss.dtype])  # the sum may be kept in float32
    hint = "How does the loss of the whole batch follow from those of its microbatches?"
    require_batch_loss(_case(schedule), loss, problem.loss.item(), hint, tolerance)


def _on_each(
    run_schedule: Executor,
    check: Callable[[Schedule, StagePart], None],
    schedules: Sequence[Schedule],
    tokens: bool = False,
) -> None:
    def check_then_barrier(case: tuple[Schedule, Solved]) -> None:
        check(case[0], own_part(case[1]))
        dist.barrier()  # a rank that has failed stops the others here, not in the next case

    kinds = (False, True) if tokens else (False,)
    cases = [(schedule, solve(schedule, kind)) for schedule in schedules for kind in kinds]
    run_cases(NAME, run_schedule, check_then_barrier, by_size(cases, lambda case: len(case[0])))


def check_gradients(run_schedule: Executor, *schedules: Schedule, tokens: bool = False) -> None:
    """Check the order of passes, the gradients and the loss. `tokens` adds a model of token ids."""

    def check(schedule: Schedule, problem: StagePart) -> None:
        inputs, targets = copy.deepcopy((problem.inputs, problem.targets))
        check_step(schedule, problem)
        dist.barrier()
        problem.stage.zero_grad()
        problem.passes.clear()
        with second_call():
            check_step(schedule, dataclasses.replace(problem, inputs=inputs, targets=targets))

    def check_step(schedule: Schedule, problem: StagePart) -> None:
        loss = _step(run_schedule, schedule, problem)
        _require_order(schedule, problem)
        dist.barrier()  # passes out of order on any rank explain wrong gradients on the others
        _require_gradients(schedule, problem)
        if problem.targets is not None:
            _require_loss(schedule, problem, loss)

    _on_each(run_schedule, check, schedules, tokens)


def check_memory(run_schedule: Executor, *schedules: Schedule, spare: float) -> None:
    """The peak may exceed the activations of the microbatches in flight by those of `spare` more.

    Wrong values lose marks in another test, so this only requires that the passes ran.
    """

    def check(schedule: Schedule, problem: StagePart) -> None:
        with memory_use(joint_peak=True, peak_slack=SLACK) as memory:
            _step(run_schedule, schedule, problem)
        _require_order(schedule, problem)
        one = DEPTH * problem.shape[0] * HIDDEN * 8  # each tanh keeps its output for backward
        in_flight = simulate(schedule).in_flight[dist.get_rank()]
        peak, budget = memory.peak_bytes, int((in_flight + spare) * one)
        hint = (
            f"One microbatch's activations take {one:,} bytes. The limit allows for {in_flight} in "
            f"flight and {spare:g} more. What keeps a microbatch's activations alive after its "
            f"B? {HINT}"
        )
        require_at_most(f"{_case(schedule)} the peak memory", peak, budget, hint)

    _on_each(run_schedule, check, schedules)


def check_traffic(run_schedule: Executor, *schedules: Schedule) -> None:
    """Check the bytes sent to each rank. The passes must have run, but may give wrong values."""

    def check(schedule: Schedule, problem: StagePart) -> None:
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
                f"{_case(schedule)} {needed:,} bytes should go to rank {peer}, but {sent:,} were "
                f"sent. One tensor of `shape` is {message:,} bytes.\nWhat does that rank need "
                "from this one?",
            )

    _on_each(run_schedule, check, schedules)
