"""The planner's layouts side by side: memory by kind, and traffic by split."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from shardlab.formatting import byte_unit, format_bytes
from shardlab.plan import Cost, Plan
from shardlab.plots.picture import KIND_COLOURS, RED, SKY, YELLOW, Picture, new_figure

# None of these is the colour of a kind of memory.
SPLIT_COLOURS = {
    "data": SKY,
    "tensor": RED,
    "pipeline": YELLOW,
    "context": "#332288",
    "expert": "#000000",
}


def layout_costs(
    costs: Plan | Sequence[Cost] | Mapping[str, Cost],
    top: int = 8,
    memory: int | None = None,
    traffic: int | None = None,
) -> Picture:
    """A row for each of a plan's first `top` layouts, or for each cost in a list or dict.

    `memory` and `traffic` are budgets in bytes, drawn as lines. A plan brings its own `memory`.
    """
    if isinstance(costs, Plan):
        memory = memory or costs.device.usable
        costs = costs.shown(top)
    if not costs:
        raise ValueError("There is no layout to draw. Print the plan to see why.")
    rows = [*costs.items()] if isinstance(costs, Mapping) else [(c.layout.split, c) for c in costs]
    figure, (left, right) = new_figure(1, 2, height=1.7 + 0.42 * len(rows), sharey=True)
    estimated = any(cost.job.shape.estimate for _, cost in rows)
    peak = f"{'estimated' if estimated else 'planned'} peak"
    _bars(left, [cost.peak_by_kind for _, cost in rows], KIND_COLOURS, memory, peak)
    _bars(right, [cost.sent_by_split for _, cost in rows], SPLIT_COLOURS, traffic, "sent a step")
    labels = [_label(name, cost) for name, cost in rows]
    left.set_yticks(range(len(rows)), labels, fontsize=9)
    left.invert_yaxis()
    for panel, side in (left, "left"), (right, "right"):
        if (entries := panel.get_legend_handles_labels())[0]:
            style: dict[str, Any] = {"loc": f"outside lower {side}", "frameon": False}
            figure.legend(*entries, ncols=3, fontsize=9, columnspacing=1, **style)
    facts = "; ".join(
        f"{name}: peak {format_bytes(cost.peak_bytes)}, sends {format_bytes(cost.sent_bytes)}"
        for name, cost in rows
    )
    return Picture(figure, f"Bars of each layout's {peak} and traffic for a device. {facts}.")


def _label(name: str, cost: Cost) -> str:
    return on_two_lines([*name.split(", "), *([f"{cost.idle:.0%} idle"] if cost.idle else [])])


def on_two_lines(parts: list[str]) -> str:
    """Joined by commas, on one line if that is short."""
    if len(", ".join(parts)) <= 32 or len(parts) == 1:
        return ", ".join(parts)
    breaks = ((", ".join(parts[:i]), ", ".join(parts[i:])) for i in range(1, len(parts)))
    return ",\n".join(min(breaks, key=lambda lines: max(map(len, lines))))


def _bars(
    panel: Axes, rows: list[dict[str, int]], colours: dict[str, str], limit: int | None, what: str
) -> None:
    longest = max(limit or 0, *(sum(row.values()) for row in rows))
    unit, size = byte_unit(longest)
    ends = np.zeros(len(rows))
    for part, colour in colours.items():
        widths = np.array([row[part] / size for row in rows])
        if widths.any():
            panel.barh(range(len(rows)), widths, left=ends, color=colour, label=part, ec="white")
            ends += widths
    card = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
    for place, end in enumerate(ends):
        text = f"{end:.3g}" if end < 999 else f"{end:,.0f}"
        panel.text(end + 0.02 * longest / size, place, text, va="center", fontsize=9, bbox=card)
    if limit:
        panel.axvline(limit / size, color="black", linewidth=0.8, linestyle=":")
        panel.set_title(f"limit {format_bytes(limit)} (dotted)", fontsize=9)
    panel.set(xlabel=f"{what} ({unit} a device)", xlim=(0, 1.2 * longest / size or 1))
