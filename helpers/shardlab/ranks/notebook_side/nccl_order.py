"""Finds messages that gloo delivers, but in an order that can hang on NCCL.

Gloo sends in the background. NCCL may run a rank's lone messages one after another, each holding
the GPU until its other end runs too. So we play them in that way, and see who is left waiting.
"""

import collections

from shardlab.calls.call import Call
from shardlab.calls.pairing import Meeting
from shardlab.formatting import name_ranks

_ADVICE = (
    "On NCCL, each send or receive can block the rank's later ones until the other rank makes\n"
    "the matching call. Here each matching call comes after a blocked one. Start the sends and\n"
    "receives together with `dist.batch_isend_irecv`, or let one rank of each pair receive first."
)


def _is_lone(call: Call) -> bool:
    return call.is_message and call.site is not None and not (call.site.batched or call.site.via)


class MessageOrder:
    def __init__(self) -> None:
        self._queues: dict[int, collections.deque[Meeting]] = collections.defaultdict(
            collections.deque
        )

    def add(self, call: Call, meeting: Meeting) -> None:
        if _is_lone(call):
            self._queues[call.rank].append(meeting)
        moved = [call.rank, *meeting.members] if call.is_message else []
        while moved:
            if (queue := self._queues[moved.pop()]) and not queue[0].missing:
                ends = [rank for rank, end in queue[0].calls.items() if _is_lone(end)]
                if all(self._queues[rank][0] is queue[0] for rank in ends):
                    for rank in ends:
                        self._queues[rank].popleft()
                    moved += ends

    def note(self) -> str:
        """For a launch in which every message was delivered: empty if NCCL would do so too."""
        heads = [queue[0].calls[rank] for rank, queue in sorted(self._queues.items()) if queue]
        if not heads:
            return ""
        who = name_ranks(call.rank for call in heads)
        return (
            f"Note: this works on gloo, but {who} could hang on NCCL, which GPUs use.\n"
            f"  rank {heads[0].rank}: {heads[0].site}\n{_ADVICE}"
        )
