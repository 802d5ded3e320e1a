"""The life of one simulated rank, inside a process that the launcher started."""

import os
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from shardlab import torch_private
from shardlab.calls.tap import tap
from shardlab.ranks.post_mortem import copy_frames
from shardlab.ranks.shipping import ResultPickler, pack_result
from shardlab.simulation import notices, values
from shardlab.simulation.operators import Simulator
from shardlab.simulation.peers import Peers
from shardlab.simulation.stand_ins import StandIns

GPUS_IN_A_MACHINE = 8


def run_simulated(
    fn: Callable[..., Any], args: tuple[Any, ...], world_size: int, ranks: tuple[int, ...]
) -> bytes:
    """The pickled result of `fn`. The launch has one process for each of `ranks`."""
    torch_private.require(torch_private.SIMULATING)
    rank, store = ranks[dist.get_rank()], torch_private.default_store()
    # To leave the real group while a peer is still connecting to it would make that peer fail.
    store.set(f"joined {rank}", "yes")
    store.wait([f"joined {each}" for each in ranks])
    dist.destroy_process_group()
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank % GPUS_IN_A_MACHINE))
    os.environ.update(WORLD_SIZE=str(world_size))
    os.environ.update(LOCAL_WORLD_SIZE=str(min(world_size, GPUS_IN_A_MACHINE)))
    peers, stand_ins = Peers(rank, ranks, store), StandIns()
    notices.forget()
    tap().listeners.append(peers)
    with torch_private.groups_without_peers(rank, world_size), stand_ins.in_place():
        try:
            with Simulator(stand_ins):
                result = fn(*args)
        except BaseException as error:
            peers.stop_waiting()
            copy_frames(error, _MetaPickler)  # for `%debug`
            raise
        peers.finish()
        return pack_result(result, pickler=_MetaPickler)


class _MetaPickler(ResultPickler):
    """A tensor that has no values comes back on the meta device, which says so."""

    def reducer_override(self, value: Any) -> Any:
        is_plain = type(value) in (torch.Tensor, torch.nn.Parameter)
        if is_plain and values.why_unknown([value]):
            return _on_meta, (tuple(value.shape), value.dtype)
        return super().reducer_override(value)


def _on_meta(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, device="meta")
