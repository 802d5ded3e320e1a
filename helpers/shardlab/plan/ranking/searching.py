"""Finds the layouts that fit, ranks them, and says what would help if none does."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from shardlab.plan.arithmetic import ceil_div, divisors
from shardlab.plan.costs import Cost
from shardlab.plan.devices import GPUS, Device, read_device
from shardlab.plan.inputs import PlanError, one_of, whole
from shardlab.plan.job import FSDP_MIXED, Job
from shardlab.plan.layout import Layout, balance, objection, tensor_degrees
from shardlab.plan.memory.overheads import FITS, NO
from shardlab.plan.ranking.report import Plan
from shardlab.plan.ranking.savers import Saving, savings
from shardlab.plan.ranking.tuning import RULE, Allows, by_speed
from shardlab.plan.time.cluster import NODE, Cluster

MOST_DEVICES = 2**20
Mesh = tuple[int, int, int, int]  # the pipeline, data, context and tensor degrees


def _waste_band(cost: Cost) -> int:
    return int(round(cost.waste * 10, 9))


# name: (the rule in words, the key to sort by)
RULES: dict[str, tuple[str, Callable[[Cost], Any]]] = {
    "waste": (
        "least time idle or recomputing (in bands of 10%), then least context parallel, "
        "then fewest bytes sent",
        lambda cost: (_waste_band(cost), cost.layout.context, cost.sent_bytes, cost.peak_bytes),
    ),
    "traffic": ("fewest bytes sent", lambda cost: (cost.sent_bytes, cost.waste, cost.peak_bytes)),
    "memory": ("lowest peak", lambda cost: (cost.peak_bytes, cost.waste, cost.sent_bytes)),
}
SPEED = "speed"
RANKINGS = (SPEED, *RULES)


def search(
    job: Job,
    gpus: int,
    device: str | float | Cluster,
    *,
    rank_by: str = "waste",
    node: int = NODE,
    reserve: float | None = None,
) -> Plan:
    """The layouts of `job` on exactly `gpus` devices that fit, best first, and the tight ones.

    device: a GPU's name, a size such as "24GiB", a number of bytes, or a `Cluster`.
    rank_by: "waste", "traffic", "memory", or, for a named GPU or a cluster, "speed".
    node: the devices in one machine. A tensor-parallel group stays inside one.
    reserve: a share of the memory to keep free, in place of the model of what a GPU adds.
    """
    cluster = device if isinstance(device, Cluster) else None
    gpus, node = _checked(job, gpus, cluster.node if cluster else node)
    one_of("rank_by", rank_by, RANKINGS)
    gpu = read_device(device.device if isinstance(device, Cluster) else device, reserve)
    if not cluster and (gpu.name in GPUS or rank_by == SPEED):
        cluster = Cluster(device, node)  # type: ignore[arg-type]
    splits = list(all_splits(job, gpus, node, selective=rank_by == SPEED))
    found = ranked(job, splits, gpu, cluster, rank_by)
    rule = RULE if rank_by == SPEED else RULES[rank_by][0]
    fits = [cost for cost in found if cost.fit(gpu) == FITS]
    tight = tuple(found[len(fits) :])
    if fits:
        return Plan(job, gpus, gpu, rule, fits, cluster=cluster, tight=tight)
    closest = min((Cost(job, split) for split in splits), key=RULES["memory"][1], default=None)
    fewest, advice = _fewest(job, gpu, node), _savings(job, gpus, node, gpu)
    return Plan(job, gpus, gpu, rule, [], closest, fewest, cluster, tight=tight, savings=advice)


def ranked(
    job: Job,
    splits: Iterable[Layout],
    device: Device,
    cluster: Cluster | None,
    rank_by: str,
    allows: Allows = lambda layout: True,
) -> list[Cost]:
    """Whatever the rule, a tight layout comes after all that fit."""
    splits = filter(allows, splits)
    if cluster and rank_by == SPEED:
        return by_speed(job, splits, device, cluster, allows)
    key = RULES[rank_by][1]
    found = (_choose_microbatch(job, split, device, rank_by) for split in splits)
    return sorted(filter(None, found), key=lambda cost: (cost.fit(device) != FITS, key(cost)))


def _savings(job: Job, gpus: int, node: int, device: Device) -> tuple[Saving, ...]:
    """Tries the meshes with the most data parallel, since a fine-tune rarely uses others."""
    meshes = sorted(_meshes(job, gpus, node), key=lambda mesh: (-mesh[1], mesh[0]))[:2]
    return savings(job, device, lambda changed: _leanest(changed, meshes))


def layouts(job: Job, gpus: int, *, node: int = NODE) -> Iterator[Layout]:
    """Each layout of a search by bytes, with every microbatch size, whether or not it fits."""
    for split in all_splits(job, *_checked(job, gpus, node)):
        for microbatch in divisors(job.batch_on(split.devices) // split.data):
            layout = dataclasses.replace(split, microbatch=microbatch)
            if not objection(job, layout):
                yield layout


def _checked(job: Job, gpus: int, node: int) -> tuple[int, int]:
    if not isinstance(job, Job):
        raise PlanError('The first argument must be a Job, such as Job("7B", seq=2048).')
    return whole("gpus", gpus, MOST_DEVICES), whole("node", node)


def _meshes(job: Job, gpus: int, node: int) -> Iterator[Mesh]:
    for tensor in tensor_degrees(job.shape):
        # A group that does not divide the node would straddle two, unless there is only one.
        if gpus % tensor or (gpus > node and node % tensor):
            continue
        for pipeline in divisors(gpus // tensor):
            if pipeline > len(job.shape.blocks):
                break
            replicas = gpus // (tensor * pipeline)
            for context in divisors(replicas):
                if job.seq % context == 0 and job.batch_on(gpus) % (replicas // context) == 0:
                    yield pipeline, replicas // context, context, tensor


def all_splits(job: Job, gpus: int, node: int, selective: bool = False) -> Iterator[Layout]:
    """The valid layouts with microbatches of one sequence."""
    for mesh in _meshes(job, gpus, node):
        yield from _splits_on(job, mesh, selective=selective)


def _leanest(job: Job, meshes: Iterable[Mesh]) -> Iterator[Layout]:
    return (split for mesh in meshes for split in _splits_on(job, mesh, lean=True))


def _splits_on(
    job: Job, mesh: Mesh, lean: bool = False, selective: bool = False
) -> Iterator[Layout]:
    """The layouts on one mesh. If `lean`, only those that might have its lowest peak."""
    pipeline, data, context, tensor = mesh
    replicas = data * context
    # With nobody to share with, FSDP still casts the weights, or keeps them on the CPU.
    alone = [0, 3] if job.offload else [0]
    zeros = [3] if job.precision == FSDP_MIXED else range(lean, 4) if replicas > 1 else alone
    experts = [e for e in divisors(job.shape.experts or 1) if replicas % e == 0]
    # Tensor parallel splits either the blocks alone, or all that it can.
    styles = [(False, False)]
    if tensor > 1:
        styles.append((True, job.seq % (context * tensor) == 0))
    recomputes = ["none", "selective", "full"] if selective else ["none", "full"]
    if lean:
        experts, styles, recomputes = experts[-1:], styles[-1:], recomputes[-1:]
    for zero, expert, style, recompute in itertools.product(zeros, experts, styles, recomputes):
        layout = Layout(
            data=data,
            zero=zero,
            tensor=tensor,
            pipeline=pipeline,
            context=context,
            expert=expert,
            microbatch=1,
            recompute=recompute,
            vocab_parallel=style[0],
            sequence_parallel=style[1],
            # A pipeline's backward leaves the weights whole, so resharding saves little there.
            reshard=zero < 3 or pipeline == 1,
            stages=balance(len(job.shape.blocks), pipeline),
        )
        variants = [layout]
        if job.offload:  # then the gathered embedding and head are a large part of what is left
            variants.append(dataclasses.replace(layout, separate_ends=True))
        yield from (variant for variant in variants if not objection(job, variant))


def _choose_microbatch(job: Job, split: Layout, device: Device, rank_by: str) -> Cost | None:
    """In a pipeline, one sequence, which idles least. Otherwise the most that fit."""
    best = Cost(job, split)
    if (verdict := best.fit(device)) == NO:
        return None
    if verdict == FITS and split.pipeline == 1 and rank_by != "memory":
        sizes = divisors(best.microbatches)[1:]
        while sizes:  # a binary search
            middle = len(sizes) // 2
            larger = Cost(job, dataclasses.replace(split, microbatch=sizes[middle]))
            if larger.fit(device) == FITS:
                best, sizes = larger, sizes[middle + 1 :]
            else:
                sizes = sizes[:middle]
    return best


def _fewest(job: Job, device: Device, node: int) -> Cost | None:
    """The best layout on the fewest devices that fit, if any number does."""
    shape, sizes, usable = job.shape, job.sizes, device.usable
    tensors = [t for t in tensor_degrees(shape) if t <= node]
    dense = [
        int(sum(w.numel * w.packing for w in b.weights if not w.per_expert)) for b in shape.blocks
    ]
    smallest = min(dense)
    # However many devices share the states, each needs one block's weights, and the next one's.
    if 2 * sizes.compute * max(dense) // max(tensors) > usable:
        return None

    def hopeful(mesh: Mesh) -> bool:
        """Whether a stage's weights fit, which a pipeline keeps whole, with a block's gradients."""
        pipeline, _, _, tensor = mesh
        blocks = ceil_div(len(dense), pipeline) if pipeline > 1 else 1
        return (blocks + 1) * smallest * sizes.compute // tensor <= usable

    def fitting(splits: Iterable[Layout]) -> Iterator[Cost]:
        return (cost for split in splits if (cost := Cost(job, split)).fit(device) == FITS)

    def enough(gpus: int) -> bool:
        return any(fitting(_leanest(job, filter(hopeful, _meshes(job, gpus, node)))))

    least = 1 if job.offload else ceil_div(Cost(job, Layout()).states.total, usable)
    counts: Iterable[int]
    if job.batch:
        products = {1}
        for degrees in tensors, range(1, len(dense) + 1), divisors(job.seq), divisors(job.batch):
            products = {n * k for n in products for k in degrees if n * k <= MOST_DEVICES}
        counts = sorted(n for n in products if n >= least)
    else:  # the batch grows with the devices, so any count has layouts: first find one that fits
        doublings = (max(tensors) << k for k in range(MOST_DEVICES.bit_length()))
        counts = range(least, 1 + next((n for n in doublings if n >= least and enough(n)), 0))
    if gpus := next(filter(enough, counts), None):
        return min(fitting(all_splits(job, gpus, node)), key=RULES["waste"][1])
    return None
