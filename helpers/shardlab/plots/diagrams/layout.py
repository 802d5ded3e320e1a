"""Ways to put shapes together. A string in place of a shape stands for `text(string)`."""

import math
from collections.abc import Callable, Iterable, Sequence

from shardlab.plots.diagrams.parts import arrow, block, text
from shardlab.plots.diagrams.svg import COLOURS, FAINT, PANEL, Graphic, box, label, line

Item = Graphic | str


def _shape(item: Item) -> Graphic:
    return text(item) if isinstance(item, str) else item


def grid(rows: Sequence[Sequence[Item]], gap: float = 10, left: bool = False) -> Graphic:
    """A table whose columns are centred, or aligned to the `left`. Use "" for an empty place."""
    shapes = [list(map(_shape, items)) for items in rows]
    if len({len(items) for items in shapes}) != 1:
        raise ValueError('Each row of a grid needs the same number of items. Use "" for a gap.')
    widths = [max(each.width for each in items) for items in zip(*shapes, strict=True)]
    drawn, y, axis = "", 0.0, 0.0
    for items in shapes:
        x, axis = 0.0, max(each.axis for each in items)
        for each, width in zip(items, widths, strict=True):
            drawn += each.at(x if left else x + (width - each.width) / 2, y + axis - each.axis)
            x += width + gap
        y += axis + max(each.height - each.axis for each in items) + gap
    width = math.fsum(widths) + gap * (len(widths) - 1)
    return Graphic(width, y - gap, drawn, axis if len(shapes) == 1 else None)


def row(*items: Item, gap: float = 8) -> Graphic:
    return grid([items], gap)


def column(*items: Item, gap: float = 8) -> Graphic:
    return grid([[item] for item in items], gap)


def joined(items: Iterable[Item], link: Item) -> list[Item]:
    """The items with `link`, such as an arrow, between each one and the next."""
    return [each for item in items for each in (link, item)][1:]


def frame(title: str, *items: Item) -> Graphic:
    """A titled panel around a column of items: a rank, a node, a GPU or a module."""
    heading, inside = text(title, bold=True), column(*items)
    width, top = max(heading.width, inside.width) + 20, heading.height + 10
    height = top + inside.height + 10
    drawn = box(0, 0, width, height, PANEL, FAINT, ' rx="8" fill-opacity=".7"')
    drawn += heading.at((width - heading.width) / 2, 5) + inside.at((width - inside.width) / 2, top)
    return Graphic(width, height, drawn, top + inside.axis)


def across_ranks(*steps: Callable[[int], Item] | str, ranks: int = 4) -> Graphic:
    """A panel for each rank, with time running down.

    A step is a function from a rank to what that rank holds or does. A string is a collective: a
    band across all the ranks, with an arrow into it and out of it on each.
    """
    rows = [
        [] if isinstance(step, str) else [_shape(step(rank)) for rank in range(ranks)]
        for step in steps
    ]
    bands = [block(step).width for step in steps if isinstance(step, str)]
    wide = max(60, *(each.width for items in rows for each in items), *(b / ranks for b in bands))
    wide += 16
    width, y, drawn = ranks * (wide + 8) - 8, 28.0, ""
    centres = [rank * (wide + 8) + wide / 2 for rank in range(ranks)]
    for step, items in zip(steps, rows, strict=True):
        if isinstance(step, str):
            band = block(step, "communication", width - 12)
            drawn += band.at(6, y + 16)
            for x in centres:
                for top in y - 2, y + 17 + band.height:
                    drawn += line((x, top), (x, top + 16), colour=COLOURS["communication"])
            y += band.height + 38
            continue
        axis = max(each.axis for each in items)
        for x, each in zip(centres, items, strict=True):
            drawn += each.at(x - each.width / 2, y + axis - each.axis)
        y += axis + max(each.height - each.axis for each in items) + 6
    panels = "".join(
        box(x - wide / 2, 0, wide, y + 2, PANEL, FAINT, ' rx="8"')
        + label(f"rank {rank}", x, 14, bold=True)
        for rank, x in enumerate(centres)
    )
    return Graphic(width, y + 2, panels + drawn)


def ring(items: Sequence[Item], labels: Sequence[str] | None = None) -> Graphic:
    """Items in a row, each with an arrow to the next, and from the last back to the first."""
    names = list(labels or [""] * len(items))
    pairs = zip(items, map(arrow, names), strict=True)
    chain, note = row(*[each for pair in pairs for each in pair][:-1], gap=4), text(names[-1])
    y, bottom, right = chain.axis, chain.height + 14, chain.width + 22
    back = line((right, y), (right + 14, y), (right + 14, bottom), (0, bottom), (0, y), (18, y))
    drawn = chain.at(20, 0) + back + note.at((right + 14 - note.width) / 2, bottom + 3)
    return Graphic(right + 14, bottom + 3 + note.height, drawn, y)


def branches(*items: Item) -> Graphic:
    """Paths that fork on the left and join on the right. "" is a bare path, as for a residual."""
    paths = [_shape(item) if item else Graphic(0, 12, "") for item in items]
    width, y, drawn, levels = max(each.width for each in paths) + 60, 0.0, "", []
    for each in paths:
        left, level = (width - each.width) / 2, y + each.axis
        margin = 2 if each.width else 0
        drawn += each.at(left, y) + line((10, level), (left - margin, level), head=bool(margin))
        drawn += line((width - left + margin, level), (width - 18, level), head=False)
        levels.append(level)
        y += each.height + 10
    middle = (levels[0] + levels[-1]) / 2
    for x in 10, width - 18:
        drawn += line((x, levels[0]), (x, levels[-1]), head=False)
    drawn += line((0, middle), (10, middle), head=False)
    drawn += line((width - 18, middle), (width, middle))
    return Graphic(width, y - 10, drawn, middle)
