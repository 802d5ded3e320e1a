"""Turns the arguments of one of torch's communication operators into a `Call`."""

import math
from typing import Any

import torch
import torch.distributed as dist

from shardlab import torch_private
from shardlab.calls.call import Call, Site
from shardlab.calls.ring import ring_sends

# operator: (our name for it, the argument whose sizes the ranks must agree on)
OPERATORS = {
    "allreduce_": ("all_reduce", "tensors"),
    "allreduce_coalesced_": ("all_reduce", "tensors"),
    "allgather_": ("all_gather", "input_tensors"),
    "_allgather_base_": ("all_gather", "input_tensor"),
    "allgather_coalesced_": ("all_gather", "input_list"),
    "allgather_into_tensor_coalesced_": ("all_gather", "inputs"),
    "reduce_scatter_": ("reduce_scatter", "input_tensors"),
    "_reduce_scatter_base_": ("reduce_scatter", "input_tensor"),
    "reduce_scatter_tensor_coalesced_": ("reduce_scatter", "inputs"),
    "alltoall_": ("all_to_all", "input_tensors"),
    "alltoall_base_": ("all_to_all", "input"),
    "broadcast_": ("broadcast", "tensors"),
    "reduce_": ("reduce", "tensors"),
    "gather_": ("gather", "input_tensors"),
    "gather_into_tensor_": ("gather", "input_tensor"),  # from torch 2.14
    "scatter_": ("scatter", "output_tensors"),
    "send": ("send", "tensors"),
    "recv_": ("recv", "tensors"),
    "recv_any_source_": ("recv", "tensors"),
    "barrier": ("barrier", ""),
    "monitored_barrier_": ("monitored_barrier", ""),
}
IN_PLACE = ("all_reduce", "reduce", "broadcast")
_SCALARS = frozenset({int, float, bool, type(None)})


def tensors_in(*values: Any) -> list[torch.Tensor]:
    """The tensors in an operator's arguments or result, however its lists are nested."""
    found = []
    for value in values:
        if type(value) in _SCALARS:  # the quicker question
            continue
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            found += tensors_in(*value)
    return found


def payload(operator: str, arguments: dict[str, Any]) -> list[torch.Tensor]:
    """The tensors that a call is about."""
    return tensors_in(arguments.get(OPERATORS.get(operator, ("", ""))[1]))


def tensors_on_side(side: str, arguments: dict[str, Any]) -> list[torch.Tensor]:
    """The tensors on the "input" or the "output" side. A call that works in place has neither."""
    return tensors_in([value for name, value in arguments.items() if name.startswith(side)])


def read_and_filled(call: Call, arguments: dict[str, Any]) -> tuple[list[str], list[str]]:
    """The names of the arguments that the call only reads, and of those that it writes."""
    if call.op == "send" or (call.op == "broadcast" and call.peer == call.rank):
        return ["tensors"], []
    return (
        [name for name in arguments if name.startswith("input")],
        [name for name in arguments if name.startswith("output") or name == "tensors"],
    )


def describe(operator: str, arguments: dict[str, Any], serial: int, site: Site | None) -> Call:
    op = OPERATORS.get(operator, (operator,))[0]
    group = torch_private.unbox_group(arguments["process_group"])
    ranks = _members(group)
    rank = ranks[group.rank()]
    tensors = payload(operator, arguments)
    sizes = tuple(tensor.numel() for tensor in tensors)
    nbytes = sum(tensor.numel() * tensor.element_size() for tensor in tensors)
    whole_bytes = nbytes * (len(ranks) if op in ("all_gather", "gather", "scatter") else 1)
    peer = _peer(arguments, ranks)
    expects: tuple[int, ...] = ()

    sends: tuple[tuple[int, int], ...] | None = ()
    if operator not in OPERATORS or any(tensor.is_sparse for tensor in tensors):
        sends = None
    elif op == "all_to_all":
        sizes, expects = _exchange(arguments, "input", ranks), _exchange(arguments, "output", ranks)
        width = tensors[0].element_size()
        sends = tuple((to, size * width) for to, size in zip(ranks, sizes, strict=False))
    elif op in ("send", "gather") and peer is not None:
        sends = ((peer, nbytes),)
    elif op == "scatter" and rank == peer:
        sends = tuple((to, nbytes) for to in ranks)
    elif op in (*IN_PLACE, "all_gather", "reduce_scatter"):
        sends = ring_sends(op, whole_bytes, rank, ranks, peer)

    reduce_op = arguments.get("reduce_op")
    is_strided = op in IN_PLACE and not tensors[0].is_sparse and not tensors[0].is_contiguous()
    return Call(
        op=op,
        rank=rank,
        group=group.group_name,
        ranks=ranks,
        nbytes=whole_bytes,
        dtype=", ".join(dict.fromkeys(str(t.dtype).removeprefix("torch.") for t in tensors)),
        peer=peer,
        tag=arguments.get("tag", 0),
        reduce_op="" if reduce_op is None else torch_private.reduce_op_name(reduce_op),
        sends=sends and tuple((to, sent) for to, sent in sends if to != rank and sent),
        sizes=sizes,
        expects=expects,
        form="allgather_" if operator == "_allgather_base_" else operator,  # gloo treats them alike
        layout=tensors[0].stride() if is_strided else (),
        serial=serial,
        site=site,
    )


def _members(group: dist.ProcessGroup) -> tuple[int, ...]:
    try:
        return tuple(dist.get_process_group_ranks(group))
    except KeyError:  # a group made without torch.distributed's book-keeping
        return tuple(range(group.size()))


def _peer(arguments: dict[str, Any], ranks: tuple[int, ...]) -> int | None:
    for name in ("dst", "src", "root_rank"):
        if name in arguments:
            if not 0 <= arguments[name] < len(ranks):
                raise ValueError(
                    f"There is no rank {arguments[name]}: this group's ranks run from 0 to "
                    f"{len(ranks) - 1}. In a ring, wrap around with `% dist.get_world_size()`."
                )
            return ranks[arguments[name]]
    return None


def _exchange(arguments: dict[str, Any], side: str, ranks: tuple[int, ...]) -> tuple[int, ...]:
    """The elements for each member on one side, "input" or "output", of an all-to-all."""
    if side not in arguments:
        return tuple(tensor.numel() for tensor in arguments[f"{side}_tensors"])
    tensor, rows = arguments[side], arguments[f"{side}_split_sizes"]
    if not rows:
        return (tensor.numel() // len(ranks),) * len(ranks)
    return tuple(count * math.prod(tensor.shape[1:]) for count in rows)
