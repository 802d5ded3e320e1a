"""Makes rank processes, by asking the rank server to fork them or by starting interpreters."""

import contextlib
import functools
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from shardcore.processes import in_background
from shardlab.errors import LaunchError
from shardlab.ranks.descendants import kill_descendants
from shardlab.ranks.environment import rank_environment
from shardlab.ranks.rank_side import forking

STOP_LIMIT = 30.0  # seconds


@dataclass(eq=False)
class RankProcess:
    """The three pipes last as long as the process, which may serve several launches."""

    orders: IO[bytes]
    reports: IO[bytes]
    output: IO[bytes]
    exit_code: Future[int | None]  # None if the rank server was lost
    kill: Callable[[], None]
    method: str
    used_in: dict[str, str] | None = None  # the environment of its last launch, if it has had one


def start_method(device: str) -> str:
    """Fork only on Linux: macOS's libraries do not survive one, nor CUDA, and Windows has none."""
    chosen = os.environ.get("SHARDLAB_START", "fork")
    if chosen not in ("fork", "spawn"):
        raise LaunchError(f"SHARDLAB_START is {chosen!r}. Set it to fork or spawn, or unset it.")
    return chosen if device == "cpu" and sys.platform == "linux" else "spawn"


def start_rank(device: str) -> RankProcess:
    return _fork_rank() if start_method(device) == "fork" else _spawn_rank(device)


def stop_ranks(processes: Sequence[RankProcess]) -> None:
    """Kill them and all that they have started, and wait until they are gone."""
    for process in processes:
        process.kill()
    wait([process.exit_code for process in processes], STOP_LIMIT)
    for process in processes:
        with contextlib.suppress(OSError):
            process.orders.close()


def new_folder_name() -> str:
    """The ranks create the folder, so that it cannot exist without someone to remove it."""
    return _folder_prefix(os.getpid()) + secrets.token_hex(8)


@functools.cache
def _folder_prefix(owner: int) -> str:
    return os.path.join(tempfile.gettempdir(), f"shardlab-{secrets.token_hex(4)}-")


def _python(function: str, *args: str, device: str, **options: Any) -> subprocess.Popen[bytes]:
    """Run a program of server.py in a session of its own, where interrupts do not reach it."""
    environment = rank_environment(device)
    paths = [environment.get("PYTHONPATH"), str(Path(__file__).parents[2])]
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    code = f"from shardlab.ranks.server import {function}; {function}()"
    return subprocess.Popen(
        # -P: a stray random.py in the notebook's folder must not be imported
        [sys.executable, "-P", "-c", code, *args],
        env=environment,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        **options,
    )


def _spawn_rank(device: str) -> RankProcess:
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    child = _python("run_spawned_rank", device, device=device, **pipes)
    exit_code: Future[int | None] = Future()

    def collect_exit() -> None:
        code = child.wait()
        kill_descendants(child.pid)
        exit_code.set_result(code)

    def kill() -> None:
        if child.poll() is None:
            kill_descendants(child.pid)
            child.kill()

    in_background(collect_exit)
    assert child.stdin and child.stdout and child.stderr
    return RankProcess(child.stdin, child.stdout, child.stderr, exit_code, kill, "spawn")


def _fork_rank() -> RankProcess:
    link, theirs = socket.socketpair()
    orders, reports, output = os.pipe(), os.pipe(), os.pipe()

    def kill() -> None:
        with contextlib.suppress(OSError):
            link.shutdown(socket.SHUT_WR)

    def collect_exit() -> None:
        code = b""
        with link, contextlib.suppress(OSError):
            code = link.recv(32)
        process.exit_code.set_result(int(code) if code else None)
        if not code:  # the server is gone, and closing this pipe is what then ends the rank
            with contextlib.suppress(OSError):
                process.orders.close()

    readers = os.fdopen(reports[0], "rb"), os.fdopen(output[0], "rb")
    process = RankProcess(os.fdopen(orders[1], "wb"), *readers, Future(), kill, "fork")
    fds = [theirs.detach(), orders[0], reports[1], output[1]]
    try:
        _server.request_rank(fds)
    finally:
        for fd in fds:
            os.close(fd)
    in_background(collect_exit)
    return process


class _ServerLink:
    """This process's connection to its rank server, which starts one when there is none."""

    def __init__(self) -> None:
        self._control: socket.socket | None = None
        self._lock = threading.RLock()

    def start(self) -> socket.socket:
        with self._lock:
            if self._control is None:
                ours, theirs = socket.socketpair()
                with theirs:
                    process = _python(
                        "run_server",
                        str(theirs.fileno()),
                        str(os.getpid()),
                        _folder_prefix(os.getpid()),
                        device="cpu",
                        pass_fds=[theirs.fileno()],
                        stdin=subprocess.DEVNULL,
                        stdout=subprocess.DEVNULL,
                    )
                in_background(process.wait)
                self._control = ours
            return self._control

    def fork(self) -> None:
        owner = os.getpid()
        prefix = _folder_prefix(owner)
        ours, theirs = socket.socketpair()
        if os.fork() == 0:
            ours.close()
            os.setsid()
            forking.serve(theirs, owner, prefix)
        theirs.close()
        self._control = ours

    def request_rank(self, fds: list[int]) -> None:
        with self._lock:
            try:
                socket.send_fds(self.start(), [b"R"], fds)
            except ConnectionError:  # the server was killed since the last launch
                self.start().close()
                self._control = None
                socket.send_fds(self.start(), [b"R"], fds)


_server = _ServerLink()


def start_server() -> None:
    """Start the rank server, if there is none, and return without waiting for it."""
    _server.start()


def fork_server() -> None:
    """Fork the rank server from this process, which saves importing torch a second time.

    Call it after `server.preload`, while there is one thread and nothing else has been computed.
    """
    if start_method("cpu") == "fork":
        _server.fork()
