"""How a kernel starts on Linux: forked from the zygote, and under the system's limits."""

import contextlib
import os
import pickle
import resource
import socket
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import psutil

from shardcore.kernel import serving
from shardcore.kernel.code_watch import CodeWatch
from shardcore.messages import Limits
from shardcore.processes import offer_to_the_oom_killer
from shardcore.wire import Channels
from shardgrade.execute import linux


def main(
    channels: Channels,
    scratch: Path,
    hooks: Sequence[Callable[[], object]],
    watch: CodeWatch,
    limits: Limits,
    disk_bytes: int,
) -> None:
    os.close(channels.control)
    _redirect(channels)
    _limit(limits, disk_bytes)
    cells = socket.socket(fileno=channels.cells)
    cells.set_inheritable(False)
    serving.serve(partial(pickle.load, cells.makefile("rb")), cells.sendall, scratch, hooks, watch)


def _redirect(channels: Channels) -> None:
    for number, source in enumerate((os.open(os.devnull, os.O_RDONLY), *channels[2:])):
        os.dup2(source, number)
        os.close(source)


def _limit(limits: Limits, disk_bytes: int) -> None:
    linux.prctl(linux.PR_SET_DUMPABLE, 1)  # a change of user turns it off, and /proc/self too
    # Outside a sandbox, the count takes in all of this user's processes.
    others = 0 if os.getppid() == 1 else _threads_of_this_user()
    wanted = {
        resource.RLIMIT_CORE: 0,
        resource.RLIMIT_FSIZE: disk_bytes,
        # One huge allocation fails at once, with a traceback. The watchdog sees to the sum.
        resource.RLIMIT_DATA: psutil.Process().memory_info().data + 2 * limits.memory_bytes,
        resource.RLIMIT_NPROC: others + limits.processes,
    }
    offer_to_the_oom_killer()
    for kind, value in wanted.items():
        with contextlib.suppress(ValueError):  # the limit is lower already
            resource.setrlimit(kind, (value, value))


def _threads_of_this_user() -> int:
    found = [process.info for process in psutil.process_iter(["uids", "num_threads"])]
    mine = [info for info in found if info["uids"] and info["uids"].real == os.getuid()]
    return sum(info["num_threads"] or 0 for info in mine)
