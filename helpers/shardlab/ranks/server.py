"""The programs that ranks start from: the rank server on Linux, and a rank in a new interpreter.

This is the only module of the launcher that knows the rest of shardlab, which it imports ahead of
time. The launcher starts it as a program and never imports it.
"""

import contextlib
import functools
import gc
import importlib
import linecache
import os
import pkgutil
import socket
import sys
from collections.abc import Iterator
from typing import NoReturn

from shardlab.ranks.environment import PRELOAD_ONLY, remove_openmp_file, use_huge_pages
from shardlab.ranks.rank_side import forking, rank

_PRELOAD = (
    "numpy.random",
    "torch.distributed.checkpoint",
    "torch.distributed.fsdp",
    "torch.distributed.optim",
    "torch.distributed.pipelining",
    "torch.distributed.tensor.parallel",
    "torch.testing",
    "torch.utils.serialization",
    "shardlab.checks",
    "shardlab.meters.timeline",
    "shardlab.model",
    "shardlab.ranks.rank_side.leftovers",
    "shardlab.ranks.rank_side.reporter",
)


@functools.cache
def preload() -> None:
    """Import all that a rank is likely to need. This starts no thread and no process."""
    with _preloading():
        if PRELOAD_ONLY in os.environ:
            importlib.import_module("shardlab.run.rank_side.preloading").preload_for_script()
            return
        _import_launcher()
        checks = importlib.import_module("shardlab.checks")
        for module in pkgutil.iter_modules(checks.__path__, "shardlab.checks."):
            importlib.import_module(module.name)


@functools.cache
def preload_launcher() -> None:
    """`preload` without the assignments' checks, for a grader, which needs only one's."""
    with _preloading():
        _import_launcher()


def _import_launcher() -> None:
    for name in _PRELOAD:
        importlib.import_module(name)
    importlib.import_module("shardlab.torch_private").import_lazy_modules()


@contextlib.contextmanager
def _preloading() -> Iterator[None]:
    """Import inside this block. Afterwards, the process is ready to be forked."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
        importlib.import_module("shardlab.calls.tap").tap()  # or each rank would set it up
        remove_openmp_file()
        linecache.clearcache()  # torch has read its source, which a used rank would have to free
        gc.freeze()  # or each rank's collector would touch, and so copy, every page of the modules
        gc.collect()  # empties Python's lists of spare objects, as each rank's meter would
    finally:
        if collecting:
            gc.enable()


def run_server() -> NoReturn:
    control, owner, folder_prefix = sys.argv[1:]
    preload()
    use_huge_pages()  # not in a grader's server, which forks too few ranks to repay it
    forking.serve(socket.socket(fileno=int(control)), int(owner), folder_prefix)


def run_spawned_rank() -> NoReturn:
    """Its three pipes arrive as the standard streams."""
    pipes = rank.Pipes(os.dup(0), os.dup(1), os.dup(2))
    if sys.argv[1] == "cpu":  # only these ranks are started ahead of time and used again
        with contextlib.suppress(Exception):  # the launch will meet the same error, and report it
            preload()
    rank.serve(pipes)
