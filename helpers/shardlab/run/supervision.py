"""Follows the ranks of a script as a launch's are followed, and ends them as torchrun does."""

import dataclasses
import time
from collections import Counter
from typing import Any

from shardlab.calls.call import Call, Site
from shardlab.errors import LaunchError
from shardlab.formatting import name_ranks
from shardlab.ranks.notebook_side.launch_state import LaunchState
from shardlab.ranks.notebook_side.progress import Progress
from shardlab.ranks.notebook_side.supervisor import JUDGE_EVERY, Supervisor
from shardlab.ranks.protocol import Exited, RankSpec, RankStatus, Returned, Signal
from shardlab.ranks.starter import RankProcess
from shardlab.run.live_output import LiveConsole
from shardlab.run.protocol import JOINING, Left, Quit, Remainder, Stepped
from shardlab.run.step_table import StepLog

# All in seconds.
WIND_DOWN_LIMIT = 30.0  # as under torchrun
PATIENCE = 2.0  # after this long, the user is told what the command is waiting for
WAKING_LIMIT = 1.0


class ScriptState(LaunchState):
    def __init__(self, world_size: int) -> None:
        super().__init__(world_size)
        self.steps = StepLog()
        self.joins: Counter[int] = Counter()  # each rank's calls of `init_process_group`
        self.left_at: Site | None = None  # where a rank left the script before its end
        self.done: set[int] = set()  # the ranks whose exit handlers have run, or that are gone
        self._status_times: dict[int, float] = {}  # when each rank's status last changed

    def record(self, rank: int, report: Any) -> None:
        if isinstance(report, Returned | Exited):
            self.done.add(rank)
        if isinstance(report, RankStatus):
            self._status_times[rank] = time.monotonic()
        match report:
            case Stepped() | Remainder():
                self.steps.add(rank, report)
            case Left():
                self.left_at = self.left_at or report.site
            case Call() if rank in self.outcomes:
                pass  # the exit handler of a rank that has failed must not hide that failure
            case Call(op="new_group"):  # torch's names for groups start again at each init
                name = f"{self.joins[rank]}/{report.group}"
                super().record(rank, dataclasses.replace(report, group=name))
            case Exited(code=0) if rank in self.ready:  # `os._exit(0)`
                super().record(rank, Returned(b""))
            case Exited(code=int(status)) if 0 < status < 256 and rank in self.ready:
                super().record(rank, Quit("SystemExit", str(status), "", status))
            case _:
                self.joins[rank] += isinstance(report, Call) and report.op == JOINING
                super().record(rank, report)

    def can_go_on(self) -> set[int]:
        """The ranks that may still get to the end of their script and of its exit handlers."""
        blocked = self.stuck() | self.mismatched_ranks() | set(self.prompts)
        return set(self.ranks) - self.done - blocked - self.stuck_at_exit()

    def stuck_at_exit(self) -> set[int]:
        """The failed ranks whose exit handlers wait for a rank that is stuck.

        Their calls are not paired, so only a wait that lasts shows that a call has no answer.
        """
        stuck, settled = self.stuck(), time.monotonic() - WAKING_LIMIT
        return {
            rank
            for rank in self.outcomes
            if (calls := self.statuses[rank].calls) and self._status_times[rank] < settled
            if all(stuck.intersection([c.peer] if c.is_message else c.ranks) for c in calls)
        }


class ScriptSupervisor(Supervisor):
    def __init__(
        self, processes: list[RankProcess], spec: RankSpec, payload: bytes, state: ScriptState
    ) -> None:
        self._state = state
        self.console = LiveConsole(len(processes), spec.folder)
        payloads = [payload] * len(processes)
        super().__init__(processes, spec, payloads, state, Progress(), self.console)

    def _show_progress(self, elapsed: float, started: bool) -> None:
        self.console.refresh()
        if self.console.error:
            raise self.console.error

    def _prepared_for_debugging(self, error: LaunchError) -> LaunchError:
        return error  # a terminal has no `%debug`

    def wind_down(self, signal_number: int, ranks: set[int]) -> None:
        """Signal these ranks, and wait for all the ranks to save what they want to save."""
        state, began = self._state, time.monotonic()
        for rank in ranks - set(state.outcomes):
            self._order(rank, Signal(signal_number))
        killed: set[int] = set()
        has_told = False
        while (waited := time.monotonic() - began) < WIND_DOWN_LIMIT and state.ready - state.done:
            if busy := state.can_go_on() & state.ready:
                self._take_reports(JUDGE_EVERY, lambda: not state.ready - state.done)
            elif finished := (state.done | state.stuck_at_exit()) - killed:
                # A rank that waits for one of these gets an error, and can then exit in good order.
                killed |= finished
                for rank in finished:
                    self._processes[rank].kill()
                self._take_reports(
                    WAKING_LIMIT, lambda: bool(state.can_go_on()) or not state.ready - state.done
                )
            else:
                return
            self.console.refresh()
            if busy and waited > PATIENCE and not has_told:
                has_told = True
                self.console.tell(
                    f"Waiting up to {WIND_DOWN_LIMIT:g} s for {name_ranks(busy)} to end. "
                    "Press Ctrl+C to kill the ranks now."
                )
