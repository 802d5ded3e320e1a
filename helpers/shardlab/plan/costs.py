"""What a job costs in one layout: bytes held, bytes sent and time wasted."""

import dataclasses
import functools
from typing import Any

from shardlab.plan import traffic
from shardlab.plan.devices import Device, read_device
from shardlab.plan.inputs import PlanError
from shardlab.plan.job import Job
from shardlab.plan.layout import Layout, balance, objection
from shardlab.plan.memory import peaks
from shardlab.plan.memory.activations import repeated_share
from shardlab.plan.memory.overheads import FITS, NO, TIGHT, Overheads, may_store_scores, overheads
from shardlab.plan.memory.states import StateBytes
from shardlab.plan.stage import Stage, representative_stages
from shardlab.plan.time.cluster import Cluster
from shardlab.tables import Table


class StageCost:
    """The bytes of one device of a pipeline stage. Where shards are uneven, of the fullest."""

    def __init__(self, job: Job, layout: Layout, index: int) -> None:
        self._stage = Stage(job, layout, index)
        self.index = index

    @functools.cached_property
    def states(self) -> StateBytes:
        return peaks.states(self._stage)

    @functools.cached_property
    def peak_by_kind(self) -> dict[str, int]:
        """At the moment of the peak, under the names that a `Meter` uses."""
        weights, gradients, activations, other = peaks.peak(self._stage, self.states)
        return {
            "weights": weights,
            "gradients": gradients,
            "optimizer": self.states.optimizer,
            "activations": activations,
            "other": other,
        }

    @functools.cached_property
    def peak_bytes(self) -> int:
        return sum(self.peak_by_kind.values())

    @functools.cached_property
    def overheads(self) -> Overheads:
        """What a GPU adds to the peak, by a model."""
        job, layout = self._stage.job, self._stage.layout
        added = overheads(layout, self.peak_bytes, self.states.weights + self.states.optimizer)
        if not may_store_scores(job):
            return added
        stored = StageCost(job.changed(attention="stored"), layout, self.index)
        return added._replace(scores=stored.peak_bytes - self.peak_bytes)

    @property
    def needed_bytes(self) -> int:
        """The memory that a GPU must have for this stage to fit safely."""
        return self.peak_bytes + sum(self.overheads)

    @property
    def receive_bytes(self) -> int:
        """The part of the peak that is the pipeline's receive buffers."""
        return peaks.receive_bytes(self._stage)

    @functools.cached_property
    def sent_by_split(self) -> dict[str, int]:
        return traffic.sent_by_split(self._stage)

    @property
    def sent_bytes(self) -> int:
        return sum(self.sent_by_split.values())

    def __repr__(self) -> str:
        return (
            f"StageCost(index={self.index}, states={self.states}, "
            f"peak_bytes={self.peak_bytes:_}, sent_bytes={self.sent_bytes:_})"
        )


