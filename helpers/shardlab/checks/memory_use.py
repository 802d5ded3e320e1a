"""The memory that a block uses, in tensors and outside them."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from shardlab.checks.outside_torch import PEAK_SLACK_BYTES, Outside, outside_torch
from shardlab.meters.meter import Meter, measure_bytes


class MemoryUse(NamedTuple):
    meter: Meter
    outside: Outside | None

    @property
    def held_bytes(self) -> int:
        """What was alive at the end of the block; inside the block, what is alive now."""
        return self.meter.held_bytes + (self.outside.held_bytes if self.outside else 0)

    @property
    def peak_bytes(self) -> int:
        return max(self.meter.peak_bytes, self.outside.peak_bytes if self.outside else 0)


@contextlib.contextmanager
def memory_use(
    *existing: Any, when: bool = True, joint_peak: bool = False, peak_slack: int = PEAK_SLACK_BYTES
) -> Iterator[MemoryUse]:
    """`measure` and `outside_torch` together. Unless `when` is true, every reading is 0.

    With `joint_peak`, the peak is that of tensors and other memory added up at each moment.
    Without it, the peak is the larger of their two peaks.
    """
    if not when:
        yield MemoryUse(Meter(), None)
        return
    with (
        measure_bytes(*existing) as meter,
        outside_torch(peak_slack=peak_slack, meter=meter if joint_peak else None) as outside,
    ):
        yield MemoryUse(meter, outside)
