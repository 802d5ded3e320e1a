"""The ring all-reduce, step by step."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch.distributed as dist

from shardlab.plots.diagrams.drawing import Drawing
from shardlab.plots.diagrams.layout import column, frame, ring
from shardlab.plots.diagrams.parts import cells
from shardlab.plots.diagrams.svg import Graphic
from shardlab.plots.steppers.stepper import Stepper


@dataclass(frozen=True)
class RingStep:
    """One rank after one step. There is no piece before the first step."""

    values: tuple[int, ...]
    sent: int | None = None
    received: int | None = None


@dataclass(frozen=True)
class _Note:
    piece: int
    number: int
    terms: int  # how many ranks' numbers have been added into it


def record_ring() -> list[RingStep]:
    """Launch this on 2 to 4 ranks. Each has a number for each piece, with a digit of its own.

    The ranks pass labelled notes, not tensors, since the ring of tensors is an exercise.
    """
    me, count = dist.get_rank(), dist.get_world_size()
    if not 2 <= count <= 4:
        raise ValueError(f"The picture of a ring has room for 2 to 4 ranks, not for {count}.")
    values = [(piece + 1) * 10**me for piece in range(count)]
    steps, note = [RingStep(tuple(values))], _Note(range(count)[me - 1], values[me - 1], 1)
    while len(steps) < 2 * count - 1:
        sent, note = note.piece, _pass_on(note, me, count)
        if note.terms < count:
            note = _Note(note.piece, note.number + values[note.piece], note.terms + 1)
        values[note.piece] = note.number
        steps.append(RingStep(tuple(values), sent, note.piece))
    return steps


def _pass_on(note: _Note, me: int, count: int) -> _Note:
    """Rank 0 sends first, and every other rank sends once it has received."""
    inbox = [note]
    if me == 0:
        dist.send_object_list([note], dst=1)
    dist.recv_object_list(inbox, src=range(count)[me - 1])
    if me != 0:
        dist.send_object_list([note], dst=(me + 1) % count)
    return inbox[0]


def step_ring(ranks: Sequence[Sequence[RingStep]]) -> Stepper:
    """From `launch(record_ring, world_size=4)`."""
    totals = [sum(pieces) for pieces in zip(*(rank[0].values for rank in ranks), strict=True)]
    half, drawings = len(ranks) - 1, []
    for number, states in enumerate(zip(*ranks, strict=True)):
        panels = [frame(f"rank {i}", _pieces(state, totals)) for i, state in enumerate(states)]
        labels = ["\n" if state.sent is None else f"piece {state.sent}" for state in states]
        if number == 0:
            caption = f"Each rank starts with its own tensor, cut into {len(totals)} pieces."
            labels = ["next rank"] * len(states)
        else:
            phase, action = (
                ("Reduce-scatter", "adds it to")
                if number <= half
                else ("All-gather", "copies it over")
            )
            caption = (
                f"{phase}, step {(number - 1) % half + 1} of {half}. Each rank receives one piece, "
                f"and {action} its own. Rank 0 received piece {states[0].received}, and now holds "
                f"{list(states[0].values)}."
            )
        key = "Piece 0 is at the top. Blue: just added to. Orange: the complete sum."
        drawings.append(Drawing(column(ring(panels, labels), key), caption))
    return Stepper("A ring all-reduce", drawings)


def _pieces(state: RingStep, totals: Sequence[int]) -> Graphic:
    def kind(piece: int) -> str:
        if state.values[piece] == totals[piece]:
            return "gradients"
        return "data" if piece == state.received else "empty"

    return column(*(cells([value], kind(i), 60) for i, value in enumerate(state.values)), gap=0)
