"""Checks `validation_loss`, a forward pass over a mesh of pipeline × data × tensor."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh

from shardlab.calls.call import Call
from shardlab.checks.assertions import (
    list_bytes,
    require_at_most,
    require_traffic,
    require_unchanged,
)
from shardlab.checks.call_log import logged_calls
from shardlab.checks.capstone.norms import NAMES
from shardlab.checks.cases import by_size, run_cases, second_call, where
from shardlab.checks.core import require, show
from shardlab.checks.memory_use import memory_use
from shardlab.checks.outside_torch import HINT
from shardlab.checks.own_work import fresh_seed, reference
from shardlab.checks.references import seeded
from shardlab.tables import Table

NAME = "validation_loss"

Program = Callable[..., Any]
Degrees = tuple[int, int, int]
Mark = Literal["values", "memory", "traffic"]


class Validation(NamedTuple):
    """The sizes of a stage's MLP, and the limits on a rank."""

    width: int
    hidden: int
    peak_bytes: int
    spare_bytes: int  # sent, besides the activations


class _Run(NamedTuple):
    """Stored in float32, which halves what is sent to the ranks. All arithmetic is in float64."""

    degrees: Degrees
    ups: torch.Tensor  # (stages, hidden, width)
    downs: torch.Tensor  # (stages, width, hidden)
    rows: torch.Tensor  # (2, rows, width): the inputs and the targets

    def __str__(self) -> str:
        return f"{self.rows.shape[1]} rows on a mesh of {self.degrees}"


class _Reading(NamedTuple):
    loss: Any
    calls: list[Call]
    peak_bytes: int
    peak_by_kind: dict[str, int]
    second_loss: Any = None  # of a second call with the same arguments, only for "values"


def _draw(task: Validation, degrees: Degrees, rows: int) -> _Run:
    with seeded(fresh_seed()):
        ups = torch.randn(degrees[0], task.hidden, task.width) / task.width**0.5
        downs = torch.randn(degrees[0], task.width, task.hidden) / task.hidden**0.5
        return _Run(degrees, ups, downs, torch.randn(2, rows, task.width))


@reference
def _one_process(run: _Run) -> float:
    x, targets = run.rows.double()
    for up, down in zip(run.ups.double(), run.downs.double(), strict=True):
        x = x + nn.functional.gelu(x @ up.T) @ down.T
    return nn.functional.mse_loss(x, targets).item()


def _own_mlp(run: _Run, mesh: DeviceMesh) -> nn.Module:
    def linear(weights: torch.Tensor, dim: int) -> nn.Linear:
        pieces = weights[mesh.get_local_rank("pipeline")].tensor_split(run.degrees[2], dim)
        weight = pieces[mesh.get_local_rank("tensor")].double()
        layer = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
        layer.weight = nn.Parameter(weight)
        return layer

    return nn.Sequential(linear(run.ups, 0), nn.GELU(), linear(run.downs, 1))


def _readings(
    program: Program, runs: Sequence[_Run], mark: Mark
) -> list[tuple[_Run, tuple[_Reading, ...]]]:
    """Each run with each rank's reading. The peak is read only for "memory"."""

    def read(run: _Run) -> _Reading:
        mesh = init_device_mesh("cpu", run.degrees, mesh_dim_names=NAMES)
        mlp, rows = _own_mlp(run, mesh), run.rows.double()
        with logged_calls() as calls, memory_use(when=mark == "memory", joint_peak=True) as memory:
            loss = program(mlp, rows[0], rows[1], mesh)
        require(
            isinstance(loss, float),
            f"{where(NAME, run)} the loss should be a float, but is {show(loss)}.",
        )
        if mark == "values":
            require_unchanged(where(NAME, run), [rows], [run.rows.double()])
            require(
                all(parameter.requires_grad for parameter in mlp.parameters()),
                f"{where(NAME, run)} your function left `mlp` frozen.\nTraining must be able to "
                "continue.",
            )
            return _Reading(loss, calls, 0, {}, program(mlp, rows[0], rows[1], mesh))
        return _Reading(loss, calls, memory.peak_bytes, memory.meter.peak_by_kind)

    return run_cases(NAME, program, read, by_size(runs, lambda run: math.prod(run.degrees)))


def measure_validation(program: Program, degrees: Degrees, rows: int, task: Validation) -> Table:
    """Measure each rank, and how far its loss is from that of one process."""
    [(run, readings)] = _readings(program, [_draw(task, degrees, rows)], "memory")
    expected, lines = _one_process(run), []
    ops = sorted({call.op for each in readings for call in each.calls if call.sent_bytes})
    for rank, (loss, calls, peak, *_) in enumerate(readings):
        sent = [sum(call.sent_bytes for call in calls if call.op == op) for op in ops]
        lines.append([rank, round(loss - expected, 9), peak, *sent])
    return Table(["rank", "loss off by", "peak bytes", *(f"sent by {op}" for op in ops)], lines)


def check_validation(
    validation_loss: Program,
    cases: Sequence[tuple[Degrees, int]],
    task: Validation,
    mark: Mark = "values",
) -> None:
    """A case is a mesh's degrees and a number of rows."""
    for run, readings in _readings(validation_loss, [_draw(task, *case) for case in cases], mark):
        expected, (stages, shares, partners) = _one_process(run), run.degrees
        for rank, reading in enumerate(readings):
            here = f"{NAME}: for {run}, on rank {rank},"
            require(
                math.isclose(reading.loss, expected, rel_tol=1e-9),
                f"{here} the loss should be {expected:.10g}, but is {reading.loss:.10g}.\n"
                "On which meshes is your loss right? Which rows does each rank process, and how "
                "much does each row count in the mean?",
            )
            hint = (
                f"Its bytes by kind are {list_bytes(reading.peak_by_kind)}. Does it grow with the "
                f"number of rows? What keeps their activations alive? {HINT}"
            )
            require_at_most(f"{here} the peak memory", reading.peak_bytes, task.peak_bytes, hint)
            if mark == "values":
                with second_call():
                    again = reading.second_loss
                    require(
                        isinstance(again, float) and math.isclose(again, expected, rel_tol=1e-9),
                        f"{here} the loss should be {expected:.10g}, but is {show(again)}.",
                    )
            if mark == "traffic":
                share = math.ceil(run.rows.shape[1] / shares) * task.width * torch.float64.itemsize
                has_next_stage = rank < (stages - 1) * shares * partners
                allowed = 2 * (partners - 1) * share // partners + share * has_next_stage
                hint = "Which ranks need the model's output, and which need only the loss?"
                require_traffic(here, reading.calls, allowed + task.spare_bytes, hint)
