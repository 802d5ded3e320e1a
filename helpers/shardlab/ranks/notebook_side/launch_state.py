"""What the notebook knows about a running launch, kept up to date from the ranks' reports."""

import dataclasses
from collections.abc import Sequence

from shardlab.calls.call import ROOTED, Call
from shardlab.calls.pairing import Meeting, Pairing
from shardlab.ranks.notebook_side.mismatches import disagreement
from shardlab.ranks.notebook_side.nccl_order import MessageOrder
from shardlab.ranks.protocol import (
    CleanedUp,
    Exited,
    Frames,
    Outcome,
    Prompting,
    Raised,
    RankStatus,
    Ready,
    Received,
    Report,
    Returned,
)
from shardlab.silent.evidence import Finding, RankClaim, Trained
from shardlab.silent.verdict import Verdict


class LaunchState:
    def __init__(self, world_size: int, numbers: Sequence[int] = ()) -> None:
        self.ranks = range(world_size)
        self.numbers = numbers or self.ranks  # by which the user knows them, if they are simulated
        self.ready: set[int] = set()
        self.statuses = {rank: RankStatus(None) for rank in self.ranks}
        self.outcomes: dict[int, Outcome] = {}
        self.mismatches: list[Meeting] = []
        self.prompts: dict[int, str] = {}  # what each debugger that waits for a command has said
        self.frames: dict[int, Frames] = {}
        self.leftovers: dict[int, str | None] = {}  # of the ranks that have cleaned up or ended
        self.message_order = MessageOrder()
        self.verdict = Verdict(world_size)
        self._pairing = Pairing()
        # The calls that some rank has yet to answer, by rank and serial.
        self._open: dict[int, dict[int, Meeting]] = {rank: {} for rank in self.ranks}
        self._from_anyone: dict[tuple[int, int], Call] = {}

    def record(self, rank: int, report: Report) -> None:
        match report:
            case Ready():
                self.ready.add(rank)
            case RankStatus():
                self.statuses[rank] = report
            case Call() if report.from_anyone:
                self._from_anyone[rank, report.serial] = report
            case Call():
                self._pair(report)
            case Received():
                if call := self._from_anyone.pop((rank, report.serial), None):
                    self._pair(dataclasses.replace(call, peer=report.source))
            case Finding() | RankClaim() | Trained():
                self.verdict.add(rank, report)
            case Prompting():
                self.prompts[rank] = report.text
            case Frames():
                self.frames[rank] = report
            case CleanedUp():
                self.leftovers[rank] = report.leftover
            case Returned() | Raised() | Exited():
                self.prompts.pop(rank, None)
                self.outcomes.setdefault(rank, report)
                if isinstance(report, Exited):
                    self.frames.setdefault(rank, Frames(()))
                    self.leftovers[rank] = "the process has ended"
                    self._pair_last_receives(rank)

    def _pair(self, call: Call) -> None:
        meeting = self._pairing.add(call)
        self._open[call.rank][call.serial] = meeting
        self.message_order.add(call, meeting)
        if meeting not in self.mismatches and disagreement(meeting, call):
            self.mismatches.append(meeting)
        if not meeting.missing:
            for member in meeting.calls.values():
                self._open[member.rank].pop(member.serial, None)

    def _pair_last_receives(self, rank: int) -> None:
        """Gloo aborts on a message too big for its buffer, before it says whose message it was."""
        for call in self.open_calls(rank):
            senders = self._senders(call) if call.from_anyone else []
            if too_big := [send for send in senders if send.nbytes > call.nbytes]:
                self.record(rank, Received(call.serial, too_big[0].rank))

    def open_calls(self, rank: int) -> list[Call]:
        """This rank's calls that some other rank has not answered."""
        calls = [meeting.calls[rank] for meeting in self._open[rank].values()]
        return calls + [call for call in self._from_anyone.values() if call.rank == rank]

    def mismatched_ranks(self) -> set[int]:
        return {rank for meeting in self.mismatches for rank in meeting.calls}

    def finished_ranks(self) -> list[int]:
        """The ranks whose function has returned or raised, with none of their calls unanswered."""
        candidates = self.ready - self.mismatched_ranks()
        return [
            rank
            for rank, end in sorted(self.outcomes.items())
            if isinstance(end, Raised) or (isinstance(end, Returned) and not end.unwaited)
            if rank in candidates and not self.open_calls(rank)
        ]

    def meeting(self, call: Call) -> Meeting | None:
        return self._open[call.rank].get(call.serial)

    def _senders(self, receive: Call) -> list[Call]:
        calls = (call for rank in receive.ranks for call in self.open_calls(rank))
        return [call for call in calls if _could_fill(call, receive)]

    def awaited(self, rank: int) -> list[Call]:
        """The calls that a blocked rank may be waiting on."""
        status = self.statuses[rank]
        if rank in self.outcomes or not status.blocked:
            return []
        return list(status.calls) or self.open_calls(rank)

    def stuck(self) -> set[int]:
        """The ranks that wait for one another, or for ranks that have ended.

        Time plays no part: a rank that waits for one that is computing or asleep is not stuck.
        """
        stuck = {rank for rank in self.ranks if self.awaited(rank)}
        while True:
            lost = stuck | set(self.outcomes)
            still = {r for r in stuck if all(self._cannot_end(c, lost) for c in self.awaited(r))}
            if still == stuck:
                return stuck
            stuck = still

    def _cannot_end(self, call: Call, lost: set[int]) -> bool:
        """Whether `call` can never finish if the ranks in `lost` make no more calls."""
        if (call.rank, call.serial) in self._from_anyone:
            return lost >= set(call.ranks) and not self._senders(call)
        meeting = self.meeting(call)
        if meeting is None or any(_could_fill(call, other) for other in self._from_anyone.values()):
            return False
        # A leaf of a gather, say, can finish without the other leaves.
        return meeting.missing <= lost if call.op in ROOTED else bool(meeting.missing & lost)


def _could_fill(call: Call, receive: Call) -> bool:
    ours = call.op, call.peer, call.group, call.tag
    return ours == ("send", receive.rank, receive.group, receive.tag)
