"""`trace`: the planner's peak for a layout, beside that of a simulated step."""

import copy
from dataclasses import dataclass
from typing import Any

from shardlab.errors import LaunchError, RankError
from shardlab.formatting import format_bytes
from shardlab.plan.costs import Cost, cost
from shardlab.plan.inputs import PlanError
from shardlab.plan.job import FSDP_MIXED, Job
from shardlab.plan.layout import Layout
from shardlab.plan.reading.any_model import stated_count, without_weights
from shardlab.plan.reading.shape import Shape
from shardlab.simulation.simulate import simulate


@dataclass(frozen=True, repr=False)
class Trace:
    planned: Cost
    peak_bytes: int  # of the fullest rank in the simulation

    @property
    def error(self) -> float:
        """How far the planner's peak is above the simulated one, as a share of it."""
        return self.planned.peak_bytes / self.peak_bytes - 1

    def to_dict(self) -> dict[str, Any]:
        return {
            "precision": self.planned.job.precision,
            "traced_peak_bytes": self.peak_bytes,
            "planned": self.planned.to_dict(),
        }

    def __repr__(self) -> str:
        def size(nbytes: int) -> str:
            return format_bytes(nbytes) + (f" ({nbytes / 2**30:.2f} GiB)" if nbytes > 2**30 else "")

        planned = self.planned
        return (
            f"A simulated step: {planned.layout.split}, in {planned.job.precision} "
            f"precision, {planned.microbatches} × {planned.layout.microbatch} sequences a rank\n"
            f"traced peak   {size(self.peak_bytes)}\n"
            f"planned peak  {size(planned.peak_bytes)}, {self.error:+.1%}"
        )


def trace(job: Job, layout: Layout) -> Trace:
    """Split the job's model as the layout says, and `simulate` one step of it on each stage.

    FSDP has one way to train with fp32 master weights, so under `zero=3` the precisions "mixed"
    and "megatron" are traced, and planned, as "fsdp-mixed".
    """
    job = as_traced(job, layout)
    planned = cost(job, layout)
    light = copy.copy(job)
    light.model = without_weights(job.model)
    arguments = light, planned.layout, planned.microbatches
    ranks = range(0, layout.devices, layout.devices // layout.pipeline)
    try:
        peaks = simulate(_step, *arguments, world_size=layout.devices, ranks=ranks, timeout=None)
    except LaunchError as error:
        if isinstance(error, RankError) and error.error_type == PlanError.__name__:
            raise PlanError(error.error_message) from None
        raise PlanError(
            f"{job.shape.name} could not be traced with {layout.split}. {_hint(layout)}"
            f"You can still plan it without the trace.\n\n{error}"
        ) from None
    return Trace(planned, max(peaks.values()))


def as_traced(job: Job, layout: Layout) -> Job:
    """The job in the precision that a trace runs it in. Raises `PlanError` if none can run it."""
    if job.lora or job.fused or job.offload or job.chunked_loss or job.optimizer != "adam":
        raise PlanError(
            "A trace runs the model as it is written, with torch's Adam. Leave out lora, "
            "fused, offload, chunked_loss and the 8-bit optimizer, or plan without the trace."
        )
    if isinstance(job.model, Shape) or stated_count(job.model) is not None:
        raise PlanError("A trace runs a model's code. Give a name or a config.json, not a count.")
    return job.changed(precision=FSDP_MIXED) if layout.zero == 3 and job.sizes.master else job


def _step(*arguments: Any) -> int:
    from shardlab.simulation.tracing.step import peak_of_a_step  # needs torch

    return peak_of_a_step(*arguments)


def _hint(layout: Layout) -> str:
    if layout.tensor == 1:
        return ""
    return (
        "Under tensor parallel a rank has only some of the heads, so the model's code must not "
        "assume that it has them all: reshape with -1 for their number. "
    )
