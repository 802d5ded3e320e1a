"""Hugging Face Accelerate, on one GPU or with FSDP2."""

from shardlab.plan.command.frameworks.interface import Machines, Setup, duties_of_a_script
from shardlab.plan.costs import Cost
from shardlab.plan.inputs import PlanError
from shardlab.plan.job import FSDP_MIXED, Job
from shardlab.plan.layout import Layout

FILE = "accelerate.yaml"


def as_run(job: Job, machines: Machines) -> Job:
    """Its mixed precision keeps fp32 weights, so a 4-bit base goes with plain bf16.

    A GPU without bf16 gets an fp16 base with fp32 adapters, which take the bytes of "mixed".
    """
    is_one_gpu = machines.nodes * machines.gpus_each == 1
    if job.offload and is_one_gpu:
        raise PlanError(
            "Accelerate offloads only under FSDP, which the planner exports for two GPUs or more. "
            "For one GPU, use --export deepspeed."
        )
    if job.offload and job.optimizer != "adam":
        raise PlanError("Accelerate's CPU offload needs torch's own Adam. Use --optimizer adam.")
    if job.precision == "bf16" and machines.half != "bf16":
        raise PlanError("This GPU has no bf16. For fp16, use --precision mixed.")
    if job.precision in ("fp32", "bf16"):
        return job
    if job.four_bit and machines.half != "bf16":
        if not is_one_gpu:
            raise PlanError(
                "The planner exports a sharded 4-bit base only in bf16, which this GPU lacks. "
                "Use --gpus 1, or leave out --four-bit."
            )
        return job.changed(precision="mixed")
    return job.changed(precision="bf16" if job.four_bit else FSDP_MIXED)


def can_run(job: Job, layout: Layout) -> bool:
    """Its DDP holds the gradients twice, which is not the DDP that the planner counts."""
    if job.precision == "mixed":  # fp32 adapters save copies of their inputs, which we do not count
        return layout.recompute == "full"
    is_fsdp = layout.zero == 3 and layout.devices == layout.data and layout.expert == 1
    return (layout.devices == 1 or is_fsdp) and layout.recompute != "selective"


def setup(cost: Cost, machines: Machines) -> Setup:
    job, layout = cost.job, cost.layout
    lines = [
        "compute_environment: LOCAL_MACHINE",
        f"distributed_type: '{'FSDP' if layout.devices > 1 else 'NO'}'",
        f"mixed_precision: '{machines.half if job.precision in (FSDP_MIXED, 'mixed') else 'no'}'",
        f"num_machines: {machines.nodes}",
        f"num_processes: {layout.devices}",
    ]
    if layout.devices > 1:
        lines += [
            "fsdp_config:",
            "  fsdp_version: 2",
            "  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP",
            "  fsdp_reshard_after_forward: true",
            f"  fsdp_offload_params: {str(job.offload).lower()}",
            "  fsdp_cpu_ram_efficient_loading: true",
            "  fsdp_state_dict_type: SHARDED_STATE_DICT",
        ]
    if layout.replicate > 1:
        lines += [
            "parallelism_config:",
            f"  parallelism_config_dp_replicate_size: {layout.replicate}",
            f"  parallelism_config_dp_shard_size: {layout.shards}",
        ]
    command = f"accelerate launch --config_file {FILE}"
    if machines.nodes > 1:
        command += ' --machine_rank "$NODE_RANK" --main_process_ip "$MASTER_ADDR"'
        command += " --main_process_port 29500"
    dtype = {"bf16": "bfloat16", "mixed": "float16"}.get(job.precision, "float32")
    optimizer = "bitsandbytes.optim.AdamW8bit" if job.optimizer != "adam" else "a fused AdamW"
    duties = [
        f"Load the model with dtype=torch.{dtype}, and train it with {optimizer}.",
        *duties_of_a_script(cost),
    ]
    if job.lora and job.precision == "bf16":
        duties.append("Give peft autocast_adapter_dtype=False, so that the adapters stay in bf16.")
    if job.four_bit:
        storage = " and bnb_4bit_quant_storage" if layout.devices > 1 else ""
        duties.append(f"Set bnb_4bit_compute_dtype{storage} to torch.{dtype}.")
    if cost.microbatches > 1:
        duties.append(f"Step the optimizer after every {cost.microbatches} batches.")
        if layout.devices > 1:
            duties.append("Set sync_each_batch=True: under no_sync, FSDP keeps whole gradients.")
    return Setup(FILE, "\n".join(lines), f"{command} train.py", duties)
