"""Runs cells in a new Jupyter kernel, in an empty folder, as a grader would."""

import contextlib
import os
import queue
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass

from jupyter_client.blocking.client import BlockingKernelClient
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

START_SECONDS = 120
GRACE_SECONDS = 10  # for a cell to answer an interrupt
_PASS_OVER_BREAKPOINTS = "__import__('sys').breakpointhook = lambda *_, **__: None"
_NO_INSTALLS = {"PIP_DRY_RUN": "1", "PIP_NO_INDEX": "1"}


@dataclass(frozen=True)
class Failure:
    kind: str  # the exception's name
    message: str
    ends_the_kernel: bool = False


class CleanKernel:
    def __init__(self, manager: KernelManager, client: BlockingKernelClient) -> None:
        self._manager, self._client = manager, client

    def run(self, code: str, seconds: float) -> Failure | None:
        request = self._client.execute(code, allow_stdin=False, stop_on_error=False)
        with contextlib.suppress(TimeoutError):
            return self._follow(request, seconds)
        self._manager.interrupt_kernel()
        stopped = f"It was stopped after {seconds:g} s."
        with contextlib.suppress(TimeoutError):
            ending = self._follow(request, GRACE_SECONDS)
            return Failure("Timeout", stopped, bool(ending and ending.ends_the_kernel))
        return Failure("Timeout", stopped, ends_the_kernel=True)

    def _follow(self, request: str, seconds: float) -> Failure | None:
        failure, deadline = None, time.monotonic() + seconds
        while time.monotonic() < deadline:
            try:
                message = self._client.get_iopub_msg(timeout=0.5)
            except queue.Empty:
                if self._manager.is_alive():
                    continue
                return Failure("KernelDied", "The kernel ended.", ends_the_kernel=True)
            content = message["content"]
            if message["parent_header"].get("msg_id") == request:
                if message["msg_type"] == "error":
                    failure = Failure(content["ename"], content["evalue"])
                elif content.get("execution_state") == "idle":
                    return failure
        raise TimeoutError


def kernel_address() -> dict[str, str]:
    """Options for a `KernelManager` that needs no TCP port, where sockets have abstract names.

    Jupyter picks free ports some time before the kernel binds them. If anyone's ranks take one
    in between, the kernel dies.
    """
    if sys.platform != "linux":
        return {}
    return {"transport": "ipc", "ip": f"@shardlab-{secrets.token_hex(8)}"}


@contextlib.contextmanager
def clean_kernel() -> Iterator[CleanKernel]:
    """Raises RuntimeError or OSError if it does not start."""
    with contextlib.ExitStack() as stack:
        folder = tempfile.TemporaryDirectory(prefix="shardlab-check-", ignore_cleanup_errors=True)
        # With no folders to look in, "python3" is this interpreter, and not one that is registered.
        specs = KernelSpecManager(kernel_dirs=[])
        manager = KernelManager(kernel_spec_manager=specs, **kernel_address())
        manager.start_kernel(
            cwd=stack.enter_context(folder),
            env=os.environ | _NO_INSTALLS,
            extra_arguments=["--HistoryManager.hist_file=:memory:"],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        stack.callback(manager.shutdown_kernel, now=True)
        client = manager.blocking_client()
        client.start_channels()
        stack.callback(client.stop_channels)
        client.wait_for_ready(timeout=START_SECONDS)
        kernel = CleanKernel(manager, client)
        kernel.run(_PASS_OVER_BREAKPOINTS, START_SECONDS)
        yield kernel
