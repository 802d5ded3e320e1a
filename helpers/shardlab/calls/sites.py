"""Finds the user's line in a stack of frames."""

import functools
import os
import sys
import sysconfig
from pathlib import Path
from types import FrameType

import torch

from shardlab import torch_private
from shardlab.calls.call import Site


def _prefixes(folder: Path, *names: str) -> tuple[str, ...]:
    """For `startswith`. Asking pathlib about each frame would cost a new rank milliseconds."""
    return tuple(str(folder / name) + ("" if name.endswith(".py") else os.sep) for name in names)


_TORCH = Path(torch.__file__).parent
_SHARDLAB = Path(__file__).parent.parent
_OURS = _prefixes(_SHARDLAB, "")
_STANDARD = _prefixes(Path(sysconfig.get_path("stdlib")), "")
_PLUMBING = (
    "<frozen",
    *_prefixes(_TORCH, ""),
    *_prefixes(_SHARDLAB, "calls", "meters", "ranks", "torch_private", "old_versions.py"),
    *_prefixes(_SHARDLAB, "run", "silent", "simulation"),
)

_MODES = ("__torch_dispatch__", "__torch_function__")
FUNCTIONAL = "a functional collective"
_CALLERS = {
    "distributed/fsdp": "FSDP",
    "distributed/pipelining": "the pipeline schedule",
    "distributed/tensor": "DTensor",
    "distributed/checkpoint": "the checkpoint",
    "distributed/optim": "the optimizer",
    "nn/parallel": "DDP",
    f"distributed/{torch_private.FUNCTIONAL_COLLECTIVES_FILE}": FUNCTIONAL,
}
_CALLER_PREFIXES = {_prefixes(_TORCH, part): name for part, name in _CALLERS.items()}
_AUTOGRAD = _prefixes(_TORCH, "autograd")  # all that shows of a hook in C++, such as DDP's
_WAITS_IN_CPP = (
    *_prefixes(_TORCH, "distributed", "nn/parallel", "autograd", "futures"),
    *_prefixes(_TORCH, torch_private.OPERATOR_CALL_FILE),
    *_prefixes(_SHARDLAB, "calls", "meters/storage_tracker.py"),
)


@functools.cache
def is_plumbing(filename: str) -> bool:
    """Whether a file belongs to torch, the standard library or the launcher, not to the user."""
    is_standard = filename.startswith(_STANDARD) and "site-packages" not in filename
    return is_standard or filename.startswith(_PLUMBING)


@functools.cache
def _caller(filename: str) -> str:
    return next((name for part, name in _CALLER_PREFIXES.items() if filename.startswith(part)), "")


def may_wait_in_cpp(filename: str) -> bool:
    """Whether a thread whose innermost frame is in this file may be inside a wait we cannot see."""
    return filename.startswith(_WAITS_IN_CPP)


def is_shardlab(filename: str) -> bool:
    return filename.startswith(_OURS)


@functools.cache
def is_library(filename: str) -> bool:
    """Whether a file belongs to an installed package, such as Accelerate, other than this one."""
    is_installed = "site-packages" in filename or "dist-packages" in filename
    return is_installed and not is_shardlab(filename)


def _outside_libraries(innermost: FrameType) -> FrameType:
    """The user's frame that called into a library, if there is one."""
    frame: FrameType | None = innermost
    while frame and (is_library(name := frame.f_code.co_filename) or is_plumbing(name)):
        frame = frame.f_back
    return frame if frame and frame.f_back else innermost  # the last frame started the rank


def _is_passed_through(frame: FrameType) -> bool:
    """A mode of the user's own only passes on the operators that torch has called."""
    code = frame.f_code
    return is_plumbing(code.co_filename) or code.co_name in _MODES


def site_of(frame: FrameType | None) -> Site | None:
    via, batched = "", False
    while frame is not None and _is_passed_through(frame):
        filename = frame.f_code.co_filename
        if via not in ("FSDP", "DDP"):  # they are named even where a pipeline schedule runs them
            via = _caller(filename) or via or ("backward" if filename.startswith(_AUTOGRAD) else "")
        batched |= frame.f_code.co_name == "batch_isend_irecv"
        frame = frame.f_back
    if frame is None:
        return None
    frame = _outside_libraries(frame)
    error = sys.exception()
    handling = f"{type(error).__name__}: {error}" if error else ""
    return Site(frame.f_code.co_filename, frame.f_lineno, via, handling, batched)
