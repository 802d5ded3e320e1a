"""What a kernel and a rank both need from the system: threads, signals and memory settings."""

import contextlib
import ctypes
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any


def in_background(target: Callable[..., object], *args: Any) -> threading.Thread:
    """Start a thread that does not keep the process alive."""
    thread = threading.Thread(target=target, args=args, daemon=True)
    thread.start()
    return thread


def signal_main_thread(number: int) -> None:
    if sys.platform == "win32":
        signal.raise_signal(number)
    else:  # a signal to any other thread would not end a `time.sleep`
        signal.pthread_kill(threading.main_thread().ident or 0, number)


def offer_to_the_oom_killer() -> None:
    """When memory runs out, Linux should end this process, and not the one that started it."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_bytes(b"1000")


def use_huge_pages() -> None:
    """Move this process's heap to 2 MB pages, where Linux can. A fork then has less to copy."""
    if sys.platform != "linux":
        return
    madvise, collapse = ctypes.CDLL(None).madvise, 25
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/maps").read_text().splitlines():
            span, permissions, _, _, _, *name = line.split()
            if permissions == "rw-p" and name in ([], ["[heap]"]):
                start, end = (int(address, 16) for address in span.split("-"))
                madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), collapse)
