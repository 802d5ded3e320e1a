"""The parts of a diagram: text, tensors, blocks, arrows, bars and timelines."""

import itertools
import textwrap
from collections.abc import Collection, Mapping, Sequence
from typing import Literal

from shardlab.plots.diagrams.svg import (
    FAINT,
    INK,
    LINE_HEIGHT,
    Graphic,
    box,
    label,
    line,
    text_width,
    tint,
)

Interval = tuple[float, float, str, str]  # start, end, label, kind


def text(words: str, bold: bool = False, wrap: int = 100) -> Graphic:
    """Centred lines. They break at each newline, and after at most `wrap` characters."""
    lines = [each for part in words.splitlines() for each in textwrap.wrap(part, wrap)]
    width = max((text_width(each, bold) for each in lines), default=0)
    drawn = (label(each, width / 2, (i + 0.5) * LINE_HEIGHT, bold) for i, each in enumerate(lines))
    return Graphic(width, len(lines) * LINE_HEIGHT, "".join(drawn))


def tensor(
    name: str = "",
    shape: str = "",
    kind: str = "data",
    *,
    split: Literal["rows", "columns"] | None = None,
    held: int | Collection[int] | None = None,
    parts: int = 4,
    partial: bool = False,
    size: tuple[int, int] = (48, 40),
) -> Graphic:
    """A tensor with its name above and its shape below. `size` is its (width, height) in pixels.

    `split` cuts it into `parts`, of which those in `held` are filled and the rest are outlines.
    A `partial` tensor, which is one term of a sum over the ranks, is striped.
    """
    kept = range(parts) if held is None else [held] if isinstance(held, int) else held
    if split not in (None, "rows", "columns") or (held is not None and not split):
        raise ValueError('A sharded tensor needs split="rows" or split="columns".')
    if not set(kept) <= set(range(parts)):
        raise ValueError(f"held={held!r} is not among the {parts} parts of {name!r}.")
    above, below, (wide, high) = text(name), text(shape), size
    width = max(wide, above.width, below.width)
    left, top = (width - wide) / 2, above.height + 2
    outlines, filled = "", ""
    for part in range(parts) if split else [0]:
        w, h = wide / (parts if split == "columns" else 1), high / (parts if split == "rows" else 1)
        x, y = left + part * w * (split == "columns"), top + part * h * (split == "rows")
        if part in kept:
            filled += box(x, y, w, h, tint(kind, 0.8))
            filled += box(x, y, w, h, "url(#stripes)") * partial
        else:
            outlines += box(x, y, w, h, "#fff", FAINT, ' stroke-dasharray="2"')
    names = above.at((width - above.width) / 2, 0)
    names += below.at((width - below.width) / 2, top + high + 2)
    return Graphic(width, top + high + 2 + below.height, outlines + filled + names, top + high / 2)


def block(words: str, kind: str = "empty", width: float = 0) -> Graphic:
    """An operation or a module. It grows to fit its words, and is at least `width` wide."""
    inside = text(words)
    width, height = max(width, inside.width + 20), inside.height + 12
    outline = box(0, 0, width, height, tint(kind), extra=' rx="6"')
    return Graphic(width, height, outline + inside.at((width - inside.width) / 2, 6))


def arrow(words: str = "", to: Literal["right", "left", "down", "up"] = "right") -> Graphic:
    """An arrow that is long enough for its label."""
    note = text(words)
    if to in ("right", "left"):
        width, y = max(26, note.width + 10), note.height + 5
        ends = [(0.0, y), (width, y)][:: 1 if to == "right" else -1]
        return Graphic(width, y + 5, note.at((width - note.width) / 2, 0) + line(*ends), y)
    if to not in ("down", "up"):
        raise ValueError(f'An arrow points "right", "left", "down" or "up", not {to!r}.')
    height, x = max(22, note.height + 6), note.width + 8
    ends = [(x, 0.0), (x, height)][:: 1 if to == "down" else -1]
    return Graphic(2 * x, height, line(*ends) + note.at(x + 8, (height - note.height) / 2))


def cells(words: Sequence[object], kinds: str | Sequence[str] = "data", width: int = 26) -> Graphic:
    """A strip of equal cells, such as tokens or a tensor's pieces. Stack them in a `column`."""
    colours = [kinds] * len(words) if isinstance(kinds, str) else kinds
    wide = round(max(width, *(text_width(str(each)) + 8 for each in words)))
    drawn = (
        box(i * wide, 0, wide, 26, tint(kind)) + label(str(each), (i + 0.5) * wide, 13)
        for i, (each, kind) in enumerate(zip(words, colours, strict=True))
    )
    return Graphic(wide * len(words), 26, "".join(drawn))


def bar(segments: Sequence[tuple[str, float, str]], scale: float) -> Graphic:
    """Segments of (label, amount, kind) side by side, at `scale` pixels for each unit of amount."""
    edges = [0, *itertools.accumulate(amount * scale for _, amount, _ in segments)]
    drawn = (
        _segment(left, right, 0, words, kind)
        for (left, right), (words, _, kind) in zip(itertools.pairwise(edges), segments, strict=True)
    )
    return Graphic(edges[-1], 28, "".join(drawn))


def lanes(
    rows: Mapping[str, Sequence[Interval]], width: int = 620, until: float = 0, axis: str = "time"
) -> Graphic:
    """A timeline: for each lane's name, its (start, end, label, kind). It lasts `until` or more."""
    scale = width / max(until, *(end for lane in rows.values() for _, end, _, _ in lane), 1e-9)
    left, drawn = max(map(text_width, rows)) + 12, ""
    for i, (name, lane) in enumerate(rows.items()):
        for earlier, later in itertools.pairwise(sorted(lane)):
            if later[0] < earlier[1] - 1e-9:
                raise ValueError(f"{earlier} and {later} overlap in {name!r}. Use another lane.")
        drawn += label(name, left / 2 - 4, i * 34 + 14)
        drawn += box(left, i * 34, width, 28, "#eee", "none")
        for start, end, words, kind in lane:
            drawn += _segment(left + start * scale, left + end * scale, i * 34, words, kind)
    y = len(rows) * 34 + 4
    drawn += line((left, y), (left + width, y)) + label(axis, left + width / 2, y + 13)
    return Graphic(left + width, y + 22, drawn)


def _segment(left: float, right: float, top: float, words: str, kind: str) -> str:
    if words and text_width(words) > right - left:
        raise ValueError(
            f"The label {words!r} does not fit in {right - left:.0f} pixels. Shorten it, or make "
            "its segment longer."
        )
    outline = box(round(left), top, round(right) - round(left), 28, tint(kind), INK)
    return outline + label(words, (left + right) / 2, top + 14)
