"""A timeline by rank."""

from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from matplotlib.patches import Rectangle

from shardlab.meters.bars import Bar, Timeline
from shardlab.plots import picture
from shardlab.plots.diagrams.svg import COLOURS
from shardlab.plots.picture import Picture, add_legend, lead, new_figure, titled, with_note

# The name of each of a pipeline's spans, with its words in a legend and its key in COLOURS.
PASSES = {
    "F": ("forward", "forward"),
    "B": ("backward", "backward"),
    "I": ("backward for inputs", "optimizer"),
    "W": ("backward for weights", "highlight"),
}
_SPAN_COLOURS = (picture.SKY, picture.RED, picture.YELLOW, picture.GREY, picture.GREEN)
_CALL_COLOURS = ("#222222", "#5E3C99", "#777777", "#B2ABD2")


def timeline(timelines: Timeline | Mapping[str, Timeline]) -> Picture:
    """A row for each rank, from `replay` or `wall_clock`. Calls run in a thin lane below it.

    Where a rank runs several stages, all but its first are drawn paler.
    """
    panels = {
        with_note(title, "modelled from a simulation") if line.simulated else title: line
        for title, line in titled(timelines).items()
    }
    bars = [bar for line in panels.values() for bar in line.bars]
    looks = _looks(bars)
    longest = max(line.duration for line in panels.values()) or 1
    heights = [0.7 + 0.36 * len(line.ranks) for line in panels.values()]
    figure, axes = new_figure(len(panels), height=0.6 + sum(heights), height_ratios=heights)
    facts = []
    for panel, (title, line) in zip(axes, panels.items(), strict=True):
        has_calls = any(bar.is_call for bar in line.bars)
        first = {rank: _first_stage(line, rank) for rank in line.ranks}
        for bar in line.bars:
            label, colour = looks[bar.name]
            if bar.stage not in (None, first[bar.rank]):
                label, colour = "_later stage", _paler(colour)  # "_" keeps it out of the legend
            _draw(panel, bar, line.ranks.index(bar.rank), (label, colour), longest, has_calls)
        panel.set_yticks(range(len(line.ranks)), [f"rank {rank}" for rank in line.ranks])
        panel.set(title=title, xlim=(0, longest), ylim=(len(line.ranks) - 0.5, -0.5))
        several = any(bar.stage not in (None, first[bar.rank]) for bar in line.bars)
        panel.set_xlabel(f"time ({line.unit})" + "; paler bars are a rank's later stages" * several)
        if line.unit == "ms":  # these times differ from run to run, and the words should not
            names = ", ".join(sorted({looks[bar.name][0] for bar in line.bars}))
            facts.append(f"{lead(title)}{names} by the wall clock")
        else:
            length = f"{line.duration:.3g} ms" if "ms" in line.unit else f"{line.duration:g} units"
            facts.append(f"{lead(title)}{length} long, {line.idle_share:.0%} idle")
    add_legend(figure)
    return Picture(figure, f"A timeline with a row for each rank. {'; '.join(facts)}.")


def _first_stage(line: Timeline, rank: int) -> int | None:
    return min((bar.stage for bar in line.spans(rank) if bar.stage is not None), default=None)


def _paler(colour: str) -> str:
    red, green, blue = (0.55 + 0.45 * part for part in to_rgb(colour))
    return to_hex((red, green, blue))


def _looks(bars: list[Bar]) -> dict[str, tuple[str, str]]:
    """Each name's words in the legend, and its colour."""
    used = {bar.name for bar in bars}
    looks = {name: (words, COLOURS[kind]) for name, (words, kind) in PASSES.items() if name in used}
    taken = {colour for _, colour in looks.values()}
    spare = [colour for colour in _SPAN_COLOURS if colour not in taken]
    for is_call, colours in (False, spare), (True, list(_CALL_COLOURS)):
        names = dict.fromkeys(b.name for b in bars if b.is_call == is_call and b.name not in looks)
        looks |= {name: (name, colours[i % len(colours)]) for i, name in enumerate(names)}
    return looks


def _draw(
    panel: Axes, bar: Bar, row: int, look: tuple[str, str], longest: float, has_calls: bool
) -> None:
    label, colour = look
    top, height = (0.2, 0.22) if bar.is_call else (-0.42, 0.56 if has_calls else 0.84)
    width = max(bar.end - bar.start, longest / 400)
    edge = 0.6 if width > longest / 150 else 0
    # Not `barh`, and out of the layout: both are slow for hundreds of bars.
    box = Rectangle((bar.start, row + top), width, height, fc=colour, ec="w", lw=edge, label=label)
    panel.add_artist(box).set_in_layout(False)
    if bar.index is not None and width > longest / 75 * len(str(bar.index)):
        x, y = bar.start + width / 2, row + top + height / 2
        panel.text(x, y, str(bar.index), ha="center", va="center", fontsize=8, in_layout=False)
