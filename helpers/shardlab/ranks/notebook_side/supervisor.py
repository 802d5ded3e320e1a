"""Follows the ranks of one launch until all have returned, or it is clear why they will not."""

import contextlib
import dataclasses
import logging
import os
import queue
import time
from collections.abc import Callable
from typing import Any

from shardcore.processes import in_background
from shardlab.errors import LaunchError, MachineError, RankError
from shardlab.ranks.notebook_side.console import Console
from shardlab.ranks.notebook_side.diagnosis import diagnose, timed_out
from shardlab.ranks.notebook_side.launch_state import LaunchState
from shardlab.ranks.notebook_side.progress import Progress
from shardlab.ranks.notebook_side.warning_policy import is_strict, should_warn
from shardlab.ranks.post_mortem import advice_traceback, rebuild_traceback
from shardlab.ranks.protocol import (
    END_OF_OUTPUT,
    CleanedUp,
    CleanUp,
    Command,
    Displayed,
    Exited,
    Order,
    Raised,
    RankSpec,
    Report,
    Returned,
    SendFrames,
    read_message,
    write_bytes,
    write_message,
)
from shardlab.ranks.starter import RankProcess

# All in seconds.
JUDGE_EVERY = 0.05
START_LIMIT = 180.0
# After a failure the other ranks may run on this long, so that the prints and the message do not
# depend on which rank was quickest.
GRACE = 1.5
CONFIRM_DEADLOCK = 0.4
# A prompt waits this long for that of the rank whose turn it is, which may be about to come.
PROMPT_TURN = 0.5
FRAMES_LIMIT = 5.0
CLEAN_UP_LIMIT = 10.0

_log = logging.getLogger("shardlab.ranks")


