"""A tiny model, built and trained in the rank server, so that no rank runs torch's code cold.

The first use of FSDP, DTensor or an optimizer fills tables that a fork inherits. It all runs on a
fake process group, which opens no socket.
"""

import contextlib
import functools
import io
import sys
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor

from shardlab import torch_private
from shardlab.meters.meter import measure
from shardlab.model import GPT, GPTConfig, next_token_loss

_CONFIG = GPTConfig(vocab=2, context=2, width=2, heads=1, layers=1)


def rehearse() -> None:
    # Either would start threads. Once autograd has those for an accelerator, it refuses a fork.
    if torch.get_num_threads() > 1 or torch.accelerator.current_accelerator() is not None:
        return
    hook = sys.excepthook
    torch_private.init_fake_process_group(2)
    try:
        # DTensor remembers its decisions by mesh. With this name, no later mesh equals this one.
        mesh = init_device_mesh("cpu", (2,), mesh_dim_names=("shardlab's rehearsal",))
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            _step(_built(mesh))
            with _indexing_lines(), measure():
                _step(_built(mesh))
    finally:
        dist.destroy_process_group()
        sys.excepthook = hook  # joining a group replaces it


@contextlib.contextmanager
def _indexing_lines() -> Iterator[None]:
    """Python 3.11 indexes the lines of each function that runs under a profile hook.

    Without that, tracemalloc searches for the line at each allocation, which more than doubles the
    time of a `torch.load` under `outside_torch`.
    """
    previous = sys.getprofile()
    if sys.version_info < (3, 12):
        sys.setprofile(functools.partial(lambda *_: None))  # of a kind that `unprofiled` leaves on
    try:
        yield
    finally:
        sys.setprofile(previous)


def _built(mesh: DeviceMesh) -> GPT:
    """As a large model is: without memory at first, and then from a checkpoint."""
    file = io.BytesIO()
    torch.save(GPT(_CONFIG).state_dict(), file)
    with torch.device("meta"):
        model = GPT(_CONFIG)
    for part in *model.blocks, model:
        fully_shard(part, mesh=mesh)
    model.to_empty(device="cpu")
    file.seek(0)
    for name, whole in torch.load(file).items():
        weight: Any = model.get_parameter(name).detach()
        shard = distribute_tensor(whole, mesh, [Shard(0)], src_data_rank=None)
        weight.to_local().copy_(shard.to_local())
    return model


def _step(model: GPT) -> None:
    optimizer = torch.optim.Adam(model.parameters())
    tokens = torch.zeros(1, 2, dtype=torch.int64)
    next_token_loss(model(tokens), tokens).backward()
    optimizer.step()
