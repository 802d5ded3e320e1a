"""`measure`: what a block of code holds and sends on this rank."""

import contextlib
import functools
import gc
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch.distributed as dist

from shardlab import torch_private
from shardlab.calls.call import Call
from shardlab.calls.tap import tap
from shardlab.meters.events import Event, Issue, Span
from shardlab.meters.memory import KINDS, MemoryLog
from shardlab.meters.operations import OperationLog, Stretch
from shardlab.meters.recorder import Recorder
from shardlab.meters.storage_tracker import StorageTracker
from shardlab.meters.storages import plain_tensors
from shardlab.tables import Table


class _OpenBlock(NamedTuple):
    tracker: StorageTracker
    recorder: Recorder
    cleanup: contextlib.ExitStack


class Meter:
    """The readings of one `with measure()` block. It can be returned from a rank."""

    def __init__(self) -> None:
        self.rank = dist.get_rank() if dist.is_initialized() else 0
        self.simulated = torch_private.is_without_peers()
        self.events: list[Event] = []
        self.stretches: list[Stretch] = []
        self._memory = MemoryLog()
        self._open: _OpenBlock | None = None

    @property
    def peak_bytes(self) -> int:
        """The most that was alive at one time."""
        return self._memory.peak

    @property
    def held_bytes(self) -> int:
        """What was alive at the end of the block; inside the block, what is alive now."""
        if self._open:
            self._open.tracker.settle()
        return self._memory.held

    @property
    def held_by_kind(self) -> dict[str, int]:
        """`held_bytes` as weights, gradients, optimizer, activations and other."""
        return self._reviewed().by_kind(self._memory.ticks)

    @property
    def peak_by_kind(self) -> dict[str, int]:
        """The same five at the moment of the peak. They add up to `peak_bytes`."""
        return self._reviewed().by_kind(self._memory.peak_tick)

    @property
    def history(self) -> dict[str, list[int]]:
        """The bytes of each kind at the start, after each allocation, and at the end."""
        return self._reviewed().history()

    @property
    def calls(self) -> list[Call]:
        """Each collective and message, in the order that this rank made them."""
        return [event.call for event in self.events if isinstance(event, Issue)]

    @property
    def sent_bytes(self) -> int:
        """The bytes that those calls send from this rank, when collectives go round a ring."""
        return sum(call.sent_bytes for call in self.calls)

    @property
    def sent_by_op(self) -> dict[str, int]:
        """`sent_bytes` by the name of the call, such as "all_gather"."""
        totals: Counter[str] = Counter()
        for call in self.calls:
            totals[call.op] += call.sent_bytes
        return dict(totals)

    def reset_peak(self) -> None:
        """Forget the peak so far, such as that of building a model. What is alive still counts."""
        self._block_for("reset_peak").tracker.settle()
        self._memory.peak = 0
        self._memory.tick()

    def _start_over(self) -> None:
        """Forget the calls and the history, so that a block can stay open for a long run."""
        tracker, recorder, _ = self._block_for("_start_over")
        tracker.forget_history()
        recorder.forget_calls()

    def label(self, kind: str, *tensors: Any) -> None:
        """Count these tensors as `kind`, for state that is kept outside modules and optimizers."""
        if kind not in KINDS:
            raise ValueError(f"{kind!r} is not a kind of memory. Use one of: {', '.join(KINDS)}.")
        tracker = self._block_for("label").tracker
        for tensor in plain_tensors(tensors):
            tracker.label(kind, tensor, final=True)

    def span(
        self, name: str, index: int | None = None, stage: int | None = None
    ) -> contextlib.AbstractContextManager[None]:
        """Mark a stretch of computing for a timeline: `with meter.span("F", microbatch):`."""
        return self._block_for("span").recorder.span(Span(name, index, stage))

    def follow(self, *stages: Any) -> None:
        """Mark the spans of `torch.distributed.pipelining` stages until the block ends.

        They are named as in torch: F is forward and B is backward, or, where a schedule splits
        backward, I is the part for the inputs and W the part for the weights.
        """
        cleanup = self._block_for("follow").cleanup
        for stage in stages:
            spanned = functools.partial(self._run_in_span, stage.stage_index)
            cleanup.enter_context(torch_private.wrapping_passes(stage, spanned))

    def _run_in_span(self, stage: int, name: str, microbatch: int, run: Callable[[], Any]) -> Any:
        with self.span(name, microbatch, stage):
            return run()

    def _block_for(self, method: str) -> _OpenBlock:
        if self._open is None:
            raise RuntimeError(f"meter.{method}() only works inside its `with measure()` block.")
        return self._open

    def _reviewed(self) -> MemoryLog:
        if self._open:
            self._open.tracker.settle()
            self._open.tracker.review()
        return self._memory

    def _tables(self) -> list[Table]:
        held, peak = self.held_by_kind, self.peak_by_kind
        rows: list[list[Any]] = [[k, held[k], peak[k]] for k in KINDS if held[k] or peak[k]]
        rows.append(["total", self.held_bytes, self.peak_bytes])
        name = f"rank {self.rank}" + ", simulated" * self.simulated
        tables = [Table([name, "bytes held", "bytes at the peak"], rows)]
        if counts := Counter(call.op for call in self.calls):
            rows = [[op, counts[op], sent] for op, sent in self.sent_by_op.items()]
            rows.append(["total", counts.total(), self.sent_bytes])
            tables.append(Table([name, "calls", "bytes sent"], rows))
        return tables

    def __repr__(self) -> str:
        return (
            f"Meter(rank={self.rank}, {'simulated, ' * self.simulated}"
            f"held_bytes={self.held_bytes:_}, "
            f"peak_bytes={self.peak_bytes:_}, sent_bytes={self.sent_bytes:_})"
        )

    def __str__(self) -> str:
        return "\n\n".join(map(str, self._tables()))

    def _repr_html_(self) -> str:
        return "".join(table._repr_html_() for table in self._tables())


