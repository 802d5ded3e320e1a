"""A pipeline schedule, pass by pass."""

from shardlab.meters.bars import Bar, Timeline
from shardlab.plots.diagrams.drawing import Drawing
from shardlab.plots.diagrams.layout import column, row
from shardlab.plots.diagrams.parts import Interval, cells, lanes
from shardlab.plots.diagrams.svg import text_width
from shardlab.plots.schedule import PASSES
from shardlab.plots.steppers.stepper import Stepper

_WIDTH = 700


def step_pipeline(timeline: Timeline) -> Stepper:
    """From `replay`. There is a step for each moment at which a pass begins."""
    spans = [bar for rank in timeline.ranks for bar in timeline.spans(rank)]
    if unknown := {bar.name for bar in spans} - set(PASSES):
        raise ValueError(f"A pipeline's spans are named F, B, I or W, not {min(unknown)!r}.")
    used = (look for name, look in PASSES.items() if any(bar.name == name for bar in spans))
    key = row(*(row(cells([""], kind), words) for words, kind in used), gap=20)
    drawings = []
    for now in sorted({round(bar.start, 9) for bar in spans}):
        rows, doings = {}, []
        for rank in timeline.ranks:
            begun = [bar for bar in timeline.spans(rank) if round(bar.start, 9) <= now]
            rows[f"rank {rank}"] = [_interval(bar, timeline.duration) for bar in begun]
            if begun and round(begun[-1].end, 9) > now:
                doings.append(f"rank {rank} runs {begun[-1].name}{_index(begun[-1])}")
            else:
                doings.append(f"rank {rank} is idle")
        chart = lanes(rows, _WIDTH, timeline.duration, "time (a bar's number is its microbatch)")
        drawings.append(
            Drawing(column(chart, key), f"At time {now:g} of the step, {', '.join(doings)}.")
        )
    return Stepper("A pipeline schedule", drawings)


def _index(bar: Bar) -> str:
    return "" if bar.index is None else str(bar.index)


def _interval(bar: Bar, duration: float) -> Interval:
    fits = text_width(_index(bar)) + 1 < (bar.end - bar.start) / duration * _WIDTH
    return bar.start, bar.end, _index(bar) * fits, PASSES[bar.name][1]
