"""Plays the recorded steps of several ranks, each until it must wait for another."""

import abc
import dataclasses
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Generic, TypeVar

from shardlab.calls.call import Call
from shardlab.calls.pairing import Meeting, Pairing
from shardlab.meters.bars import Bar
from shardlab.meters.counterparts import mirrored_sends
from shardlab.meters.events import Wait
from shardlab.meters.meter import Meter

Step = TypeVar("Step")


class Playback(abc.ABC, Generic[Step]):
    """A clock for each rank. A subclass says how long each step takes."""

    def __init__(self, meters: Sequence[Meter]) -> None:
        self.bars: list[Bar] = []
        self.now = {meter.rank: 0.0 for meter in meters}
        self.meetings: dict[tuple[int, int], Meeting] = {}  # by a call's rank and serial
        self.is_simulated = any(meter.simulated for meter in meters)
        self._pairing = Pairing()
        self._mirrored = {m.rank: mirrored_sends(m, self.now) for m in meters if m.simulated}
        waits = (event for meter in meters for event in meter.events if isinstance(event, Wait))
        self._sources = {(wait.call.rank, wait.call.serial): wait.source for wait in waits}

    @abc.abstractmethod
    def play(self, rank: int, step: Step) -> Call | None:
        """Advances the rank's clock, or returns the call whose other ranks have not got to it."""

    def run(self, steps: Mapping[int, Iterable[Step]]) -> None:
        queues = {rank: deque(each) for rank, each in steps.items()}
        while any(queues.values()):
            played, blocked = 0, []
            for rank, queue in queues.items():
                while queue and not (call := self.play(rank, queue[0])):
                    queue.popleft()
                    played += 1
                blocked += [(rank, call)] if queue else []
            if not played:
                rank, call = blocked[0]
                raise ValueError(
                    f"Rank {rank} waited in {call}, and no meter holds the other side. Pass the "
                    "meters of all ranks, each measured around the same part of the program."
                )

    def with_counterpart(self, call: Call) -> list[Call]:
        """The call, and any that a rank which was not simulated makes at the same moment."""
        mirrored = self._mirrored.get(call.rank, {}).get(call.serial)
        return [call, mirrored] if mirrored else [call]

    def has_begun(self, meeting: Meeting) -> bool:
        """A rank that was not simulated joins a collective when the last simulated one does."""
        if not self.is_simulated:
            return not meeting.missing
        is_unsent = all(call.op == "recv" for call in meeting.calls.values())
        absent = (rank for rank in self.now if rank not in meeting.calls)
        return not is_unsent and not any(rank in meeting.members for rank in absent)

    def join(self, call: Call) -> Meeting:
        """A receive from any rank is paired with the sender that it really had."""
        if call.from_anyone:
            call = dataclasses.replace(call, peer=self._sources.get((call.rank, call.serial)))
        self.meetings[call.rank, call.serial] = meeting = self._pairing.add(call)
        return meeting
