"""What all the watchers of a rank share: finding the user's line, and telling the notebook."""

import functools
import linecache
import os
import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from shardlab.calls.sites import is_library, is_plumbing, is_shardlab
from shardlab.silent.evidence import NO_WARNINGS, Evidence, Finding, Place

ALWAYS_SAMPLED = 8
_RANKS = Path(__file__).parents[1] / "ranks"
_LAUNCHER = os.path.join(_RANKS, "rank_side", "")
_SHIPPING = os.path.join(_RANKS, "shipping.py")


def stack() -> Iterator[FrameType]:
    """This thread's frames, from the innermost out to the launcher's."""
    frame: FrameType | None = sys._getframe(1)
    while frame and not frame.f_code.co_filename.startswith(_LAUNCHER):
        yield frame
        frame = frame.f_back


class Witness:
    def __init__(self, send: Callable[[Evidence], None]) -> None:
        self.send = send
        self._told: set[Hashable] = set()
        self._counts: Counter[Hashable] = Counter()
        self._silenced: dict[str, bool] = {}

    def here(self) -> Place | None:
        """The innermost line of the user's own code, or failing that, of a library's."""
        every = [(frame.f_code.co_filename, frame.f_lineno) for frame in stack()]
        lines = [line for line in every if not is_plumbing(line[0])]
        if not lines or every[-1][0] == _SHIPPING:  # the function has returned
            return None
        own = [line for line in lines if not (is_library(line[0]) or is_shardlab(line[0]))]
        return Place(*(own or lines)[0], any(self._is_silenced(filename) for filename, _ in own))

    def _is_silenced(self, filename: str) -> bool:
        if filename not in self._silenced:
            lines = linecache.getlines(filename)
            self._silenced[filename] = any(line.lstrip().startswith(NO_WARNINGS) for line in lines)
        return self._silenced[filename]

    def tell(self, finding: Finding) -> None:
        """Send the finding, unless this rank has sent the same one before."""
        if (key := (finding.identity, finding.is_silenced)) not in self._told:
            self._told.add(key)
            self.send(finding)

    def sample(self, key: Hashable) -> int | None:
        """Count a costly occasion. Returns its number if it is one of the first, or a power of 2.

        Counting, unlike a clock, picks the same occasions on every rank and in every run.
        """
        self._counts[key] += 1
        count = self._counts[key]
        return count if count <= ALWAYS_SAMPLED or count.bit_count() == 1 else None

    def safe_hook(self, observe: Callable[..., None]) -> Callable[..., None]:
        """A hook that `torch.compile` finds empty, and whose own faults cannot end the run."""

        @functools.wraps(observe)
        def hook(*args: Any) -> None:
            if torch.compiler.is_compiling():
                return
            try:
                observe(*args)
            except Exception as error:
                what = f"On {{ranks}}, {observe.__qualname__} raised {error!r}."
                self.tell(Finding("fault", what, (), "This is a fault of Shardlab."))

        return hook
