"""The grader's handle on the zygote."""

import os
import pickle
import selectors
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from shardcore.messages import NotebookJob, SandboxConfig
from shardcore.running.environment import kernel_environment
from shardcore.running.sandbox import GRACE_SECONDS, Sandbox
from shardcore.wire import INTERRUPT, SCRATCH, Channels, End
from shardgrade.errors import ShardgradeError


class SocketLink:
    def __init__(self) -> None:
        """Open the channels. `far_ends` is for the zygote, and then to be closed here."""
        self._control, control = socket.socketpair()
        self._cells, cells = socket.socketpair()
        (stdout, stdout_end), (stderr, stderr_end) = os.pipe(), os.pipe()
        self.far_ends = Channels(control.detach(), cells.detach(), stdout_end, stderr_end)
        self._ends = Channels(self._control.fileno(), self._cells.fileno(), stdout, stderr)
        self._selector = selectors.DefaultSelector()
        for descriptor, end in zip(self._ends, End, strict=True):
            self._selector.register(descriptor, selectors.EVENT_READ, end)

    def send(self, request: object, seconds: float | None) -> None:
        self._cells.settimeout(seconds)
        with suppress(OSError):  # if the kernel has gone, the watchdog will say why
            self._cells.sendall(pickle.dumps(request))

    def interrupt(self) -> None:
        with suppress(OSError):
            self._control.send(INTERRUPT)

    def listen(self, seconds: float) -> Iterator[tuple[End, bytes]]:
        for key, _ in self._selector.select(seconds):
            try:
                data = os.read(key.fd, 1 << 16)
            except ConnectionError:
                data = b""
            if not data:
                self._selector.unregister(key.fd)
            yield key.data, data

    def close(self) -> None:
        """Tell the watchdog to end every process, and give it a moment to do so."""
        with ExitStack() as stack, suppress(OSError):
            for closable in (self._selector, self._control, self._cells):
                stack.enter_context(closable)
            stack.callback(os.close, self._ends.stdout)
            stack.callback(os.close, self._ends.stderr)
            self._control.shutdown(socket.SHUT_WR)
            self._control.settimeout(GRACE_SECONDS)
            while self._control.recv(4096):
                pass


class ZygoteClient:
    """Starts a zygote, which warms up in the background. Safe to share between threads."""

    def __init__(self, recipe: SandboxConfig) -> None:
        self.recipe = recipe
        self._lock = threading.Lock()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._requests, far_end = socket.socketpair()
        with far_end:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "shardgrade.execute.zygote", str(far_end.fileno())],
                stdin=subprocess.PIPE,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[far_end.fileno()],
                env=kernel_environment(recipe),
                start_new_session=True,  # Ctrl-C is for the grader alone
            )
        assert self._process.stdin is not None
        with self._process.stdin as stdin:
            pickle.dump(recipe, stdin)

    @contextmanager
    def sandbox(self, job: NotebookJob) -> Iterator[Sandbox]:
        with ExitStack() as stack:
            scratch = SCRATCH
            if not self.recipe.isolated:
                folder = tempfile.TemporaryDirectory("", "shardgrade-", ignore_cleanup_errors=True)
                scratch = Path(stack.enter_context(folder))
            link = SocketLink()
            stack.callback(link.close)
            sandbox = Sandbox(link)
            # A file takes up at least a page.
            room = self.recipe.limits.disk_bytes + sum(
                len(data) + 4096 for data in job.files.values()
            )
            self._request(link, self.recipe.preloaded_for(job), scratch, room)
            sandbox.load(job)
            yield sandbox

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        with self._lock:
            self._requests.close()
            self._log.close()

    def _request(
        self, link: SocketLink, modules: list[str], scratch: Path, disk_bytes: int
    ) -> None:
        with self._lock:
            try:
                request = pickle.dumps((modules, scratch, disk_bytes))
                socket.send_fds(self._requests, [request], link.far_ends)
                if self._requests.recv(1):
                    return
            except ConnectionError:
                pass
            finally:
                for descriptor in link.far_ends:
                    os.close(descriptor)
            self._log.seek(0)
            last_words = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise ShardgradeError(
                f"The process that starts kernels has stopped: {last_words or 'it was killed'}\n"
                "Check c.Shardgrade.preload and before_kernel in nbgrader_config.py, and run again."
            )
