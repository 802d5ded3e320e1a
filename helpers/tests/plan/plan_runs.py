"""Trains the course's GPT in any layout that the planner offers, and measures one step.

DDP, FSDP, tensor parallel and the pipeline are torch's own wherever they can be. Nothing here
asks the planner for a number.
"""

import contextlib
from dataclasses import dataclass, field

import torch
import torch.distributed as dist
from plan_layers import FrozenConfig, MixtureConfig, Piece, Splits, keep_part, whole_model
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import Replicate
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    PrepareModuleInput,
    RowwiseParallel,
    loss_parallel,
    parallelize_module,
)
from torch.nn.parallel import DistributedDataParallel

from shardlab import launch, measure
from shardlab.model import GPTConfig, next_token_loss, text_batch
from shardlab.plan import Job, Layout, cost
from shardlab.simulation.tracing.flat_adam import FlatAdam, FlatBucket

LR, STEPS = 1e-3, 3  # DDP settles its buckets in the second step, so the third is measured


@dataclass(frozen=True)
class Case:
    layout: Layout
    batch: int = 8
    config: GPTConfig = field(default_factory=GPTConfig)
    precision: str = "fp32"
    note: str = ""

    def __str__(self):
        extras = [self.note, self.precision != "fp32" and self.precision]
        return ", ".join(filter(None, [self.layout.split, *extras]))

    def planned(self):
        sizes = {"batch": self.batch, "seq": self.config.context, "precision": self.precision}
        return cost(Job(whole_model(self.config), **sizes), self.layout)


def case(batch=8, config=None, precision="fp32", note="", **layout):
    return Case(Layout(**layout), batch, config or GPTConfig(), precision, note)


TIED, MIXTURE = GPTConfig(tied=True, vocab=1024), MixtureConfig(layers=2)
WORDY = GPTConfig(vocab=4096, context=16)  # so that its embedding and head decide the peak
SPLIT = {"vocab_parallel": True, "sequence_parallel": True}
CASES = [
    case(),
    case(recompute="full"),
    case(data=4),
    case(data=4, zero=1),
    case(data=4, zero=2, microbatch=1, note="2 microbatches"),
    case(data=4, zero=3),
    case(data=3, zero=3, batch=12, microbatch=2, note="2 microbatches"),
    case(data=2, zero=3, reshard=False, config=TIED, note="tied"),
    case(data=4, zero=3, recompute="full"),
    case(data=2, zero=3, recompute="selective", batch=16, precision="fsdp-mixed"),
    case(data=3, zero=1, batch=6, precision="mixed"),
    case(data=2, zero=1, batch=4, precision="megatron"),
    case(data=4, zero=3, replicate=2, microbatch=1),
    case(data=2, zero=3, config=FrozenConfig(), note="embedding and two blocks frozen"),
    case(data=4, zero=3, separate_ends=True, recompute="full", config=WORDY, note="large ends"),
    case(tensor=4),
    case(tensor=2, recompute="full", vocab_parallel=True, config=TIED, note="tied"),
    case(tensor=4, **SPLIT),
    case(tensor=2, recompute="selective"),
    case(tensor=2, recompute="selective", **SPLIT),
    case(pipeline=4),
    case(pipeline=3, stages=(1, 2, 1), microbatch=2, note="uneven"),
    case(pipeline=2, microbatch=2, config=TIED, note="tied"),
    case(context=4, zero=1),
    case(data=4, expert=4, config=MIXTURE),
    case(data=4, expert=2, zero=1, recompute="full", config=MIXTURE),
    case(data=2, tensor=2, zero=3),
    case(data=2, pipeline=2, zero=3, reshard=False),
    case(data=2, tensor=2, pipeline=2, zero=3, microbatch=2, batch=16),
    case(context=2, tensor=2, pipeline=2, zero=1, recompute="full", microbatch=2, **SPLIT),
]
TENSOR_PLAN = {
    "attention": PrepareModuleInput(input_layouts=Replicate(), desired_input_layouts=Replicate()),
    **{name: ColwiseParallel() for name in ("attention.query", "attention.key", "attention.value")},
    "attention.out": RowwiseParallel(),
    "mlp.up": ColwiseParallel(),
    "mlp.down": RowwiseParallel(),
}


