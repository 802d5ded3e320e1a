"""One way to split a job over devices, and the rules that it must keep."""

import functools
from dataclasses import dataclass

from shardlab.plan.arithmetic import divisors
from shardlab.plan.inputs import PlanError, one_of, whole
from shardlab.plan.job import FSDP_MIXED, Job
from shardlab.plan.reading.shape import Shape

RECOMPUTES = ("none", "selective", "full")
DEGREES = ("data", "tensor", "pipeline", "context", "expert")
COUNTS = (*DEGREES, "microbatch", "interleave", "replicate")  # the fields that are 1 or more


@dataclass(frozen=True, kw_only=True)
class Layout:
    """A split over `pipeline × data × context × tensor` devices, numbered in that order.

    data: how many groups of devices share out the batch.
    zero: what they shard. 0 is DDP, 1 the optimizer's states, 2 the gradients too, and 3 is FSDP.
    tensor: how many devices split each block's matrices.
    pipeline: how many devices the blocks are dealt to, as stages under 1F1B.
    context: how many devices split each sequence. They shard the states with `data`.
    expert: over how many of the `data × context` devices the experts are spread.
    microbatch: the sequences in one pass. By default 1 in a pipeline, else a rank's whole share.
    recompute: "none", "full" for each block, or "selective" for every other linear layer.
    vocab_parallel: whether tensor parallel splits the embedding, the head and the loss too.
    sequence_parallel: whether it also splits the norms and the residual stream, by token.
    reshard: FSDP's `reshard_after_forward`, which frees a block's weights until backward.
    stages: the blocks on each device of the pipeline. By default the ends get fewer.
    interleave: into how many stages each device's blocks are cut, for interleaved 1F1B.
    replicate: HSDP's number of copies, each sharded over its part of `data × context`.
    separate_ends: whether FSDP gathers the embedding and the head separately, each only when it is
        needed. Otherwise both are the root module's, which stays gathered for the whole pass.
    """

    data: int = 1
    zero: int = 0
    tensor: int = 1
    pipeline: int = 1
    context: int = 1
    expert: int = 1
    microbatch: int | None = None
    recompute: str = "none"
    vocab_parallel: bool = False
    sequence_parallel: bool = False
    reshard: bool = True
    stages: tuple[int, ...] | None = None
    interleave: int = 1
    replicate: int = 1
    separate_ends: bool = False

    def __post_init__(self) -> None:
        for name in COUNTS:
            value = getattr(self, name)
            is_default = value is None and name == "microbatch"
            if not (is_default or (type(value) is int and value > 0)):
                object.__setattr__(self, name, whole(name, value))
        one_of("zero", self.zero, range(4))
        object.__setattr__(self, "zero", int(self.zero))
        one_of("recompute", self.recompute, RECOMPUTES)
        if self.stages is not None:
            if not isinstance(self.stages, tuple | list) or len(self.stages) != self.pipeline:
                raise PlanError(
                    f"stages must list the blocks on each of the {self.pipeline} pipeline "
                    f"stage(s), not {self.stages!r}."
                )
            stages = tuple(whole("The number of blocks on a stage", n) for n in self.stages)
            object.__setattr__(self, "stages", stages)

    @property
    def devices(self) -> int:
        return self.pipeline * self.data * self.context * self.tensor

    @property
    def replicas(self) -> int:
        """The devices that compute with the same weights, and so can shard their states."""
        return self.data * self.context

    @property
    def shards(self) -> int:
        """The devices among which one copy of the states is shared."""
        return self.replicas // self.replicate

    def __str__(self) -> str:
        return self.split + (f", microbatch {self.microbatch}" if self.microbatch else "")

    @property
    def split(self) -> str:
        """In words, without the microbatch."""
        words = [f"{name} {degree}" for name in DEGREES if (degree := getattr(self, name)) > 1]
        text = ", ".join(words) or "one device"
        extras = {
            f"ZeRO-{self.zero}": self.zero,
            f"HSDP in {self.replicate} copies": self.replicate > 1,
            f"interleave {self.interleave}": self.interleave > 1,
            "no reshard": self.zero == 3 and not self.reshard,
            "separate ends": self.separate_ends,
            "vocab parallel": self.vocab_parallel and not self.sequence_parallel,
            "sequence parallel": self.sequence_parallel,
            f"{self.recompute} recompute": self.recompute != "none",
        }
        return ", ".join([text, *(name for name, applies in extras.items() if applies)])


@functools.cache
def balance(blocks: int, stages: int) -> tuple[int, ...]:
    """The blocks on each stage: 70 on 12 gives 5, 6, ..., 6, 5.

    The two ends are the last to get a spare block, since they hold the embedding and the head.
    Late stages get one before early ones, which have more microbatches in flight.
    """
    each, spare = divmod(blocks, stages)
    longer = range(stages - 1 - spare, stages - 1)
    return tuple(each + (stage in longer) for stage in range(stages))


@functools.lru_cache(maxsize=64)
def tensor_degrees(shape: Shape) -> list[int]:
    """Those that give each device whole heads, and an equal part of the MLP."""
    widths = [w for block in shape.kinds_of_block for w in (block.mlp_width, block.expert_width)]
    sizes = (shape.kv_heads, *widths)
    return [t for t in divisors(shape.heads) if all(size % t == 0 for size in sizes)]


