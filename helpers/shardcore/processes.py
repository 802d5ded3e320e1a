"""What a kernel and a rank both need from the system: threads, signals and memory settings."""

import contextlib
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
