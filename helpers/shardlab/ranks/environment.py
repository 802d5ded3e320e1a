"""The environment that ranks run in."""

import contextlib
import ctypes
import functools
import locale
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil

IN_RANK = "SHARDLAB_RANK_PROCESS"
UNDER_RUN = "SHARDLAB_RUN"  # replaces IN_RANK for a script, which may call `launch`
PRELOAD_ONLY = "SHARDLAB_PRELOAD_ONLY"  # modules for a script, in place of the usual ones

_DEFAULTS = {
    "THP_MEM_ALLOC_ENABLE": "1",  # torch puts large tensors on huge pages, which fault less often
    "KINETO_LOG_LEVEL": "6",  # or torch's profiler prints a line as it starts and as it stops
}
# Importing or running a library sets these. No rank depends on the moment at which that happens.
_SET_BY_LIBRARIES = {"PYTEST_CURRENT_TEST", "TORCHINDUCTOR_CACHE_DIR"}


def rank_environment(device: str) -> dict[str, str]:
    fixed = {IN_RANK: "1", "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    fixed["OPENBLAS_NUM_THREADS"] = "1"
    fixed["KMP_INIT_AT_FORK"] = "FALSE"  # or each fork gets a file: see `remove_openmp_file`
    if loopback := _loopback():
        fixed |= {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}
    if device == "cpu":  # or `fully_shard` without a mesh would move the model to a GPU
        fixed["CUDA_VISIBLE_DEVICES"] = "-1"
    return _DEFAULTS | dict(os.environ) | fixed


def changed_variables(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    names = {name for name, _ in before.items() ^ after.items()}
    return sorted(names - _SET_BY_LIBRARIES)


@functools.cache
def _loopback() -> str | None:
    """The interface's name. Without it gloo listens on whatever the machine's name resolves to."""
    if known := {"linux": "lo", "darwin": "lo0"}.get(sys.platform):
        return known
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, at in interfaces if "127.0.0.1" in (a.address for a in at)), None)


def store_path(folder: str) -> Any:
    """On Windows torch opens it by the ANSI code page, and a user's name may be part of it."""
    path = os.path.join(folder, "store")
    return path.encode(locale.getencoding()) if sys.platform == "win32" else path


def remove_openmp_file() -> None:
    """Call this after importing torch, in a process that will be ended by a signal.

    LLVM's OpenMP, which conda-forge's torch uses, makes this file to notice a second copy of
    itself, and removes it only at a normal exit.
    """
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            os.unlink(f"/dev/shm/__KMP_REGISTERED_LIB_{os.getpid()}_{os.getuid()}")


def take_turns() -> None:
    """Have Linux let a thread finish its turn before one that it wakes, here and in each fork.

    Otherwise gloo's polling thread takes the core from a sender, and spins on that sender's lock.
    """
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def use_huge_pages() -> None:
    """Move this process's heap to 2 MB pages, where Linux can. A fork then has less to copy."""
    if sys.platform != "linux":
        return
    madvise, collapse = ctypes.CDLL(None).madvise, 25
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/maps").read_text().splitlines():
            span, permissions, _, _, _, *name = line.split()
            if permissions == "rw-p" and name in ([], ["[heap]"]):
                start, end = (int(address, 16) for address in span.split("-"))
                madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), collapse)
