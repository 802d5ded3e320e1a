"""Runs a script on a rank in the way that `python -u SCRIPT` would."""

import builtins
import contextlib
import io
import os
import pkgutil
import sys
import types
import warnings
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from typing import Any

from shardlab.calls.call import Site
from shardlab.ranks.protocol import RankSpec
from shardlab.ranks.tracebacks import describe_error, users_frames
from shardlab.run.protocol import Left, Quit, Script, stderr_path

_SHARDLAB = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep


def run_on_rank(script: Script, spec: RankSpec, send: Callable[[Any], None]) -> None:
    """A failure is sent at once. The function returns when the exit handlers have run too."""
    try:
        _run(script, spec, send)
    except BaseException as error:  # such as Ctrl+C just before or after the script
        send(describe_error(error))


def _run(script: Script, spec: RankSpec, send: Callable[[Any], None]) -> None:
    # These import torch, which the command must not do just by importing this module.
    import torch

    from shardlab.run.rank_side import exiting
    from shardlab.run.rank_side.joining import Joining

    os.environ["ROLE_RANK"] = str(spec.rank)
    torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"]))
    _open_streams(stderr_path(spec.folder, spec.rank) if script.separate_stderr else None)
    warnings.formatwarning = _format_warning
    Joining(spec, send).install()
    exiting.prepare_for_forks()
    exiting.skip_older_finalizers()
    measuring: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
    if script.measure:
        from shardlab.run.rank_side.steps import measuring_steps

        measuring = measuring_steps(send)
    main, process = _new_main(script), os.getpid()

    def send_unless_forked(report: Any) -> None:
        if os.getpid() == process:
            send(report)

    _forget_shadowed_modules()
    older_modules = set(sys.modules)
    try:
        with measuring:
            status = _execute(main, send_unless_forked)
            if os.getpid() != process:  # a child of the script's own `os.fork`
                os._exit(status)
    finally:
        exiting.shut_down(main, older_modules)


def _open_streams(stderr_file: str | None) -> None:
    if stderr_file:
        with open(stderr_file, "ab") as file:
            os.dup2(file.fileno(), 2)
    for name, fd in ("stdout", 1), ("stderr", 2):
        raw = open(fd, "wb", buffering=0, closefd=False)  # noqa: SIM115
        stream = io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True)
        vars(sys).update({name: stream, f"__{name}__": stream})


def _format_warning(
    message: Any, category: type[Warning], filename: str, lineno: int, line: str | None = None
) -> str:
    """Our own warnings name the script's line in their text."""
    place = "" if filename.startswith(_SHARDLAB) else f"{filename}:{lineno}: "
    return f"{place}{category.__name__}: {message}\n"


def _new_main(script: Script) -> types.ModuleType:
    """`runpy` would take the module away again before the script's threads and exit handlers."""
    path = os.path.join(os.getcwd(), script.path)
    main = types.ModuleType("__main__")
    vars(main).update(__file__=path, __cached__=None, __builtins__=builtins, __annotations__={})
    main.__loader__ = SourceFileLoader("__main__", path)
    sys.modules.update(__main__=main, __mp_main__=main)
    sys.argv[:] = [script.path, *script.arguments]
    vars(builtins).pop("display", None)  # a launch has it, and a cluster will not
    return main


def _forget_shadowed_modules() -> None:
    """A sibling such as `profile.py` must be found, though torch has imported Python's own."""
    for module in pkgutil.iter_modules(sys.path[:1]):
        origin = getattr(getattr(sys.modules.get(module.name), "__spec__", None), "origin", None)
        if origin and os.path.isabs(origin) and not origin.startswith(sys.path[0] + os.sep):
            del sys.modules[module.name]


def _execute(main: types.ModuleType, send: Callable[[Any], None]) -> int:
    """Returns the status with which Python would exit."""
    path = str(main.__file__)
    try:
        with io.open_code(path) as file:
            code = compile(file.read(), path, "exec", dont_inherit=True)
        exec(code, vars(main))
    except BaseException as error:
        sys.settrace(None)
        frames = users_frames(error)
        site = Site(frames[-1][0].f_code.co_filename, frames[-1][1]) if frames else None
        if site:
            send(Left(site))
        if not isinstance(error, SystemExit):
            send(describe_error(error))
            return 1
        if status := _exit_status(error):
            send(Quit("SystemExit", str(status), str(site or ""), status))
        return status
    sys.settrace(None)  # or stepping past the script's end would lead into Python's shutdown
    return 0


def _exit_status(leaving: SystemExit) -> int:
    if leaving.code is None or isinstance(leaving.code, int):
        return (leaving.code or 0) % 256
    print(leaving.code, file=sys.stderr)
    return 1