class Cost:
    """One step of a job in a layout. Memory is the fullest device's, and traffic the busiest's."""

    def __init__(self, job: Job, layout: Layout) -> None:
        share = job.batch_on(layout.devices) // layout.data
        microbatch = layout.microbatch or (1 if layout.pipeline > 1 else share)
        self._blocks = layout.stages or balance(len(job.shape.blocks), layout.pipeline)
        if not (layout.microbatch and layout.stages):
            layout = dataclasses.replace(layout, microbatch=microbatch, stages=self._blocks)
        self.job, self.layout, self.microbatches = job, layout, share // microbatch
        counts = representative_stages(job.shape, self._blocks)
        self._costed = [StageCost(job, layout, index) for index in counts]
        self.representative_stages = {each._stage: counts[each.index] for each in self._costed}

    def fits(self, nbytes: int) -> bool:
        """Whether the live tensors of every device peak at `nbytes` or less. See also `fit`."""
        if isinstance(nbytes, str | Cluster):
            raise PlanError('fits takes a number of bytes. For a GPU, use fit, as in fit("h100").')
        return all(s.states.total <= nbytes and s.peak_bytes <= nbytes for s in self._costed)

    def fit(self, device: str | float | Cluster | Device) -> str:
        """The verdict "fits", "tight" or "no", for a GPU's name, a size or a `Cluster`.

        "fits" leaves room for the CUDA context, NCCL's buffers and a fragmented allocator. "tight"
        leaves room for the first two only. A size under 2 GB is a budget for the tensors alone.
        """
        if not isinstance(device, Device):
            device = read_device(device.device if isinstance(device, Cluster) else device)
        if not self.fits(device.usable):
            return NO
        if device.reserve is not None or self.needed_bytes <= device.memory:
            return FITS
        context, nccl, *_ = self.overheads
        return TIGHT if self.peak_bytes + context + nccl <= device.memory else NO

    @functools.cached_property
    def _neediest(self) -> StageCost:
        return max(self._costed, key=lambda stage: stage.needed_bytes)

    @property
    def needed_bytes(self) -> int:
        return self._neediest.needed_bytes

    @property
    def overheads(self) -> Overheads:
        return self._neediest.overheads

    @property
    def host_bytes(self) -> int:
        """What one device's offloaded states take of the CPU's memory."""
        return max(map(peaks.host_bytes, self.representative_stages))

    @functools.cached_property
    def stages(self) -> list[StageCost]:
        return [StageCost(self.job, self.layout, index) for index in range(self.layout.pipeline)]

    @property
    def ranks(self) -> list[StageCost]:
        """An entry for each rank, on a mesh whose first dimension is the pipeline."""
        each = self.layout.devices // self.layout.pipeline
        return [stage for stage in self.stages for _ in range(each)]

    @functools.cached_property
    def _fullest(self) -> StageCost:
        return max(self._costed, key=lambda stage: stage.peak_bytes)

    @functools.cached_property
    def _busiest(self) -> StageCost:
        return max(self._costed, key=lambda stage: stage.sent_bytes)

    @property
    def states(self) -> StateBytes:
        return max((stage.states for stage in self._costed), key=lambda states: states.total)

    @property
    def peak_bytes(self) -> int:
        return self._fullest.peak_bytes

    @property
    def peak_by_kind(self) -> dict[str, int]:
        return self._fullest.peak_by_kind

    @property
    def sent_bytes(self) -> int:
        return self._busiest.sent_bytes

    @property
    def sent_by_split(self) -> dict[str, int]:
        return self._busiest.sent_by_split

    @property
    def idle(self) -> float:
        """The share of the step that a device waits for the pipeline: (p−1)/(m+p−1) if even.

        Time is counted in blocks. One microbatch passes through every stage, and the others
        follow at the pace of the longest. Interleaving divides the wait for the other stages.
        """
        total, longest, cuts = sum(self._blocks), max(self._blocks), self.layout.interleave
        length = len(self._blocks) * (total + (cuts * self.microbatches - 1) * longest)
        return (length - cuts * self.microbatches * total) / length

    @property
    def waste(self) -> float:
        """The share of the step spent idle or recomputing, if backward takes two forwards."""
        repeated = repeated_share(self.job.shape.blocks[-1], self.layout.recompute)
        return 1 - (1 - self.idle) * 3 / (3 + repeated)

    def to_dict(self) -> dict[str, Any]:
        return {
            "layout": dataclasses.asdict(self.layout),
            "microbatches": self.microbatches,
            "states": dataclasses.asdict(self.states),
            "peak_bytes": self.peak_bytes,
            "peak_by_kind": self.peak_by_kind,
            "needed_bytes": self.needed_bytes,
            "overheads": self.overheads._asdict(),
            "host_bytes": self.host_bytes,
            "sent_bytes": self.sent_bytes,
            "sent_by_split": self.sent_by_split,
            "idle": self.idle,
            "waste": self.waste,
        }

    def table(self) -> Table:
        rows = [
            [f"stage {s.index}", blocks, s.states.total, s.peak_bytes, s.sent_bytes]
            for s, blocks in zip(self.stages, self._blocks, strict=True)
        ]
        peak = "peak bytes (estimate)" if self.job.shape.estimate else "peak bytes"
        return Table([str(self.layout), "blocks", "state bytes", peak, "bytes sent"], rows)

    def __repr__(self) -> str:
        return repr(self.table())

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()


def cost(job: Job, layout: Layout) -> Cost:
    """What one step of `job` costs in `layout`. Raises `PlanError` if it cannot run that way."""
    if not (isinstance(job, Job) and isinstance(layout, Layout)):
        raise PlanError('cost takes a Job and a Layout: cost(Job("7B"), Layout(data=8, zero=3)).')
    if reason := objection(job, layout):
        raise PlanError(reason)
    return Cost(job, layout)
