"""Lets the script's own `init_process_group` find the other ranks, through a file."""

import datetime
import itertools
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import parse_qs, urlparse

import torch.distributed as dist

from shardlab import torch_private
from shardlab.calls.call import Call
from shardlab.calls.sites import site_of
from shardlab.calls.tap import tap
from shardlab.ranks.environment import store_path
from shardlab.ranks.protocol import RankSpec, Report
from shardlab.run.protocol import JOINING


class Joining:
    def __init__(self, spec: RankSpec, send: Callable[[Report], None]) -> None:
        self._spec, self._send = spec, send
        self._numbers = itertools.count(1)
        self._destroyed: list[dist.ProcessGroup] = []

    def install(self) -> None:
        torch_private.replace_rendezvous(self._rendezvous)
        torch_private.wrap_destroy_process_group(self._destroy)

    def _rendezvous(
        self, url: str, timeout: datetime.timedelta = dist.default_pg_timeout, **_: Any
    ) -> Iterator[tuple[dist.Store, int, int]]:
        """Each call has a new store, so that a second init cannot read the first's addresses."""
        rank, size, number = self._spec.rank, self._spec.world_size, next(self._numbers)
        site = site_of(sys._getframe())
        self._check_address(url, str(site))
        os.makedirs(folder := os.path.join(self._spec.folder, str(number)), exist_ok=True)
        store = dist.FileStore(store_path(folder), size)
        # The ranks meet here first, so that one that never comes is named. The serial is negative
        # because the tap numbers every other call.
        call = Call(JOINING, rank, JOINING, tuple(range(size)), serial=-number, site=site)
        self._send(call)
        with tap().blocked_on(call):
            store.set(f"joined/{rank}", "1")
            store.wait([f"joined/{other}" for other in range(size)], timeout)
        self._destroyed.clear()
        yield store, rank, size

    def _check_address(self, url: str, site: str) -> None:
        address, spec = urlparse(url), self._spec
        query = parse_qs(address.query)
        for name, real in ("rank", spec.rank), ("world_size", spec.world_size):
            given = query.get(name, [os.environ.get(name.upper(), real)])[0]
            if int(given) != real:
                raise ValueError(
                    f"The script sets {name}={given}, but this process is rank {spec.rank} of "
                    f"{spec.world_size}. Leave out `rank` and `world_size`, and do not set RANK or "
                    "WORLD_SIZE: the launcher supplies them."
                )
        port = address.port or os.environ.get("MASTER_PORT")
        if spec.rank == 0 and str(port) != spec.environment["MASTER_PORT"]:
            warnings.warn(
                f"The script chooses its own port, {port} ({site}). That works here, but under "
                "torchrun the ranks may wait for a server that nobody starts. Do not set "
                "MASTER_ADDR, MASTER_PORT or `init_method`: the launcher supplies the address.",
                stacklevel=1,
            )

    def _destroy(self, destroy: Callable[..., None], group: Any = None) -> None:
        """Keeps the connections open until the ranks next meet.

        Otherwise a rank that still waits for this one would fail with "Connection closed by peer",
        and nobody could say which call was left unanswered.
        """
        if group is None or group is dist.group.WORLD:
            self._destroyed = self._destroyed or torch_private.process_groups()
        destroy(group)
