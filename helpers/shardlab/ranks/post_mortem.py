"""Copies a failed rank's frames into the notebook, so that `%debug` opens at the user's line."""

import contextlib
import linecache
import logging
import pickle
import reprlib
import sys
from traceback import walk_tb
from types import TracebackType
from typing import Any

from shardlab.ranks.protocol import Frame, Frames
from shardlab.ranks.shipping import ResultPickler, load_from_a_rank, pack_result
from shardlab.ranks.tracebacks import users_frames

MOST_FRAMES = 20
MOST_BYTES = 20_000_000  # for all the variables together, the innermost frame's first

# The debugger shows two lines on each side of the current one, so the advice has five.
_ADVICE_FILE = "<advice>"
_ADVICE = """\
# There are no variables to look at here, because no line of yours raised an exception.
# Your function returned a wrong result, or the ranks had to be stopped, and they are gone now.
# To look inside a rank, put `breakpoint()` in your function, and run its cell and the
# cell that failed again. `print` works on a rank too.
# Type q to leave this debugger.
"""


class LeftBehind(str):
    """Stands for a variable that could not be copied, and describes it."""

    def __repr__(self) -> str:
        return f"<not copied from the rank: {self}>"


def copy_frames(error: BaseException, pickler: type[ResultPickler] = ResultPickler) -> Frames:
    """The copies are kept on the error, since a simulation must make them before it ends."""
    if kept := vars(error).get("copied_frames"):
        return kept
    room, frames = MOST_BYTES, []
    for frame, line in reversed(users_frames(error)[-MOST_FRAMES:]):
        variables = {}
        for name, value in frame.f_locals.items():
            variables[name] = _packed(value, room, pickler)
            room -= len(variables[name])
        frames.append(Frame(frame.f_code.co_filename, line, frame.f_code.co_name, variables))
    return vars(error).setdefault("copied_frames", Frames(tuple(reversed(frames))))


def _packed(value: Any, room: int, pickler: type[ResultPickler]) -> bytes:
    with contextlib.suppress(Exception):
        return pack_result(value, room, pickler)
    try:
        if hasattr(value, "shape"):  # printing a tensor may wait for a call, or read freed memory
            how = f", {value.placements}" if hasattr(value, "placements") else ""
            text = f"a {type(value).__name__} of shape {tuple(value.shape)}, {value.dtype}{how}"
        else:
            text = reprlib.repr(value)
    except Exception:
        text = f"a {type(value).__name__}"
    return pickle.dumps(LeftBehind(text))


def _unpacked(data: bytes) -> Any:
    # torch warns that a DeviceMesh has lost its groups, which a copy to look at does not need.
    mesh_log = logging.getLogger("torch.distributed.device_mesh")
    was_disabled, mesh_log.disabled = mesh_log.disabled, True
    try:
        return load_from_a_rank(data)
    except Exception as error:
        return LeftBehind(f"rebuilding it raised {type(error).__name__}")
    finally:
        mesh_log.disabled = was_disabled


def rebuild_traceback(frames: Frames) -> tuple[TracebackType | None, dict[str, Any]]:
    """A traceback through frames that hold the copies, and the innermost frame's variables."""
    traceback, innermost = None, None
    for frame in reversed(frames.frames):
        variables = {name: _unpacked(data) for name, data in frame.variables.items()}
        innermost = variables if innermost is None else innermost
        # Only running code makes a frame: here one line that raises, where the user's line was.
        code = compile("\n" * (frame.line - 1) + "raise Exception", frame.filename, "exec")
        try:
            exec(code.replace(co_name=frame.function), vars(sys.modules["__main__"]), variables)
        except Exception as error:
            *_, (made, _) = walk_tb(error.__traceback__)
            traceback = TracebackType(traceback, made, made.f_lasti, frame.line)
    return traceback, innermost or {}


def advice_traceback() -> TracebackType | None:
    """A traceback whose only frame shows advice, for a failure that has no frame of the user's."""
    linecache.cache[_ADVICE_FILE] = len(_ADVICE), None, _ADVICE.splitlines(True), _ADVICE_FILE
    return rebuild_traceback(Frames((Frame(_ADVICE_FILE, 3, "how_to_debug", {}),)))[0]