def objection(job: Job, layout: Layout, any_schedule: bool = False) -> str | None:
    """Why the job cannot run in this layout, whatever the memory. None if it can."""
    reason = _about_model(job, layout) or _about_batch(job, layout) or _about_options(job, layout)
    return reason or (None if any_schedule else _about_schedule(job, layout))


def _about_model(job: Job, layout: Layout) -> str | None:
    shape, blocks = job.shape, len(job.shape.blocks)
    if layout.tensor not in (allowed := tensor_degrees(shape)):
        return (
            f"A tensor degree of {layout.tensor} must divide the {shape.heads} heads, the "
            f"{shape.kv_heads} key-value heads and the MLP's width. "
            f"Use one of {', '.join(map(str, allowed))}."
        )
    if layout.pipeline > blocks:
        return (
            f"Each of the {layout.pipeline} pipeline stages needs a block, and the model has only "
            f"{blocks}. Use fewer stages."
        )
    if layout.interleave > min(layout.stages or [blocks // layout.pipeline]):
        return f"Interleaving {layout.interleave} stages needs that many blocks on each device."
    if layout.tensor > 1 and any(block.adapter_width for block in shape.kinds_of_block):
        return "torch's tensor parallel cannot split a LoRA layer. Use tensor=1."
    if layout.stages and sum(layout.stages) != blocks:
        return f"The stages hold {sum(layout.stages)} blocks, and must hold the model's {blocks}."
    if layout.expert > 1 and not shape.experts:
        return f"{shape.name} has no experts, so the expert degree must be 1."
    if shape.experts % layout.expert or layout.replicas % layout.expert:
        return (
            f"An expert degree of {layout.expert} must divide both the {shape.experts} experts "
            f"and data × context, which is {layout.replicas}."
        )
    return None


def _about_batch(job: Job, layout: Layout) -> str | None:
    batch = job.batch_on(layout.devices)
    if batch % (layout.data * (layout.microbatch or 1)):
        pieces = f" in microbatches of {layout.microbatch}" if layout.microbatch else ""
        return (
            f"A batch of {batch} does not divide over {layout.data} data-parallel rank(s){pieces}. "
            f"Make it a multiple of {layout.data * (layout.microbatch or 1)}."
        )
    ways = layout.context * (layout.tensor if layout.sequence_parallel else 1)
    if job.seq % ways:
        return f"A sequence of {job.seq} tokens does not split {ways} ways. Change seq or a degree."
    return None


def _about_schedule(job: Job, layout: Layout) -> str | None:
    count = job.batch_on(layout.devices) // (layout.data * (layout.microbatch or 1))
    if layout.interleave > 1 and count % layout.pipeline:
        return (
            f"Interleaving takes the microbatches {layout.pipeline} at a time, and this layout has "
            f"{count}. Change the batch or the microbatch."
        )
    if count < layout.pipeline and job.pipelining == "torch":
        return (
            f"torch's 1F1B needs a microbatch for each of the {layout.pipeline} stages, and this "
            f"layout has {count}. Use a larger batch, smaller microbatches or fewer stages."
        )
    return None


def _about_options(job: Job, layout: Layout) -> str | None:
    if (layout.vocab_parallel or layout.sequence_parallel) and layout.tensor == 1:
        return "vocab_parallel and sequence_parallel need a tensor degree of 2 or more."
    if layout.sequence_parallel and not layout.vocab_parallel:
        return "sequence_parallel needs vocab_parallel=True as well."
    if layout.interleave > 1 and layout.pipeline == 1:
        return "interleave needs a pipeline of 2 or more."
    if layout.replicate > 1 and (layout.zero != 3 or layout.expert > 1):
        return "replicate means HSDP, which needs zero=3 and is not modelled with expert parallel."
    if layout.replicas % layout.replicate:
        return f"replicate must divide data × context, which is {layout.replicas}."
    if layout.separate_ends:
        is_plain = layout.zero == 3 and layout.reshard and layout.pipeline == 1
        if not is_plain or job.shape.tied or job.shape.trained_parameters < job.shape.parameters:
            return (
                "separate_ends is modelled only with zero=3 and reshard=True, outside a pipeline, "
                "for a model that has no tied embedding and no frozen parameters."
            )
    if job.precision == FSDP_MIXED and layout.zero != 3:
        return f'The precision "{FSDP_MIXED}" is FSDP\'s own, so it needs zero=3.'
    if job.offload and (layout.pipeline > 1 or (layout.replicas > 1 and layout.zero < 2)):
        return (
            "Offloading frees each gradient as soon as it is reduced. Under data parallel that "
            "needs zero=2 or zero=3, and it is not modelled in a pipeline."
        )
    if layout.recompute == "selective" and (
        layout.context > 1 or job.shape.experts or job.attention != "flash"
    ):
        return (
            "Selective recomputation is modelled only for dense models with flash attention, and "
            'without context parallel. Use recompute="none" or "full".'
        )
    return None
