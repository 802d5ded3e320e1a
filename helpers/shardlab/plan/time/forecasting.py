"""`forecast`: a model of the time that one step takes. docs/speed.md explains it."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from shardlab.plan import traffic
from shardlab.plan.costs import Cost
from shardlab.plan.devices import GPUS
from shardlab.plan.inputs import PlanError
from shardlab.plan.job import IN_BF16, Job
from shardlab.plan.layout import DEGREES, Layout, objection
from shardlab.plan.memory.activations import FLOAT, repeated_share
from shardlab.plan.param_groups import ParamGroup
from shardlab.plan.stage import Stage
from shardlab.plan.time.block_time import (
    ATTENTION,
    LAUNCHING,
    MEMORY,
    MESSAGE_OPERATIONS,
    PRODUCTS,
    RECOMPUTING,
    block_time,
    head_time,
)
from shardlab.plan.time.cluster import Cluster
from shardlab.plan.time.ranges import time_range
from shardlab.tables import Table

HOST_MEMORY_GB_S = 50  # assumed, for the CPU cores that step one GPU's offloaded optimizer
OPTIMIZER, BUBBLE = "optimizer", "bubble"
# A degree's name, such as "tensor", stands for its communication that no computing hides.
KINDS = (PRODUCTS, ATTENTION, MEMORY, RECOMPUTING, LAUNCHING, OPTIMIZER, *DEGREES, BUBBLE)


@dataclass(frozen=True, repr=False)
class Forecast:
    """A model's figures for one optimizer step, and not a measurement."""

    cost: Cost
    cluster: Cluster
    seconds_by_kind: dict[str, float]  # on a device of the slowest stage; they add up to `seconds`

    @property
    def seconds(self) -> float:
        return sum(self.seconds_by_kind.values())

    @property
    def range(self) -> tuple[float, float]:
        """The lowest and the highest seconds to expect. Most published runs lie between them."""
        return time_range(self.seconds, self.cost, self.cluster)

    @property
    def tokens_per_second(self) -> float:
        """Of all the devices together."""
        job = self.cost.job
        return job.batch_on(self.cost.layout.devices) * job.seq / self.seconds

    @property
    def mfu(self) -> float:
        """The FLOPs that the model needs, as a share of what the devices could do at their peak."""
        return self._utilisation("none")

    @property
    def hfu(self) -> float:
        """The same, counting the FLOPs of recomputation too."""
        return self._utilisation(self.cost.layout.recompute)

    def _utilisation(self, recompute: str) -> float:
        job = self.cost.job
        peak = self.cost.layout.devices * self.cluster.peak_flops(job.sizes.compute)
        return self.tokens_per_second * flops_per_token(job, recompute) / peak

    def to_dict(self) -> dict[str, Any]:
        names = "seconds", "range", "tokens_per_second", "mfu", "hfu", "seconds_by_kind"
        return {name: getattr(self, name) for name in names}

    def table(self) -> Table:
        parts = [*self.seconds_by_kind.items(), ("step", self.seconds)]
        rows = [[kind, f"{s:.4g}", f"{s / self.seconds:.0%}"] for kind, s in parts if s]
        rows.append(["range", "{:.3g} to {:.3g}".format(*self.range), ""])
        rows.append(["MFU", "", f"{self.mfu:.0%}"])
        return Table([f"forecast for {self.cluster.device}", "seconds", "share"], rows)

    def __repr__(self) -> str:
        return repr(self.table())

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()


def forecast(job: Job, layout: Layout, cluster: Cluster) -> Forecast:
    """How long one step takes by the model, whether or not the layout fits in memory."""
    return forecast_of(cost_to_forecast(job, layout), checked_cluster(cluster))


def cost_to_forecast(job: Job, layout: Layout) -> Cost:
    if not (isinstance(job, Job) and isinstance(layout, Layout)):
        raise PlanError('A forecast needs a Job and a Layout, as in Job("7B"), Layout(data=8).')
    if reason := objection(job, layout, any_schedule=True):
        raise PlanError(reason)
    return Cost(job, layout)


