"""How a kernel starts where there is no sandbox: as a new interpreter, with three pipes.

Requests come on the standard input. A reply goes into a file, and a mark on both of the other pipes
says that it is there, and that all which the cell printed has gone before.
"""

import contextlib
import io
import os
import pickle
import queue
import signal
import sys
import threading
from pathlib import Path
from typing import IO, Any, NoReturn

import psutil

from shardcore.kernel import serving
from shardcore.kernel.preloading import load_and_watch, preload
from shardcore.processes import signal_main_thread
from shardcore.wire import INTERRUPT, REPLIED, REPLY_FILE


def main() -> NoReturn:
    scratch, requests = Path(sys.argv[1]), queue.SimpleQueue[Any]()
    pipe, outputs = os.fdopen(os.dup(0), "rb"), (os.dup(1), os.dup(2))
    # On Windows, `import numpy` hangs while another thread reads a pipe that is the standard input.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for stream in sys.stdout, sys.stderr:
        assert isinstance(stream, io.TextIOWrapper)
        stream.reconfigure(newline="\n")
    listener = threading.Thread(target=_listen, args=(pipe, requests), daemon=True)

    def receive() -> Any:
        if listener.ident is None:  # not sooner, since a hook may fork and must find one thread
            listener.start()
        return requests.get()

    def reply(data: bytes) -> None:
        (scratch / REPLY_FILE).write_bytes(data)
        for output in outputs:
            os.write(output, REPLIED)

    recipe, imported = pickle.load(pipe)
    hooks = preload(recipe)
    serving.serve(receive, reply, scratch, hooks, load_and_watch(recipe, imported))
    os._exit(0)


def _listen(pipe: IO[bytes], requests: queue.SimpleQueue[Any]) -> NoReturn:
    """When the pipe closes, the grader is gone, and the submission ends with it."""
    with contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            if (request := pickle.load(pipe)) != INTERRUPT:
                requests.put(request)
            else:
                signal_main_thread(signal.SIGINT)
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            process.kill()
    os._exit(1)
