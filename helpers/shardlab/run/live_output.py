"""Passes on what the ranks print as it comes, and never lets one rank cut into another's line."""

import contextlib
import os
import re
import sys
import threading
import time
from typing import TextIO

from shardlab.ranks.notebook_side.console import Console
from shardlab.run.protocol import stderr_path

HOLD_SECONDS = 0.2  # how long the start of a line waits for its end
MOST_HELD = 65_536  # bytes
_PIECES = re.compile(rb"\r?[^\r\n]*\r?\n|\r[^\r\n]*|[^\r\n]+")  # lines, and drawings of a bar


class Stream:
    """The command's stdout or stderr. A terminal gets labels; a file or a pipe gets plain bytes."""

    def __init__(self, file: TextIO) -> None:
        self.error: OSError | None = None
        self.lock = threading.RLock()
        self._file = file
        self._is_terminal = file.isatty()
        self._writer: int | None = None  # the rank whose line on the terminal is unfinished
        self._shows_bar = False

    def write(self, rank: int, data: bytes) -> None:
        if self._is_terminal:
            data = b"".join(self._labelled(rank, piece) for piece in _PIECES.findall(data))
        self._put(data)

    def _labelled(self, rank: int, piece: bytes) -> bytes:
        text, label = piece.removeprefix(b"\r"), b"[rank %d] " % rank
        redraws = piece.startswith(b"\r") and text != b"\n"
        if redraws and (self._shows_bar or self._writer in (None, rank)):
            start = b"\r" + label
        elif self._writer == rank:
            start = b""
        else:
            start = label if self._writer is None else b"\n" + label
        self._writer = None if text.endswith(b"\n") else rank
        self._shows_bar = self._writer is not None and (redraws or (self._shows_bar and not start))
        return start + text

    def end_line(self) -> None:
        """Before the command itself writes to a terminal."""
        with self.lock:
            if self._writer is not None:
                self._put(b"\n")
                self._writer, self._shows_bar = None, False

    def _put(self, data: bytes) -> None:
        try:
            self._file.buffer.write(data)
            self._file.buffer.flush()
        except OSError as error:  # the reader has left, or the disk is full
            self.error = error


class LiveOutput:
    """One stream of one rank."""

    def __init__(self, rank: int, stream: Stream) -> None:
        self._rank, self._stream = rank, stream
        self._held, self._held_since = b"", 0.0

    def feed(self, data: bytes) -> None:
        with self._stream.lock:
            lines, newline, rest = (self._held + data).rpartition(b"\n")
            if newline or not self._held:
                self._held_since = time.monotonic()
            self._held = rest
            self._stream.write(self._rank, lines + newline)
            if len(rest) > MOST_HELD:
                self.release()

    def release(self, older_than: float = 0.0) -> None:
        """Show the unfinished line, such as a progress bar."""
        with self._stream.lock:
            if self._held and time.monotonic() - self._held_since >= older_than:
                self._stream.write(self._rank, self._held)
                self._held = b""


def streams_differ() -> bool:
    """Whether stdout and stderr lead to different places, as after `> log.txt`."""
    try:
        return not os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())
    except (OSError, ValueError):
        return True


class LiveConsole(Console):
    def __init__(self, world_size: int, folder: str) -> None:
        super().__init__(range(world_size))
        self._folder = folder
        self._stdout, self._stderr = Stream(sys.stdout), Stream(sys.stderr)
        self._prints = [LiveOutput(rank, self._stdout) for rank in range(world_size)]
        self._errors = [LiveOutput(rank, self._stderr) for rank in range(world_size)]
        self._bytes_read = [0] * world_size

    def feed(self, rank: int, data: bytes) -> None:
        self._prints[rank].feed(data)

    def refresh(self) -> None:
        """Call it often, so that unfinished lines appear, and those in the files of stderr."""
        self._release(HOLD_SECONDS)

    @property
    def error(self) -> OSError | None:
        """Why one of the command's streams could not be written, if so."""
        return self._stdout.error or self._stderr.error

    def flush(self) -> None:
        self._release(0.0)
        self._stdout.end_line()
        self._stderr.end_line()

    def tell(self, text: str) -> None:
        self.flush()
        with contextlib.suppress(OSError):
            print(text, file=sys.stderr)

    def _release(self, older_than: float) -> None:
        for rank, output in enumerate(self._errors):
            path = stderr_path(self._folder, rank)
            with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
                file.seek(self._bytes_read[rank])
                output.feed(file.read())
                self._bytes_read[rank] = file.tell()
        for output in *self._prints, *self._errors:
            output.release(older_than)
