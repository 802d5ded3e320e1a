"""Runs inside a rank, and says whether its work has left anything that other work could meet."""

import gc
import itertools
import os
import sys
import threading
from types import FunctionType
from typing import Any

import torch

from shardlab import torch_private
from shardlab.calls.tap import tap

# A process group has three. Groups are left as they are, since DTensor remembers their meshes.
MOST_THREADS = 20


class Leftovers:
    """Make it once the default group is up, before any work."""

    def __init__(self) -> None:
        self._settings, self._last_import = _settings(), next(reversed(sys.modules))

    def are_none(self) -> bool:
        """Call it when the work and its result have been let go of."""
        tap().settle()
        if _settings() != self._settings or self._has_new_package() or _has_children():
            return False
        gc.collect()
        # The rank server has frozen its own objects, so these are only the rank's.
        return not any(map(_is_the_works, gc.get_objects()))

    def _has_new_package(self) -> bool:
        """A student's own module may keep anything, or be rewritten."""
        newer = itertools.takewhile(self._last_import.__ne__, reversed(sys.modules))
        return any("." not in name and name not in sys.stdlib_module_names for name in newer)


def _settings() -> tuple[Any, ...]:
    return (
        torch.get_default_dtype(),
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.is_anomaly_enabled(),
        torch.is_autocast_enabled("cpu"),
        torch.are_deterministic_algorithms_enabled(),
        len(os.listdir("/proc/self/task")) <= MOST_THREADS,
        torch.distributed.group.WORLD,
        torch_private.count_modes(),
        len(tap().listeners),
        threading.active_count(),
        gc.isenabled(),
        sys.gettrace(),
        sys.getprofile(),
        sys.getrecursionlimit(),
    )


def _has_children() -> bool:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True


def _is_the_works(thing: Any) -> bool:
    """Data, or code from the notebook: a hook, a patch, a cache, or a class with its attributes."""
    kind = type(thing)
    if kind is FunctionType:
        return thing.__globals__.get("__name__") == "__main__"
    # DTensor remembers meshes, which hold whole numbers, and tensors that have only a shape.
    is_plain = kind is torch.Tensor or kind is torch.nn.Parameter
    return is_plain and thing.is_cpu and thing.is_floating_point()
