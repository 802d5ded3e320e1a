"""The three functions that describe a framework, and the parts that frameworks share."""

from typing import NamedTuple, Protocol

from shardlab.plan.costs import Cost
from shardlab.plan.job import Job
from shardlab.plan.layout import Layout


class Machines(NamedTuple):
    nodes: int
    gpus_each: int
    half: str  # the 16-bit format of their GPUs: "bf16" or "fp16"


class Setup(NamedTuple):
    file: str
    settings: str  # the file's text
    command: str
    duties: list[str]  # what the settings cannot say, and the user must see to


class Framework(Protocol):
    def as_run(self, job: Job, machines: Machines) -> Job:
        """The job in the number formats that the framework really uses, or a `PlanError`."""

    def can_run(self, job: Job, layout: Layout) -> bool: ...

    def setup(self, cost: Cost, machines: Machines) -> Setup: ...


def torchrun(machines: Machines) -> str:
    command = f"torchrun --nproc-per-node={machines.gpus_each}"
    if machines.nodes == 1:
        return f"{command} --standalone"
    return (
        f'{command} --nnodes={machines.nodes} --node-rank="$NODE_RANK" --master-addr="$MASTER_ADDR"'
    )


def duties_of_a_script(cost: Cost) -> list[str]:
    """For the frameworks that wrap a training script, and leave the model and the loss to it."""
    job, microbatch = cost.job, cost.layout.microbatch
    attention = "sdpa" if job.attention == "flash" else "eager"
    duties = {
        f"Give each GPU batches of {microbatch} × {job.seq:,} tokens.": True,
        f'Load the model with attn_implementation="{attention}".': True,
        "Call model.gradient_checkpointing_enable().": cost.layout.recompute == "full",
        "Load the base model in NF4, with double quantisation.": job.four_bit,
        f'Add peft\'s LoRA, with r={job.lora} and target_modules="all-linear".': job.lora,
        "Compute the output layer and the loss in 8 checkpointed chunks.": job.chunked_loss,
        "Use fused kernels for RMSNorm and SwiGLU, such as Liger's.": job.fused,
    }
    return [duty for duty, applies in duties.items() if applies]
