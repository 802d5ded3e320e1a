"""Words a launch's diagnosis for a script, and adds what only a script needs to be told."""

import re

from shardcore.wording import paragraphs
from shardlab.errors import LaunchError, RankError
from shardlab.formatting import name_ranks
from shardlab.ranks.protocol import Raised
from shardlab.run import gpu_lines
from shardlab.run.protocol import Quit
from shardlab.run.sources import Source
from shardlab.run.supervision import ScriptState

_FOR_A_SCRIPT = {
    "`launch` has already set up the default group. Remove `init_process_group`.": (
        "Call `init_process_group` once, before anything that sets up a group by itself, such as "
        "`init_device_mesh` or `Accelerator`."
    ),
    "Run the cell again.": "Run the command again.",
}
_NEEDS_A_GPU = re.compile(
    r"not compiled with CUDA|not linked with support for cuda|'_cuda_\w+'|No CUDA GPUs"
    r"|no NVIDIA driver|NCCL built in|no GPUs found|'CUDA' backend|'nccl'|on a CUDA device"
    r"|accelerator support|Cannot access accelerator|must be an accelerator|device_ids and"
    r"|dummy base class|number of accelerators available|libcudart|Expected a cuda device"
)
_NO_RULE_FOR_ATTENTION = re.compile(r"_scaled_dot_product_flash_attention_for_cpu.*strategy")
_ATTENTION = """\
`scaled_dot_product_attention` was given DTensors. DTensor has sharding rules for the attention
kernels of GPUs, but none for the CPU's flash attention. If the inputs are sharded by head or by
batch, each rank can attend with its own shards. Call this function in place of torch's, with the
same arguments. It works on GPUs too.

    def attend_locally(q, k, v, **options):
        from torch.distributed.tensor import DTensor

        shards = q.to_local(), k.to_local(), v.to_local()
        output = torch.nn.functional.scaled_dot_product_attention(*shards, **options)
        return DTensor.from_local(output, q.device_mesh, q.placements)"""
_FSDP1 = """\
`FullyShardedDataParallel` looks for a GPU unless it is told otherwise. To run it on the CPU, pass
it `device_id=torch.device("cpu")`. Its successor, `fully_shard`, needs no such argument."""


def failure(
    error: LaunchError, state: ScriptState, sources: list[Source], device: str
) -> tuple[int, str]:
    """The command's exit status, and its message."""
    raised = state.outcomes.get(error.rank) if isinstance(error, RankError) else None
    if isinstance(raised, Quit):
        alike = [rank for rank, outcome in state.outcomes.items() if outcome == raised]
        heading = f"{name_ranks(alike).capitalize()} exited with status {raised.status}."
        message = "\n  ".join(filter(None, [heading, raised.traceback]))
        return raised.status, paragraphs(
            message, _advice_if_left_at_gpu_check(state, sources, device)
        )
    message = f"{type(error).__name__}: {error}"
    for for_a_cell, for_a_script in _FOR_A_SCRIPT.items():
        message = message.replace(for_a_cell, for_a_script)
    if not isinstance(raised, Raised):
        return 1, message
    if _NO_RULE_FOR_ATTENTION.search(raised.traceback):
        return 1, paragraphs(message, _ATTENTION)
    if "FSDP needs a non-CPU accelerator" in raised.message:
        return 1, paragraphs(message, _FSDP1)
    if device == "cpu":
        changes = gpu_lines.find_changes(sources, first=state.left_at)
        failed_at_one = bool(changes) and changes[0].is_at(state.left_at)
        if failed_at_one or _NEEDS_A_GPU.search(raised.message):
            return 1, paragraphs(message, gpu_lines.advice(changes))
    return 1, paragraphs(message, _advice_if_left_at_gpu_check(state, sources, device))


def notes(state: ScriptState, sources: list[Source], device: str) -> str:
    """For a run in which every rank succeeded."""
    if device != "cpu":
        return ""
    return paragraphs(
        state.message_order.note(), _advice_if_left_at_gpu_check(state, sources, device)
    )


def _advice_if_left_at_gpu_check(state: ScriptState, sources: list[Source], device: str) -> str:
    """Many examples count the GPUs first, and leave if there are too few."""
    if device != "cpu" or state.joins.total() or not state.left_at:
        return ""
    return gpu_lines.advice_after_leaving(sources, state.left_at)