class Supervisor:
    def __init__(
        self,
        processes: list[RankProcess],
        spec: RankSpec,
        payloads: list[bytes],
        launch: LaunchState,
        progress: Progress,
        console: Console | None = None,
    ) -> None:
        self._processes = processes
        self._spec = dataclasses.replace(spec, warns=spec.watch and should_warn())
        self._progress = progress
        self._launch = launch
        self._console = console or Console(launch.numbers)
        self._turn = 0  # the rank whose debugger is heard first
        self._inbox: queue.SimpleQueue[tuple[int, Report]] = queue.SimpleQueue()
        self._since: dict[str, tuple[Any, float]] = {}
        self._readers = []
        for rank in self._launch.ranks:
            in_background(self._begin, rank, payloads[rank])
            in_background(self._read_reports, rank)
            self._readers.append(in_background(self._read_output, rank))

    def _begin(self, rank: int, payload: bytes) -> None:
        self._order(rank, dataclasses.replace(self._spec, rank=rank))
        with contextlib.suppress(OSError, ValueError):
            write_bytes(self._processes[rank].orders, payload)

    def _order(self, rank: int, order: Order) -> None:
        with contextlib.suppress(OSError, ValueError):  # the rank has died, which is reported
            write_message(self._processes[rank].orders, order)

    def _read_reports(self, rank: int) -> None:
        """Read until the rank is ready for another launch, or has ended."""
        process = self._processes[rank]
        while (report := read_message(process.reports)) is not None:
            if isinstance(report, Displayed):
                self._console.keep(rank, report)
            else:
                self._inbox.put((rank, report))
            if isinstance(report, CleanedUp) and report.leftover is None:
                return
        process.reports.close()
        self._inbox.put((rank, Exited(process.exit_code.result())))

    def _read_output(self, rank: int) -> None:
        pipe = self._processes[rank].output
        held = b""  # what may be the beginning of END_OF_OUTPUT
        while data := os.read(pipe.fileno(), 65536):
            data = held + data
            start = data.rfind(END_OF_OUTPUT[:1])
            held = data[start:] if start >= 0 and END_OF_OUTPUT.startswith(data[start:]) else b""
            self._console.feed(rank, data.removesuffix(held))
            if held == END_OF_OUTPUT:
                return
        pipe.close()

    def results(self, timeout: float, began: float) -> list[bytes]:
        """Each rank's pickled result. The clock for `timeout` starts when all ranks are up."""
        launch = self._launch
        try:
            self._follow(timeout, began)
            if error := diagnose(launch):
                raise error
        except LaunchError as error:
            raise self._prepared_for_debugging(error) from None
        if is_strict() and (warnings := launch.verdict.warnings(with_faults=True)):
            raise LaunchError("\n\n".join(warnings))
        ends = (launch.outcomes[rank] for rank in launch.ranks)
        return [end.value for end in ends if isinstance(end, Returned)]

    def clean_up(self, ranks: list[int]) -> list[int]:
        """Tell these ranks to clean up. Returns those that can serve another launch."""
        leftovers = self._launch.leftovers
        for rank in ranks:
            self._order(rank, CleanUp())
        self._take_reports(CLEAN_UP_LIMIT, lambda: leftovers.keys() >= set(ranks))
        for rank in ranks:
            if leftover := leftovers.setdefault(rank, "cleaning up took too long"):
                _log.info("Rank %d is not used again, because of %s.", rank, leftover)
            else:
                self._readers[rank].join()  # the next launch will read from the same pipe
        return [rank for rank in ranks if leftovers[rank] is None]

    def _follow(self, timeout: float, began: float) -> None:
        launch = self._launch
        while launch.prompts or not self._is_over():
            if launch.prompts:
                self._answer_a_prompt()
            started = len(launch.ready) == len(launch.ranks)
            if self._lasted("started", started) > timeout:
                raise diagnose(launch) or timed_out(launch, timeout, self._spec.watch)
            if self._lasted("starting", not started) > START_LIMIT:
                raise MachineError(
                    f"The ranks did not start and connect to each other in {START_LIMIT:g} s. "
                    "Run `shardlab doctor` in a terminal."
                )
            self._show_progress(time.monotonic() - began, started)
            self._take_reports(JUDGE_EVERY, lambda: len(launch.outcomes) == len(launch.ranks))
            for rank, end in launch.outcomes.items():
                if isinstance(end, Raised) and end.error_type == "BdbQuit":
                    where = f"on rank {launch.numbers[rank]}"
                    raise LaunchError(f"You quit the debugger {where}, which ends the run.")

    def _take_reports(self, seconds: float, is_enough: Callable[[], bool]) -> None:
        until = time.monotonic() + seconds
        with contextlib.suppress(queue.Empty):
            while not is_enough() and (left := until - time.monotonic()) > 0:
                self._launch.record(*self._inbox.get(timeout=left))

    def _answer_a_prompt(self) -> None:
        """One rank is heard for as long as it keeps asking, and then the lowest of the others."""
        launch = self._launch
        self._take_reports(PROMPT_TURN, lambda: self._turn in {*launch.prompts, *launch.outcomes})
        if self._turn not in launch.prompts:
            self._turn = min(launch.prompts, default=0)
        if self._turn in launch.prompts:
            self._progress.clear()
            line = self._console.ask(self._turn, launch.prompts.pop(self._turn))
            self._order(self._turn, Command(line))
        self._since.clear()  # no limit runs out while the user thinks

    def _prepared_for_debugging(self, error: LaunchError) -> LaunchError:
        """Give it a traceback that ends in the user's frames, or else in advice, for `%debug`."""
        launch, traceback = self._launch, None
        rank = launch.numbers.index(error.rank) if isinstance(error, RankError) else 0
        if isinstance(error, RankError) and isinstance(launch.outcomes[rank], Raised):
            self._order(rank, SendFrames())
            self._take_reports(FRAMES_LIMIT, lambda: rank in launch.frames)
            if rank in launch.frames:
                traceback, error.variables = rebuild_traceback(launch.frames[rank])
            if traceback and self._spec.in_notebook:
                advice = (
                    f"To look at rank {error.rank}'s variables there, run `%debug` in a new cell."
                )
                error.args = (f"{error}\n\n{advice}",)
        if traceback is None and self._spec.in_notebook:
            traceback = advice_traceback()
        return error.with_traceback(traceback)

    def _is_over(self) -> bool:
        launch = self._launch
        stuck = launch.stuck()
        at_odds = launch.mismatched_ranks()
        if at_odds or not all(isinstance(end, Returned) for end in launch.outcomes.values()):
            settled = stuck | at_odds | set(launch.outcomes)
            return len(settled) == len(launch.ranks) or self._lasted("failed", True) > GRACE
        waits = {rank: launch.statuses[rank] for rank in stuck}
        confirmed = self._lasted("stuck", waits) > CONFIRM_DEADLOCK
        return confirmed or len(launch.outcomes) == len(launch.ranks)

    def _lasted(self, name: str, state: Any) -> float:
        """For how long `state` has been true and unchanged."""
        now = time.monotonic()
        if name not in self._since or self._since[name][0] != state:
            self._since[name] = state, now
        return now - self._since[name][1] if state else 0.0

    def _show_progress(self, elapsed: float, started: bool) -> None:
        if self._progress.is_due(elapsed):
            total, done = len(self._launch.ranks), len(self._launch.outcomes)
            state = f"{total - done} of {total} ranks running" if started else "starting the ranks"
            self._progress.show(elapsed, state, [out.lines() for out in self._console.outputs])

    def flush_output(self) -> None:
        """Call it once each rank has been stopped or has cleaned up."""
        until = time.monotonic() + 2  # a process that a rank left running may hold a pipe open
        for reader in self._readers:
            reader.join(max(until - time.monotonic(), 0))
        self._console.flush()

    def show_output(self) -> None:
        self.flush_output()
        if warnings := self._launch.verdict.warnings():
            print(*warnings, sep="\n\n", flush=True)
        ends = self._launch.outcomes.values()
        all_returned = sum(isinstance(end, Returned) for end in ends) == len(self._launch.ranks)
        note = self._launch.message_order.note()
        if note and all_returned and self._spec.device == "cpu":
            print(note, flush=True)
