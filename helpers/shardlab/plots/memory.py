"""Memory by rank and kind, and memory through a step."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shardlab.formatting import byte_unit, format_bytes
from shardlab.meters.memory import KINDS
from shardlab.meters.meter import Meter
from shardlab.plots import picture
from shardlab.plots.picture import KIND_COLOURS, Picture, add_legend, lead, new_figure

_VISIBLE = 0.001  # of the height; a thinner band is left out, and so out of the legend
Run = Sequence[Meter | Mapping[str, int]] | Mapping[int, Meter]


def memory_by_rank(runs: Run | Mapping[str, Run], at: str = "end") -> Picture:
    """A stacked bar for each rank, `at` the "end" of the block or at its "peak".

    A run is a list with a meter, or a dict of bytes by kind, for each rank.
    """
    if at not in ("end", "peak"):
        raise ValueError(f'at must be "end" or "peak", not {at!r}.')
    given = picture.titled_runs(runs)
    panels = {title: [_by_kind(rank, at) for rank in run] for title, run in given.items()}
    totals = {title: [sum(rank.values()) for rank in run] for title, run in panels.items()}
    tallest = max(map(max, totals.values()))
    unit, size = byte_unit(tallest)
    widths = [len(run) + 0.5 for run in panels.values()]
    figure, axes = new_figure(1, len(panels), sharey=True, width_ratios=widths)
    for panel, (title, run) in zip(axes, panels.items(), strict=True):
        ranks, bottom = range(len(run)), np.zeros(len(run))
        for kind in KINDS:
            heights = np.array([rank.get(kind, 0) for rank in run]) / size
            if heights.max() > _VISIBLE * tallest / size:
                colour = KIND_COLOURS[kind]
                panel.bar(ranks, heights, bottom=bottom, color=colour, label=kind, ec="white")
                bottom += heights
        for rank, top in enumerate(bottom):
            panel.text(rank, top, f"{top:.3g}", ha="center", va="bottom", fontsize=9)
        panel.set(title=title, xlabel="rank", ylim=(0, 1.12 * tallest / size or 1))
        panel.set_xticks(ranks, [_name(each, place) for place, each in enumerate(given[title])])
    axes[0].set_ylabel(f"{'peak memory' if at == 'peak' else 'memory held'} ({unit})")
    add_legend(figure)
    facts = "; ".join(f"{lead(title)}{_spread(sums)} a rank" for title, sums in totals.items())
    return Picture(figure, f"Stacked bars of each rank's memory at the {at}, by kind. {facts}.")


def _name(rank: Meter | Mapping[str, int], place: int) -> str:
    return str(rank.rank if isinstance(rank, Meter) and rank.simulated else place)


def _by_kind(rank: Meter | Mapping[str, int], at: str) -> Mapping[str, int]:
    if isinstance(rank, Meter):
        return rank.peak_by_kind if at == "peak" else rank.held_by_kind
    if unknown := set(rank) - set(KINDS):
        raise ValueError(f"{min(unknown)!r} is not a kind of memory. Use: {', '.join(KINDS)}.")
    return rank


def _spread(totals: list[int]) -> str:
    return " to ".join(dict.fromkeys(map(format_bytes, (min(totals), max(totals)))))


def memory_over_time(meters: Meter | Mapping[Any, Meter]) -> Picture:
    """One rank's memory after each allocation, stacked by kind."""
    panels = {_title(key, meter): meter for key, meter in picture.titled(meters).items()}
    highest = max(meter.peak_bytes for meter in panels.values())
    unit, size = byte_unit(highest)
    figure, axes = new_figure(1, len(panels), sharey=True)
    for panel, (title, meter) in zip(axes, panels.items(), strict=True):
        history = meter.history
        bottom = np.zeros(len(history[KINDS[0]]) + 1)
        for kind, values in history.items():
            if max(values) > _VISIBLE * highest:
                top = bottom + np.array([*values, values[-1]]) / size
                style: dict[str, Any] = {"color": KIND_COLOURS[kind], "label": kind, "linewidth": 0}
                panel.fill_between(range(len(top)), bottom, top, step="post", **style)
                bottom = top
        peak = meter.peak_bytes / size
        panel.axhline(peak, color="black", linewidth=0.8, linestyle=":")
        panel.text(0, peak, f" peak {format_bytes(meter.peak_bytes)}", va="bottom", fontsize=9)
        panel.set(title=title, xlabel="allocations so far", xlim=(0, len(bottom) - 1))
        panel.set_ylim(0, 1.12 * highest / size or 1)
    axes[0].set_ylabel(f"memory held ({unit})")
    add_legend(figure)
    facts = "; ".join(
        f"{lead(title)}peaks at {format_bytes(m.peak_bytes)}, ends at {format_bytes(m.held_bytes)}"
        for title, m in panels.items()
    )
    return Picture(figure, f"One rank's memory through the measured block, by kind. {facts}.")


def _title(key: Any, meter: Meter) -> str:
    """The keys of the dict that `simulate` returns are ranks."""
    if not meter.simulated:
        return key
    return picture.with_note(f"rank {key}" if key == meter.rank else key, "simulated")
