"""DeepSpeed's ZeRO. Its tensor and pipeline parallel need changes to the model, so are left out."""

import json
from typing import Any

from shardlab.plan.command.frameworks.interface import Machines, Setup, duties_of_a_script, torchrun
from shardlab.plan.costs import Cost
from shardlab.plan.inputs import PlanError
from shardlab.plan.job import Job
from shardlab.plan.layout import Layout

FILE = "deepspeed.json"


def as_run(job: Job, machines: Machines) -> Job:
    """Its 16-bit training is the ZeRO paper's, with fp32 master weights."""
    if job.optimizer != "adam" or job.four_bit:
        raise PlanError(
            "DeepSpeed has neither 8-bit Adam nor a 4-bit base of its own. Use --export accelerate."
        )
    return job if job.precision == "fp32" else job.changed(precision="mixed")


def can_run(job: Job, layout: Layout) -> bool:
    """Its stages 0 and 1 keep more copies of the gradients than the planner's do."""
    is_plain = layout.devices == layout.data and layout.expert == layout.replicate == 1
    return is_plain and layout.recompute != "selective" and (layout.zero > 1 or layout.data == 1)


def setup(cost: Cost, machines: Machines) -> Setup:
    job, layout = cost.job, cost.layout
    # Its default buffers take gigabytes. The plan counts buffers of one block.
    block = max(sum(weight.numel for weight in each.weights) for each in job.shape.kinds_of_block)
    zero: dict[str, Any] = {"stage": max(layout.zero, 2), "reduce_bucket_size": block}
    if layout.zero == 3:
        zero["stage3_prefetch_bucket_size"] = block
        zero["stage3_max_live_parameters"] = zero["stage3_max_reuse_distance"] = 2 * block
        zero["sub_group_size"] = block
    else:
        zero["allgather_bucket_size"] = block
    if job.offload:
        parts = ("optimizer", "param") if layout.zero == 3 else ("optimizer",)
        zero |= {f"offload_{part}": {"device": "cpu", "pin_memory": True} for part in parts}
    settings: dict[str, Any] = {
        "train_batch_size": job.batch_on(layout.devices),
        "train_micro_batch_size_per_gpu": layout.microbatch,
        "gradient_accumulation_steps": cost.microbatches,
        "optimizer": {"type": "AdamW", "params": {"lr": 1e-5}},
        "zero_optimization": zero,
    }
    if job.precision != "fp32":
        settings[machines.half] = {"enabled": True}
    duties = [
        f'Pass config="{FILE}" to deepspeed.initialize, and choose a learning rate in that file.',
        *duties_of_a_script(cost),
    ]
    if layout.zero == 3:
        duties.append("Build the model under deepspeed.zero.Init, so that no GPU holds all of it.")
    return Setup(FILE, json.dumps(settings, indent=2), f"{torchrun(machines)} train.py", duties)