def checked_cluster(cluster: Any) -> Cluster:
    if not isinstance(cluster, Cluster):
        raise PlanError(f'That needs a Cluster, such as Cluster("h100"), not {cluster!r}.')
    return cluster


def flops_per_token(job: Job, recompute: str = "none") -> float:
    """2 for each weight in each pass that multiplies by it, and attention's masked half too.

    With everything trained that is 6N + 12 × layers × width × seq, as in PaLM's appendix B. A layer
    with a sliding window counts that in place of seq, and linear attention counts only its weights.
    """
    shape = job.shape
    total: float = (4 + 2 * shape.trains_output) * shape.vocab * shape.width
    for block in shape.kinds_of_block:
        matmuls = 2 * block.multiplied(shape)
        attention = 4 * block.attention_width * block.attended(job.seq)
        again = repeated_share(block, recompute) * matmuls + (recompute == "full") * attention
        backward = (1 + block.trained_share) * matmuls + 2 * attention + again
        total += shape.blocks.count(block) * (matmuls + attention + backward * (not block.inert))
    return total


def forecast_of(cost: Cost, cluster: Cluster) -> Forecast:
    """Each microbatch takes its turn on the slowest stage, which waits while the others fill."""
    cluster = cluster.in_bf16 if cost.job.precision in IN_BF16 else cluster
    turns = {stage: _turn(stage, cluster) for stage in cost.representative_stages}
    lengths = {stage: sum(turn.values()) for stage, turn in turns.items()}
    slowest = max(lengths, key=lengths.__getitem__)
    by_kind = dict.fromkeys(KINDS, 0.0)
    for kind, seconds in turns[slowest].items():
        by_kind[kind] += cost.microbatches * seconds
    through_all = sum(lengths[stage] * count for stage, count in cost.representative_stages.items())
    by_kind[BUBBLE] = (through_all - lengths[slowest]) / cost.layout.interleave
    finishes = (_finish(stage, cluster) for stage in turns)
    for kind, seconds in max(finishes, key=lambda finish: sum(finish.values())).items():
        by_kind[kind] += seconds
    return Forecast(cost, cluster, by_kind)


def _gather(stage: Stage, group: ParamGroup, cluster: Cluster) -> float:
    size, layout = stage.job.sizes.compute, stage.layout
    buffers = traffic.gathered(layout, group).buffers
    return sum(cluster.lap_seconds(size * n, ranks, layout.tensor) for n, ranks in buffers)


def _scatter(stage: Stage, group: ParamGroup, cluster: Cluster) -> float:
    """With HSDP, the copies of a shard then all-reduce it."""
    size, layout, group = stage.job.sizes.gradients, stage.layout, group.trained
    seconds = sum(cluster.lap_seconds(size * n, ranks, layout.tensor) for n, ranks in group.buffers)
    apart = layout.shards * layout.tensor
    return seconds + 2 * cluster.lap_seconds(size * group.shard, layout.replicate, apart)


