"""Refuses a collective whose buffers do not fit its group's size, as a real backend would."""

from typing import Any

from shardlab.calls.call import Call
from shardlab.calls.describe import tensors_on_side


def require_right_sizes(call: Call, arguments: dict[str, Any]) -> None:
    outputs, inputs = tensors_on_side("output", arguments), tensors_on_side("input", arguments)
    size = len(call.ranks)
    is_root = call.peer == call.rank
    if call.op == "all_gather" or (call.op == "gather" and is_root):
        _require_a_part_each(call, "output", outputs, "input", inputs)
    elif call.op == "reduce_scatter" or (call.op == "scatter" and is_root):
        _require_a_part_each(call, "input", inputs, "output", outputs)
    elif call.op == "all_to_all":
        for side, tensors in ("output", outputs), ("input", inputs):
            splits = arguments.get(f"{side}_split_sizes")
            if splits is None:  # a list of tensors
                fits = len(tensors) == size
            elif splits:
                fits = len(splits) == size and sum(splits) == len(tensors[0])
            else:
                fits = len(tensors[0]) % size == 0
            if not fits:
                raise ValueError(
                    f"The {side} of `all_to_all` does not divide into one part for each of the "
                    f"group's {size:,} ranks. Work its size out from the size of the group."
                )


def _require_a_part_each(
    call: Call, whole_name: str, whole: list[Any], part_name: str, part: list[Any]
) -> None:
    in_whole, in_part = (sum(tensor.numel() for tensor in side) for side in (whole, part))
    if in_whole != in_part * len(call.ranks):
        raise ValueError(
            f"The {part_name} of `{call.op}` has {in_part:,} elements and the group has "
            f"{len(call.ranks):,} ranks, so the {whole_name} needs "
            f"{in_part * len(call.ranks):,} elements. It has {in_whole:,}."
        )