Meters = Iterable[Meter] | Mapping[int, Meter]  # as `launch` and `simulate` return them


def meters_in(run: Meters) -> list[Meter]:
    meters = list(run.values() if isinstance(run, Mapping) else run)
    for each in meters:
        if not isinstance(each, Meter):
            raise TypeError(
                f"Each rank's result must be a meter, and one is a {type(each).__name__}. If your "
                "function returns several things, pick the meter out of each rank's result."
            )
    return meters


def measure(*existing: Any) -> contextlib.AbstractContextManager[Meter]:
    """Count the memory and traffic of a block, on a rank or in a single process.

    Memory is the storage made inside the block, plus that of the tensors, modules and optimizers
    in `existing`. The same program gives the same readings to the byte on every run.
    """
    return _measuring(list(existing), can_replay=True)


def measure_bytes(*existing: Any) -> contextlib.AbstractContextManager[Meter]:
    """`measure` for the checks. It is quicker, as it leaves out what only `replay` needs."""
    return _measuring(list(existing), can_replay=False)


@contextlib.contextmanager
def _measuring(existing: list[Any], can_replay: bool) -> Iterator[Meter]:
    meter = Meter()
    operations = OperationLog(meter.stretches, meter.events)
    tracker = StorageTracker(meter._memory, operations if can_replay else None)
    recorder = Recorder(meter.events, operations)
    with contextlib.ExitStack() as cleanup:
        # When the collector runs is a matter of chance, so it runs once, at the end.
        with tap().frames_lock:
            if gc.isenabled():
                gc.disable()
                cleanup.callback(gc.enable)
        cleanup.callback(setattr, meter, "_open", None)
        cleanup.callback(tracker.close)
        cleanup.callback(gc.collect)
        tap().listeners.append(recorder)
        cleanup.callback(tap().listeners.remove, recorder)
        cleanup.enter_context(tracker.recording())
        tracker.admit(tuple(existing))
        existing.clear()  # being measured must not keep anything alive
        meter._open = _OpenBlock(tracker, recorder, cleanup)
        yield meter