def _turn(stage: Stage, cluster: Cluster) -> dict[str, float]:
    """One microbatch's forward and backward on one stage."""
    layout, shape, batch = stage.layout, stage.job.shape, stage.batch
    turn: dict[str, float] = defaultdict(float)
    calls = traffic.sharding_calls(layout)

    def add_sharding(
        group: ParamGroup, count: int, gathers: float, regathers: float, passes: tuple[float, float]
    ) -> None:
        """`gathers` and `regathers` are for each of `count` groups, in forward and in backward."""
        gather = _gather(stage, group, cluster) if gathers else 0
        scatter = _scatter(stage, group, cluster) if calls.scatter else 0
        exposed = cluster.exposed(gather, passes[0])
        turn["data"] += count * (exposed + cluster.exposed(regathers * gather + scatter, passes[1]))
        # What travels in one buffer is copied into it or out of it: a read and a write.
        copied = (gathers + regathers) * group.padded + calls.scatter * group.trained.padded
        turn[MEMORY] += count * cluster.memory_seconds(2 * batch.size * copied)
        if stage.job.offload:  # FSDP's shards come from the CPU, and gradients go there
            moved = (gathers + regathers) * group.shard * stage.job.sizes.weights
            moved += group.trained.shard * stage.job.sizes.gradients
            turn[OPTIMIZER] += count * _over_pcie(moved, cluster)

    runs = zip(stage.runs, stage.blocks, traffic.regathered_blocks(stage), strict=True)
    for run, (group, count), again in runs:
        time = block_time(shape, run.block, batch, layout.expert, cluster)
        for kind, seconds in time.by_kind.items():
            turn[kind] += count * seconds
        regathers = calls.backward_gather * again / count
        add_sharding(group, count, calls.forward_gather, regathers, (time.forward, time.backward))
    # The root comes first and last, with no computing to hide behind.
    embedding = stage.ends.embedding if layout.separate_ends else 0  # backward gathers it again
    regathered = embedding / stage.ends.root.padded if embedding else 0
    add_sharding(stage.ends.root, 1, calls.root_gather, regathered, (0, 0))
    if stage.last:
        for kind, seconds in head_time(shape, batch, cluster).items():
            turn[kind] += seconds
    if layout.pipeline > 1:  # a message each way
        latency, bandwidth = _between_stages(layout, cluster)
        latency += MESSAGE_OPERATIONS * cluster.constants.launch_seconds
        turn["pipeline"] += 2 * layout.interleave * (latency + batch.residual(shape) / bandwidth)
    return turn


def _over_pcie(nbytes: float, cluster: Cluster) -> float:
    return nbytes / (GPUS[cluster.device].host_gb_s * 1e9 * cluster.constants.link_share)


def _between_stages(layout: Layout, cluster: Cluster) -> tuple[float, float]:
    """The latency and the bandwidth, while every device of a stage sends its own message."""
    return cluster.hop(layout.devices > cluster.node, layout.devices // layout.pipeline)


def _finish(stage: Stage, cluster: Cluster) -> dict[str, float]:
    """What a stage does once a step: combine the gradients, and step the optimizer."""
    layout, shape, sizes = stage.layout, stage.job.shape, stage.job.sizes
    data = 0.0
    if layout.zero == 0:  # an all-reduce, of buckets so large that we count one's latency
        for ranks, numel in traffic.gradients_by_ranks(stage).items():
            data += 2 * cluster.lap_seconds(sizes.gradients * numel, ranks, layout.tensor)
        if layout.devices == layout.data:  # DDP itself, which sends during the last backward
            backward = sum(
                length * block_time(shape, block, stage.batch, layout.expert, cluster).backward
                for block, length in stage.runs
            )
            data = cluster.exposed(data, backward)
    elif (calls := traffic.sharding_calls(layout)).step_gather:
        for group, count in stage.param_groups:
            scatter = _scatter(stage, group, cluster) if calls.step_scatter else 0
            data += count * (_gather(stage, group, cluster) + scatter)
    tied = 0.0
    if stage.first != stage.last and stage.ends.tied.trained.numel:
        latency, bandwidth = _between_stages(layout, cluster)
        tied = 2 * latency + sizes.gradients * traffic.tied_numel(stage) / bandwidth
    return {"data": data, "pipeline": tied, OPTIMIZER: _optimizer(stage, cluster)}


def _optimizer(stage: Stage, cluster: Cluster) -> float:
    """Adam reads and writes its states and the weights, and gradients pass through fp32."""
    job, sizes, shard = stage.job, stage.job.sizes, stage.trained.shard
    nbytes = 2 * job.optimizer_bytes(shard) + shard * (2 * sizes.weights + sizes.gradients)
    if not job.offload:
        return cluster.memory_seconds(nbytes + shard * 2 * FLOAT)
    returned = shard * sizes.weights * (stage.layout.zero < 3)
    return nbytes / (HOST_MEMORY_GB_S * 1e9) + _over_pcie(returned, cluster)
