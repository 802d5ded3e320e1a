"""Starts each kernel as a new interpreter with no sandbox, and is its watchdog too."""

import contextlib
import pickle
import queue
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import psutil

from shardcore.messages import NoIsolation, NotebookJob, SandboxConfig
from shardcore.processes import in_background
from shardcore.running.environment import kernel_environment
from shardcore.running.footprint import Footprint
from shardcore.running.pressure import WaitMeter
from shardcore.running.sandbox import GRACE_SECONDS, Sandbox
from shardcore.wire import (
    INTERRUPT,
    MAX_WRITTEN_BYTES,
    PATROL_SECONDS,
    REPLIED,
    REPLY_FILE,
    End,
    Report,
)

KERNEL = "from shardcore.kernel.spawned_kernel import main; main()"


class Spawner:
    def __init__(self, recipe: SandboxConfig) -> None:
        self.recipe = recipe
        self._open: set[contextlib.ExitStack] = set()

    @contextlib.contextmanager
    def sandbox(self, job: NotebookJob) -> Iterator[Sandbox]:
        if self.recipe.isolated:
            raise NoIsolation("namespaces exist only on Linux")
        with contextlib.ExitStack() as stack:
            self._open.add(stack)
            stack.callback(self._open.discard, stack)
            folder = tempfile.TemporaryDirectory("", "shardgrade-", ignore_cleanup_errors=True)
            scratch = Path(stack.enter_context(folder))
            link = PipeLink(self.recipe, self.recipe.preloaded_for(job), scratch)
            stack.callback(link.close)
            sandbox = Sandbox(link)
            sandbox.load(job)
            yield sandbox

    def close(self) -> None:
        for stack in list(self._open):
            stack.close()


class PipeLink:
    """Windows cannot wait on several pipes at once, so each has a thread."""

    def __init__(self, recipe: SandboxConfig, imported: list[str], scratch: Path) -> None:
        self._reply, self._memory_bytes = scratch / REPLY_FILE, recipe.limits.memory_bytes
        self._kernel = subprocess.Popen(
            [sys.executable, "-P", "-c", KERNEL, str(scratch)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=kernel_environment(recipe),
            start_new_session=True,  # Ctrl-C is for the grader alone
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self._family = {psutil.Process(self._kernel.pid)}
        self._requests = queue.SimpleQueue[bytes]()
        self._heard = queue.SimpleQueue[tuple[End, bytes]]()
        self._marked: set[End] = set()
        self._unwanted = threading.Event()
        self._readers = [
            in_background(self._read, End.STDOUT, self._kernel.stdout),
            in_background(self._read, End.STDERR, self._kernel.stderr),
        ]
        in_background(self._write, self._kernel.stdin)
        self._watchdog = in_background(self._watch)
        self.send((recipe, imported), None)

    def send(self, request: object, seconds: float | None) -> None:
        self._requests.put(pickle.dumps(request))

    def interrupt(self) -> None:
        self.send(INTERRUPT, None)

    def listen(self, seconds: float) -> Iterator[tuple[End, bytes]]:
        with contextlib.suppress(queue.Empty):
            # In short waits, since on Windows Ctrl-C does not end one.
            end, data = self._heard.get(timeout=min(seconds, PATROL_SECONDS))
            if data != REPLIED:
                yield end, data
                return
            self._marked.add(end)
            if len(self._marked) == 2:
                self._marked.clear()
                yield End.CELLS, self._read_reply()

    def close(self) -> None:
        self._unwanted.set()
        self._watchdog.join()

    def _read_reply(self) -> bytes:
        with contextlib.suppress(OSError), self._reply.open("rb") as file:
            return file.read(min(self._reply.stat().st_size, 2 * MAX_WRITTEN_BYTES + 1))
        return b"\n"

    def _write(self, pipe: IO[bytes]) -> None:
        with contextlib.suppress(OSError), pipe:  # if the kernel has gone, `_watch` will say why
            for data in iter(self._requests.get, b""):
                pipe.write(data)
                pipe.flush()

    def _read(self, end: End, pipe: Any) -> None:
        with pipe:
            for data in split_at_marks(iter(lambda: pipe.read1(1 << 16), b"")):
                self._heard.put((end, data))

    def _watch(self) -> None:
        try:
            last_word = self._patrol()
            self._kill_family()
            for reader in self._readers:
                reader.join(GRACE_SECONDS)  # a process that got away may hold the pipe open
            self._heard.put((End.CONTROL, f"{last_word}\n".encode()))
        finally:
            self._requests.put(b"")
            self._heard.put((End.CONTROL, b""))

    def _patrol(self) -> str:
        meter, footprint, told = WaitMeter(), Footprint(), 0.0
        while not self._unwanted.wait(PATROL_SECONDS):
            if (code := self._kernel.poll()) is not None:
                return f"{Report.EXITED} {code}"
            self._count_family()
            if footprint.exceeds(self._family, self._memory_bytes):
                return Report.MEMORY
            meter.update(list(self._family))
            if meter.seconds > told + 0.05:
                told = meter.seconds
                self._heard.put((End.CONTROL, f"{Report.WAITED} {told}\n".encode()))
        return Report.FAULT

    def _count_family(self) -> None:
        """One that was seen once is remembered, since an orphan is nobody's descendant."""
        self._family = {each for each in self._family if each.is_running()}
        for process in (each for each in list(self._family) if each.pid == self._kernel.pid):
            with contextlib.suppress(psutil.Error):
                self._family.update(process.children(recursive=True))

    def _kill_family(self) -> None:
        self._count_family()
        for process in self._family:
            with contextlib.suppress(psutil.Error):
                process.kill()
        self._kernel.wait()
        if sys.platform == "win32":  # where a folder cannot be removed while a process is in it
            psutil.wait_procs(list(self._family), timeout=GRACE_SECONDS)


def split_at_marks(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """The same bytes, with each mark as a piece of its own however the pipe has cut it."""
    held = b""
    for chunk in chunks:
        *parts, rest = (held + chunk).split(REPLIED)
        start = rest.rfind(REPLIED[:1])
        held = rest[start:] if start >= 0 and REPLIED.startswith(rest[start:]) else b""
        pieces = [piece for part in parts for piece in (part, REPLIED)]
        yield from filter(None, [*pieces, rest.removesuffix(held)])
    yield from filter(None, [held])
