"""Stands in for the senders that a simulation left out, where a simulated rank behaves as they do.

In a ring, every rank sends as it receives. The message that a rank gets from its left neighbour
therefore leaves at the same moment as the one that it sends to its right. A pipeline has no such
symmetry, so each of its stages must be simulated.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Hashable
from itertools import accumulate

from shardlab.calls.call import Call
from shardlab.meters.events import Issue, Span
from shardlab.meters.meter import Meter


def mirrored_sends(meter: Meter, present: Collection[int]) -> dict[int, Call]:
    """For the serial of one of this rank's sends, the absent rank's send that goes with it."""
    sends: dict[Hashable, list[tuple[int, Call]]] = defaultdict(list)
    receives: dict[Hashable, list[tuple[int, Call]]] = defaultdict(list)
    for work, event in zip(_work_before(meter), meter.events, strict=True):
        if isinstance(event, Issue) and (call := event.call).is_message:
            if call.op == "send":
                sends[call.group, call.tag, _distance(call)].append((work, call))
            elif call.peer not in present:
                receives[call.group, call.tag, _distance(call)].append((work, call))
    mirrored = {}
    for channel, received in receives.items():
        sent = iter(sends[channel])
        for work, call in received:
            sent_after, send = next(sent, (None, call))
            # Two ranks that send to each other look the same as a pipeline of two stages.
            if sent_after != work or send.peer == call.peer or call.peer is None:
                raise ValueError(
                    f"Rank {meter.rank} waits for a message from rank {call.peer}, which was not "
                    "simulated and does other work, as another stage of a pipeline does. Add rank "
                    f"{call.peer} to `ranks`, with one rank of every other stage."
                )
            mirrored[send.serial] = dataclasses.replace(send, rank=call.peer, peer=call.rank)
    return mirrored


def _distance(call: Call) -> int:
    """How many places round its group the message travels."""
    assert call.peer is not None
    places = call.ranks.index(call.peer) - call.ranks.index(call.rank)
    return (places if call.op == "send" else -places) % len(call.ranks)


def _work_before(meter: Meter) -> list[int]:
    """For each event, how many matmuls and spans the rank had run by then."""
    work = [int(isinstance(event, Span)) for event in meter.events] + [0]
    for stretch in meter.stretches:
        work[stretch.before] += len(stretch.matmuls)
    return list(accumulate(work[:-1]))
