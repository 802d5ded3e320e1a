"""Checks the memory, traffic and modelled time of `start_training`, on simulated ranks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

import torch

from shardlab.checks.core import require
from shardlab.checks.dtensors import views_allowed
from shardlab.checks.own_work import require_own
from shardlab.checks.scale import work
from shardlab.checks.scale.job import (
    NAME,
    TrainingJob,
    TrainingLimits,
    gradient_of,
    parameters_of,
    started,
)
from shardlab.checks.scale.sharing import shared_runs
from shardlab.checks.scale.simulating import (
    bytes_between_nodes,
    on_simulated_rank,
    simulated,
    simulated_here,
)
from shardlab.checks.scale.training_values import check_training
from shardlab.meters.bars import Timeline
from shardlab.meters.meter import Meter, measure, measure_bytes
from shardlab.meters.storages import storage_bytes
from shardlab.meters.timeline import replay
from shardlab.model import GPT
from shardlab.plan import Cluster
from shardlab.tables import Table

Mark = Literal["start-up", "memory", "first traffic", "second traffic", "time"]


@dataclass(frozen=True)
class _Run:
    start_up_bytes: int
    missed: list[str]  # saved weights that were not loaded
    meter: Meter  # of the step
    step_bytes: dict[str, int]  # at the step's peak, by kind
    exponentials: int


def _on_rank(start_training: Callable[..., Any], job: TrainingJob) -> _Run:
    here = simulated_here(NAME)
    with torch.device("meta"):
        shapes = {name: each.shape for name, each in GPT(job.config).named_parameters()}
    saved = {name: torch.zeros(shape, dtype=job.dtype) for name, shape in shapes.items()}
    inputs, targets = torch.zeros(2, job.batch, job.config.context, dtype=torch.long)

    with views_allowed():
        with measure_bytes() as start_up:
            loading = work.watch_operations()
            model, step = started(here, start_training(job, dict(saved)))
        missed = work.missed_loading(parameters_of(here, model, saved), saved, loading, start_up)
        weights = storage_bytes(list(model.parameters()))
        beside_the_model = max(0, start_up.held_bytes - storage_bytes(model))
        with measure(model) as meter:
            stepping = work.watch_operations()
            step(inputs, targets)
    for name, parameter in parameters_of(here, model, saved).items():
        gradient_of(here, name, parameter)

    step_bytes = meter.peak_by_kind
    step_bytes["optimizer"] += 2 * weights  # Adam's two moments
    step_bytes["other"] += beside_the_model
    return _Run(max(start_up.peak_bytes, weights), missed, meter, step_bytes, stepping.exponentials)


def _simulate(start_training: Callable[..., Any], job: TrainingJob, rank: int) -> _Run:
    return on_simulated_rank(NAME, _on_rank, start_training, job, world_size=job.ranks, rank=rank)


def _gb(nbytes: float) -> str:
    return f"{nbytes / 1e9:,.2f} GB"


def measure_training(
    start_training: Callable[..., Any], job: TrainingJob, cluster: Cluster, rank: int = 0
) -> tuple[Table, Meter, Timeline]:
    """One simulated rank's readings as they are marked, the meter of its step, and the replay."""
    run = shared_runs.result(_simulate, start_training, job, rank)
    timeline = replay([run.meter], cluster)
    rows = [
        ["peak during start-up", _gb(run.start_up_bytes)],
        ["peak during the step", _gb(sum(run.step_bytes.values()))],
        *([f"of which {kind}", _gb(nbytes)] for kind, nbytes in run.step_bytes.items()),
        ["sent in the step", _gb(run.meter.sent_bytes)],
        ["of which to other nodes", _gb(bytes_between_nodes(run.meter.calls, job.node))],
        ["modelled time of the step", f"{timeline.duration:,.0f} ms"],
        ["of which waiting", f"{timeline.idle[0]:,.0f} ms"],
    ]
    return Table([f"rank {rank:,} of {job.ranks:,}", "simulated"], rows), run.meter, timeline


def check_training_at_scale(
    start_training: Callable[..., Any],
    job: TrainingJob,
    ranks: Iterable[int],
    limits: TrainingLimits,
    cluster: Cluster,
    mark: Mark,
    small_job: TrainingJob,
) -> None:
    """Marks one limit on each of the simulated `ranks`. The gradients of `small_job` must be right.

    The limit comes first, because a simulation is quicker than a real run.
    """
    require_own(NAME, start_training)
    for rank in ranks:
        here = simulated(NAME, rank, job.ranks)
        run = shared_runs.result(_simulate, start_training, job, rank)
        if mark == "start-up":
            work.require_loaded(here, run.missed)
            _require_start_up(here, run, limits.start_up_bytes)
            continue
        work.require_whole_step(here, job, run.meter, run.exponentials)
        if mark == "memory":
            _require_memory(here, run, limits.step_bytes)
        elif mark == "time":
            _require_time(here, replay([run.meter], cluster), limits.step_ms)
        else:
            _require_traffic(here, run, job, limits, is_first=mark == "first traffic")
    check_training(start_training, small_job, any_factor=True)


def _require_start_up(here: str, run: _Run, limit: float) -> None:
    require(
        run.start_up_bytes <= limit,
        f"{here} the peak during start-up is {_gb(run.start_up_bytes)}, and the limit is "
        f"{_gb(limit)}.\nHow much of the model has memory before it is sharded?",
    )


def _require_memory(here: str, run: _Run, limit: float) -> None:
    peak = sum(run.step_bytes.values())
    parts = ", ".join(f"{kind}: {_gb(nbytes)}" for kind, nbytes in run.step_bytes.items())
    require(
        peak <= limit,
        f"{here} the peak during the step is {_gb(peak)} ({parts}), and the limit is {_gb(limit)}."
        "\nWhich tensors are the largest at that moment, and does any scheme divide them?",
    )


def _require_traffic(
    here: str, run: _Run, job: TrainingJob, limits: TrainingLimits, is_first: bool
) -> None:
    calls = run.meter.calls
    by_op = {
        op: bytes_between_nodes([call for call in calls if call.op == op], job.node)
        for op in run.meter.sent_by_op
    }
    sent, limit = sum(by_op.values()), limits.first_traffic if is_first else limits.second_traffic
    parts = ", ".join(f"{op}: {_gb(nbytes)}" for op, nbytes in by_op.items() if nbytes)
    hint = (
        "Which scheme sends the most, and on which nodes are the ranks of its group?"
        if sent > limits.first_traffic
        else "How often in a step do the weights change, and how often are the gradients needed?"
    )
    require(
        sent <= limit,
        f"{here} the step sends {_gb(sent)} to other nodes ({parts}), and the limit is "
        f"{_gb(limit)}.\n{hint}",
    )


def _require_time(here: str, timeline: Timeline, limit: float) -> None:
    waiting = timeline.idle[0]
    require(
        timeline.duration <= limit,
        f"{here} the modelled step takes {timeline.duration:,.0f} ms, and the limit is "
        f"{limit:,.0f} ms. The rank computes for {timeline.duration - waiting:,.0f} ms and waits "
        f"for {waiting:,.0f} ms.\nDraw the timeline. Which calls does the rank wait for, and does "
        "it repeat work that other ranks do too?",
    )
