"""Checks `lean_backward` against the plain forward and backward of the course's GPT."""

import copy
import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import torch

from shardlab.checks.activations.recomputation import logged_memory
from shardlab.checks.cases import second_call
from shardlab.checks.core import require, require_close, show
from shardlab.checks.memory_use import memory_use
from shardlab.checks.outside_python import allowing_dumps
from shardlab.checks.outside_torch import HINT
from shardlab.checks.own_work import fresh_seed, reference, require_own
from shardlab.checks.references import seeded_gpt
from shardlab.model import GPT, GPTConfig, next_token_loss
from shardlab.tables import Table
from shardlab.torch_private import flop_counter

NAME = "lean_backward"

Program = Callable[..., Any]
Mark = Literal["values", "memory", "arithmetic"]


class LeanLimits(NamedTuple):
    """The limits, each as a multiple of the plain step's peak memory or FLOPs."""

    peak: float
    flops: float


class _Outcome(NamedTuple):
    loss: Any
    gradients: dict[str, torch.Tensor | None]
    cost: int  # the peak for "memory", and the FLOPs for "arithmetic"


@reference
def _plain(model: GPT, inputs: torch.Tensor, targets: torch.Tensor) -> float:
    loss = next_token_loss(model(inputs), targets)
    loss.backward()
    return loss.item()


def _run(program: Program, model: GPT, batch: torch.Tensor, mark: Mark) -> _Outcome:
    model.zero_grad()
    inputs, targets = batch.clone()
    with allowing_dumps(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="torch")  # stock nbgrader fails a cell for one
        if mark == "arithmetic":
            with flop_counter() as counter:
                loss = program(model, inputs, targets)
            cost = counter.get_total_flops()
        elif mark == "memory" and program is _plain:
            with logged_memory() as log:
                loss = program(model, inputs, targets)
            cost = log.peak
        else:
            with memory_use(when=mark == "memory", joint_peak=True) as memory:
                loss = program(model, inputs, targets)
            cost = memory.peak_bytes
    return _Outcome(loss, {name: p.grad for name, p in model.named_parameters()}, cost)


def _steps(
    program: Program, config: GPTConfig, sequences: int, frozen: bool, mark: Mark
) -> Iterator[tuple[_Outcome, _Outcome]]:
    """The plain step's outcome and the program's, on copies of a new model, batch after batch."""
    require_own(NAME, program)
    model, generator = seeded_gpt(config, fresh_seed()), torch.Generator().manual_seed(fresh_seed())
    for embedding in model.tokens, model.positions:
        embedding.requires_grad_(not frozen)
    plain_model = copy.deepcopy(model)
    while True:
        batch = torch.randint(config.vocab, (2, sequences, config.context), generator=generator)
        yield _run(_plain, plain_model, batch, mark), _run(program, model, batch, mark)


@torch.enable_grad()
def measure_lean(program: Program, config: GPTConfig, sequences: int, frozen: bool) -> Table:
    """Measure the plain step and the program. `frozen` freezes the two embeddings."""
    peaks = next(_steps(program, config, sequences, frozen, "memory"))
    flops = next(_steps(program, config, sequences, frozen, "arithmetic"))
    rows: list[list[Any]] = [
        ["loss", *(each.loss for each in peaks)],
        ["gradients", *(sum(g is not None for g in each.gradients.values()) for each in peaks)],
        ["peak bytes", *(each.cost for each in peaks)],
        ["FLOPs", *(each.cost for each in flops)],
    ]
    return Table(["", "plain", "program", "ratio"], [[*row, row[2] / row[1]] for row in rows])


@torch.enable_grad()
def check_lean(
    lean_backward: Program,
    config: GPTConfig,
    sequences: int,
    limits: LeanLimits,
    frozen: bool = False,
    mark: Mark = "values",
) -> None:
    steps = _steps(lean_backward, config, sequences, frozen, mark)
    where = (
        f"{NAME}: for {config.layers} blocks and {sequences} × {config.context} tokens"
        f"{', with frozen embeddings' * frozen},"
    )
    _require_step(where, *next(steps), limits, mark)
    if mark != "memory":  # a block that is wrapped again in each call costs more FLOPs
        with second_call():
            _require_step(where, *next(steps), limits, mark)


def _require_step(
    where: str, plain: _Outcome, seen: _Outcome, limits: LeanLimits, mark: Mark
) -> None:
    require(
        isinstance(seen.loss, float) and math.isclose(seen.loss, plain.loss, rel_tol=1e-9),
        f"{where} the loss should be the float {plain.loss:.10g}, but is {show(seen.loss)}.\n"
        "Does every token count equally in the loss?",
    )
    for name, expected in plain.gradients.items():
        what, gradient = f"{where} the gradient of {name}", seen.gradients.get(name)
        if expected is None:
            require(gradient is None, f"{what} should be None, because that parameter is frozen.")
        else:
            hint = "Does backward reach this parameter? Is its gradient scaled correctly?"
            require_close(what, gradient, expected, hint)
    require(
        mark != "memory" or seen.cost <= limits.peak * plain.cost,
        f"{where} the gradients are right, but the peak memory is {seen.cost:,} bytes. The limit "
        f"is {limits.peak:g} times the plain step's {plain.cost:,} bytes.\n"
        f"What is still alive when forward ends, and which operation saved it? {HINT}",
    )
    require(
        mark != "arithmetic" or seen.cost <= limits.flops * plain.cost,
        f"{where} the gradients are right, but the step takes {seen.cost:,} FLOPs. The limit is "
        f"{limits.flops:g} times the plain step's {plain.cost:,} FLOPs.\n"
        "How many times does each layer's forward run?",
    )