class Trainer:
    """One rank's part of a case. `layout` has its microbatch and stages filled in."""

    def __init__(self, case, layout):
        self.case, self.layout = case, layout
        self.mesh = self._mesh(replica=layout.replicas)
        self.microbatches = case.batch // (layout.data * layout.microbatch)
        alone = layout.replicas == 1 and case.precision == "fp32"
        by_hand = layout.context > 1 or layout.vocab_parallel
        by_hand |= layout.tensor > 1 and not (alone or layout.zero == 3)
        self.piece = self.model = self._piece(by_hand)
        if layout.tensor > 1 and not by_hand:
            for block in self.piece.blocks:
                parallelize_module(block, self.mesh["tensor"], TENSOR_PLAN)

        self.flat = None
        if layout.zero == 3:
            self._fully_shard()
        elif layout.zero == 0 and layout.devices == layout.data > 1 and layout.expert == 1:
            self.model = DistributedDataParallel(self.piece, gradient_as_bucket_view=True)
        elif not alone:
            self.flat = self._flat_adam()
        self.optimizer = self.flat or self._fused_adam()

        self.stage = None
        if layout.pipeline > 1:
            group = self.mesh.get_group("pipeline")
            cpu = torch.device("cpu")
            self.stage = PipelineStage(self.model, group.rank(), group.size(), cpu, group=group)
            self.schedule = Schedule1F1B(
                self.stage, self.microbatches, self._loss, scale_grads=False
            )

    def _mesh(self, **replicas):
        sizes = {"pipeline": self.layout.pipeline, **replicas, "tensor": self.layout.tensor}
        return init_device_mesh("cpu", tuple(sizes.values()), mesh_dim_names=tuple(sizes))

    def _piece(self, by_hand):
        layout, splits = self.layout, None
        if by_hand:
            splits = Splits(
                self.mesh.get_group("tensor") if layout.tensor > 1 else None,
                self._mesh(data=layout.data, context=layout.context).get_group("context")
                if layout.context > 1
                else None,
                layout.vocab_parallel,
                layout.sequence_parallel,
                self.case.config.context // layout.context,
            )
        model = whole_model(self.case.config)
        if self.case.precision in ("mixed", "megatron"):
            model.bfloat16()
        index = self.mesh.get_local_rank("pipeline")
        start = sum(layout.stages[:index])
        piece = Piece(model, start, start + layout.stages[index], splits, layout.recompute)
        self.expert_copies = self.mesh.get_group("replica")
        if layout.expert > 1:
            mesh = self._mesh(copy=layout.replicas // layout.expert, expert=layout.expert)
            self.expert_copies = mesh.get_group("copy")
            for block in piece.blocks:
                block.mlp.group = mesh.get_group("expert")
                for name in "up", "down":
                    keep_part(block.mlp.experts, name, 0, block.mlp.group)
        return piece

    def _fully_shard(self):
        options = {"mesh": self.mesh["replica"]}
        if self.layout.replicate > 1:
            sizes = {"copy": self.layout.replicate, "shard": self.layout.shards}
            options["mesh"] = self._mesh(**sizes)["copy", "shard"]
        if self.case.precision == "fsdp-mixed":
            options["mp_policy"] = MixedPrecisionPolicy(torch.bfloat16, torch.float32)
        for block in self.piece.blocks:
            fully_shard(block, reshard_after_forward=self.layout.reshard, **options)
        if self.layout.separate_ends:
            fully_shard(self.piece.tokens, **options)
            fully_shard(self.piece.positions, **options)
            fully_shard([self.piece.norm, self.piece.head], reshard_after_forward=False, **options)
        fully_shard(self.piece, **options)

    def _flat_adam(self):
        units = {}
        for name, parameter in self.piece.named_parameters():
            unit = name.split(".")[1] if name.startswith("blocks") else "root"
            units.setdefault((unit, "experts" in name), []).append(parameter)
        dtype = torch.bfloat16 if self.case.precision == "mixed" else torch.float32
        groups = self.mesh.get_group("replica"), self.expert_copies
        self.buckets = [
            FlatBucket(parameters, groups[of_experts], self.layout.zero, dtype)
            for (_, of_experts), parameters in units.items()
        ]
        return FlatAdam(self.buckets, self.layout.replicas, LR)

    def _fused_adam(self):
        groups = {}  # one fused call cannot mix meshes
        for parameter in self.piece.parameters():
            groups.setdefault(getattr(parameter, "device_mesh", None), []).append(parameter)
        return torch.optim.Adam([{"params": group} for group in groups.values()], LR, fused=True)

    def _loss(self, logits, targets):
        return self.piece.loss(logits, targets) / self.microbatches

    def own_batch(self, step):
        data, context = divmod(self.mesh.get_local_rank("replica"), self.layout.context)
        return [
            part.chunk(self.layout.data)[data].chunk(self.layout.context, 1)[context].contiguous()
            for part in text_batch(step, self.case.batch, self.case.config.context)
        ]

    @loss_parallel()
    def step(self, inputs, targets):
        """Returns this rank's loss, or None on a stage that has none."""
        self.optimizer.zero_grad()
        losses = []
        if self.stage:
            given = {"target": targets, "losses": losses} if self.piece.last else {}
            self.schedule.step(*[inputs] * self.piece.first, return_outputs=False, **given)
        else:
            pairs = zip(*(t.chunk(self.microbatches) for t in (inputs, targets)), strict=True)
            for number, (x, y) in enumerate(pairs, 1):
                sync = number == self.microbatches or self.model is self.piece
                with contextlib.nullcontext() if sync else self.model.no_sync():
                    losses.append(self._loss(self.model(x), y))
                    losses[-1].backward()
        self._add_up_copies()
        self.optimizer.step()
        return sum(loss.item() for loss in losses) if losses else None

    def _gradient(self, parameter):
        if not self.flat:
            return getattr(parameter.grad, "to_local", lambda: parameter.grad)()
        bucket = next(b for b in self.buckets if any(p is parameter for p in b.parameters))
        return bucket.gradient_of(parameter)

    @torch.no_grad()
    def _add_up_copies(self):
        if self.layout.sequence_parallel:
            for name, parameter in self.piece.named_parameters():
                if "norm" in name or name.endswith(("out.bias", "down.bias", "positions.weight")):
                    dist.all_reduce(self._gradient(parameter), group=self.mesh.get_group("tensor"))
        if self.case.config.tied and self.stage:
            assert self.layout.pipeline == 2, "a longer pipeline needs a group of its two ends"
            tied = self.piece.tokens if self.piece.first else self.piece.head
            dist.all_reduce(self._gradient(tied.weight), group=self.mesh.get_group("pipeline"))

    def receive_buffers(self):
        tables = (self.stage.args_recv_info, self.stage.grad_recv_info) if self.stage else ()
        infos = (info for table in tables for row in table.values() for info in row)
        return [info.buffer for info in infos if info.buffer is not None]


def by_kind(flat):
    """In this order, so that a master that is a view of the weights counts as weights."""
    return {
        "optimizer": [[adam.state for adam in flat.adams], [b.master for b in flat.buckets]],
        "gradients": [bucket.gradients for bucket in flat.buckets],
        "weights": [bucket.weights for bucket in flat.buckets],
    }


def run_on_rank(case, layout):
    trainer = Trainer(case, layout)
    for step in range(STEPS - 1):
        trainer.step(*trainer.own_batch(step))
    batch, kinds = trainer.own_batch(STEPS - 1), by_kind(trainer.flat) if trainer.flat else {}
    held = kinds if trainer.flat else trainer.optimizer
    with measure(trainer.piece, held, trainer.receive_buffers()) as meter:
        for kind, tensors in kinds.items():
            meter.label(kind, tensors)
        loss = trainer.step(*batch)
    return meter, loss


def one_process_loss(case):
    model = whole_model(case.config)
    optimizer = torch.optim.Adam(model.parameters(), LR)
    for step in range(STEPS):
        optimizer.zero_grad()
        inputs, targets = text_batch(step, case.batch, case.config.context)
        loss = next_token_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
    return loss.item()


def run(case):
    """The plan for a case, each rank's meter, and the loss of the measured step."""
    planned = case.planned()
    results = launch(run_on_rank, case, planned.layout, world_size=case.layout.devices, timeout=600)
    losses = [loss for _, loss in results if loss is not None]
    return planned, [meter for meter, _ in results], sum(losses) / len(losses)


def errors(planned, meters):
    """Planned less measured, where they differ most: in bytes, and for the peak as a share.

    Memory is that of each stage's fullest rank, since Adam does not pad an uneven last shard.
    """
    found = {"states": [], "sent": [], "peak": []}
    for stage in planned.stages:
        own = [meter for meter in meters if planned.ranks[meter.rank] is stage]
        for kind in "weights", "gradients", "optimizer":
            held = max(meter.held_by_kind[kind] for meter in own)
            found["states"].append(getattr(stage.states, kind) - held)
        found["sent"] += [stage.sent_bytes - meter.sent_bytes for meter in own]
        found["peak"].append(stage.peak_bytes / max(meter.peak_bytes for meter in own) - 1)
    return {name: max(values, key=abs) for name, values in found.items()}
