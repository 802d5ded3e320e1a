"""The warm process that every sandbox is forked from. It holds libraries, and no course data."""

import gc
import os
import pickle
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path

from shardcore.kernel.code_watch import CodeWatch
from shardcore.kernel.preloading import load_and_watch, preload
from shardcore.messages import SandboxConfig
from shardcore.wire import Channels, Report
from shardgrade.execute import confinement, forked_kernel, linux, visibility, watchdog


def main() -> None:
    """Read a SandboxConfig from stdin, then make a sandbox for each request on the socket."""
    requests = socket.socket(fileno=int(sys.argv[1]))
    recipe: SandboxConfig = pickle.load(sys.stdin.buffer)
    hooks = preload(recipe)
    visible, aliases = visibility.visible_paths(recipe), visibility.aliases(recipe)
    linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)  # a container may have nobody else to reap

    @lru_cache(maxsize=1)
    def get_ready(imported: tuple[str, ...]) -> CodeWatch:
        watch = load_and_watch(recipe, imported)
        gc.freeze()  # a collection in a child would otherwise copy every page that holds an object
        return watch

    def start_sandbox(channels: Channels, watch: CodeWatch, scratch: Path, disk_bytes: int) -> None:
        requests.close()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.setsid()
        try:
            if recipe.isolated:
                confinement.enter_namespaces()
                if os.fork():
                    return
                confinement.seal(visible, aliases, disk_bytes)
            else:
                confinement.restrain(visible, scratch)
        except OSError as error:
            watchdog.report(
                channels, Report.NO_ISOLATION if recipe.isolated else Report.FAULT, error
            )
            return
        run_kernel = partial(
            forked_kernel.main, channels, scratch, hooks, watch, recipe.limits, disk_bytes
        )
        watchdog.watch(_fork(run_kernel), channels, recipe.limits)

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        request, descriptors, _, _ = socket.recv_fds(requests, 8192, len(Channels._fields))
        if not request:
            os._exit(0)  # the grader has gone, and torch takes a second to shut down politely
        imported, *arguments = pickle.loads(request)
        watch = get_ready(tuple(imported))
        _fork(partial(start_sandbox, Channels(*descriptors), watch, *arguments))
        for descriptor in descriptors:
            os.close(descriptor)
        requests.send(b".")


def _fork(child: Callable[[], None]) -> int:
    if pid := os.fork():
        return pid
    try:
        child()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    main()
