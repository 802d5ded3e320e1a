"""Makes rank processes, by asking the rank server to fork them or by spawning interpreters."""

import contextlib
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from shardlab.errors import LaunchError, MachineError
from shardlab.ranks import server
from shardlab.ranks.descendants import kill_descendants
from shardlab.ranks.environment import rank_environment
from shardlab.ranks.spares import Interpreter, Spares


@dataclass(frozen=True)
class RankProcess:
    orders: IO[bytes]
    reports: IO[bytes]
    output: IO[bytes]
    exit_code: Future[int | None]


def start_method(device: str) -> str:
    """Fork only on Linux: macOS's libraries do not survive one, nor CUDA, and Windows has none."""
    chosen = os.environ.get("SHARDLAB_START", "fork")
    if chosen not in ("fork", "spawn"):
        raise LaunchError(f"SHARDLAB_START is {chosen!r}. Set it to fork or spawn, or unset it.")
    return chosen if device == "cpu" and sys.platform == "linux" else "spawn"


def _python(module: str, *args: str, device: str, **options: Any) -> Interpreter:
    """Run a module's `main` in a session of its own, out of reach of the notebook's interrupts."""
    environment = rank_environment(device)
    paths = [environment.get("PYTHONPATH"), str(Path(__file__).parents[2])]
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    return subprocess.Popen(
        # -P: a stray random.py in the notebook's folder must not be imported
        [sys.executable, "-P", "-c", f"from {module} import main; main()", *args],
        env=environment,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        **options,
    )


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
                        server.__name__,
                        str(theirs.fileno()),
                        str(os.getpid()),
                        device="cpu",
                        pass_fds=[theirs.fileno()],
                        stdin=subprocess.DEVNULL,
                        stdout=subprocess.DEVNULL,
                    )
                threading.Thread(target=process.wait, daemon=True).start()
                self._control = ours
            return self._control

    def fork(self) -> None:
        owner = os.getpid()
        ours, theirs = socket.socketpair()
        if os.fork() == 0:
            ours.close()
            os.setsid()
            server.serve(theirs, owner)
        theirs.close()
        self._control = ours

    def hand_over(self, link: socket.socket) -> None:
        with self._lock:
            try:
                socket.send_fds(self.start(), [b"L"], [link.fileno()])
            except ConnectionError:  # the server was killed since the last launch
                self.start().close()
                self._control = None
                socket.send_fds(self.start(), [b"L"], [link.fileno()])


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


class ForkedRanks:
    def __init__(self) -> None:
        self.folder = ""
        self.processes: list[RankProcess] = []
        self._link, theirs = socket.socketpair()
        self._lines = self._link.makefile("rb")
        self._listener = threading.Thread(target=self._collect_exits, daemon=True)
        with theirs:
            _server.hand_over(theirs)

    def start(self, world_size: int) -> None:
        self._take_folder()
        for _ in range(world_size):
            self.processes.append(_connect(self._link, Future()))
        self._listener.start()

    def _take_folder(self) -> None:
        with contextlib.suppress(ConnectionError):
            self.folder = os.fsdecode(self._lines.readline().removesuffix(b"\n"))
        if not self.folder:
            raise MachineError(
                "The process that makes the ranks ended before it could make any. Run the cell "
                "again; if that does not help, `shardlab doctor` in a terminal will say why."
            )

    def _collect_exits(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            for line in self._lines:
                rank, code = map(int, line.split())
                self.processes[rank].exit_code.set_result(code)
        for process in self.processes:
            if not process.exit_code.done():
                process.exit_code.set_result(None)

    def stop(self) -> None:
        with contextlib.suppress(OSError):
            self._link.shutdown(socket.SHUT_WR)
        if self._listener.is_alive():
            self._listener.join()  # the server closes its end once the ranks are gone
        self._lines.close()
        self._link.close()
        shutil.rmtree(self.folder, ignore_errors=True)


class KeptRanks(ForkedRanks):
    """Can be started again, until they are stopped. Each has a socket on which it takes pipes."""

    def __init__(self) -> None:
        super().__init__()
        self.is_stopped = False
        self._sockets: list[socket.socket] = []
        self._pids: list[int] = []  # each rank says its own whenever it falls idle

    def start(self, world_size: int) -> None:
        if self._sockets:
            self._signal(signal.SIGCONT)
            pairs = zip(self._sockets, self.processes, strict=True)
            self.processes = [_connect(ours, last.exit_code) for ours, last in pairs]
            return
        self._take_folder()
        for _ in range(world_size):
            ours, theirs = socket.socketpair()
            self._sockets.append(ours)
            with theirs:
                socket.send_fds(self._link, [b"K"], [theirs.fileno()])
            self.processes.append(_connect(ours, Future()))
        self._listener.start()

    def pause(self) -> None:
        """Until the next start. Each of gloo's groups would poll a hundred times a second."""
        with contextlib.suppress(ConnectionError):  # one is gone, which the next start will show
            self._pids = [int(ours.recv(32) or 0) for ours in self._sockets]
        self._signal(signal.SIGSTOP)

    def _signal(self, number: int) -> None:
        for pid, process in zip(self._pids, self.processes, strict=False):
            if pid and not process.exit_code.done():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)

    def stop(self) -> None:
        self.is_stopped = True
        super().stop()
        for ours in self._sockets:
            ours.close()


def _connect(link: socket.socket, exit_code: Future[int | None]) -> RankProcess:
    """Make a rank's three pipes, and send its ends of them."""
    orders, reports, output = os.pipe(), os.pipe(), os.pipe()
    readers = os.fdopen(reports[0], "rb"), os.fdopen(output[0], "rb")
    process = RankProcess(os.fdopen(orders[1], "wb"), *readers, exit_code)
    theirs = [orders[0], reports[1], output[1]]
    try:
        socket.send_fds(link, [b"R"], theirs)
    finally:
        for fd in theirs:
            os.close(fd)
    return process


def _spawn(device: str, *args: str) -> Interpreter:
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return _python("shardlab.ranks.rank", *args, device=device, **pipes)


spares = Spares(lambda: _spawn("cpu", "spare"))


class SpawnedRanks:
    def __init__(self, device: str) -> None:
        # The ranks make the folder, so it cannot exist without someone to remove it.
        self.folder = os.path.join(tempfile.gettempdir(), f"shardlab-{secrets.token_hex(8)}")
        self.processes: list[RankProcess] = []
        self._device = device
        self._children: list[Interpreter] = []

    def start(self, world_size: int) -> None:
        for _ in range(world_size):
            child = (spares.take() if self._device == "cpu" else None) or _spawn(self._device)
            self._children.append(child)
            assert child.stdin and child.stdout and child.stderr
            process = RankProcess(child.stdin, child.stdout, child.stderr, Future())
            self.processes.append(process)
            threading.Thread(target=self._collect_exit, args=(child, process), daemon=True).start()

    @staticmethod
    def _collect_exit(child: Interpreter, process: RankProcess) -> None:
        code = child.wait()
        kill_descendants(child.pid)
        process.exit_code.set_result(code)

    def stop(self) -> None:
        for child in self._children:
            if child.poll() is None:
                kill_descendants(child.pid)
                child.kill()
        for process in self.processes:
            process.exit_code.result()
        shutil.rmtree(self.folder, ignore_errors=True)
