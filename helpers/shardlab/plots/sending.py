"""Who sent what to whom."""

from collections.abc import Mapping, Sequence

import numpy as np

from shardlab.formatting import byte_unit, format_bytes
from shardlab.meters.meter import Meter, Meters, meters_in
from shardlab.plots.picture import Picture, lead, new_figure, titled_runs

MOST_RANKS = 64


def traffic(runs: Meters | Mapping[str, Meters]) -> Picture:
    """A grid of the bytes from each rank to each other rank, with collectives as rings."""
    grids = {title: _grid(meters_in(run)) for title, run in titled_runs(runs).items()}
    most = max(grid.max() for grid in grids.values())
    unit, size = byte_unit(most)
    height = 3.6 if len(grids) < 3 else 2.8
    figure, axes = new_figure(1, len(grids), height=height)
    figure.set_layout_engine("compressed")  # "constrained" clips the labels of square panels
    for panel, (title, grid) in zip(axes, grids.items(), strict=True):
        image = panel.imshow(grid / size, cmap="Purples", vmin=0, vmax=most / size or 1)
        for sender, receiver in zip(*grid.nonzero(), strict=True):
            sent = grid[sender, receiver]
            colour = "white" if sent > 0.55 * most else "black"
            words = f"{sent / size:.3g}"
            fontsize = 9 if len(grid) * len(grids) <= 12 else 7
            panel.text(receiver, sender, words, ha="center", va="center", c=colour, size=fontsize)
        ranks = range(len(grid))
        panel.set(title=title, xlabel="to rank", ylabel="from rank", xticks=ranks, yticks=ranks)
    figure.colorbar(image, ax=axes, label=f"sent ({unit})", shrink=0.8)
    facts = "; ".join(
        f"{lead(title)}{format_bytes(int(grid.sum()))} in all, over {np.count_nonzero(grid)} links"
        for title, grid in grids.items()
    )
    return Picture(figure, f"A grid of the bytes that each rank sent to each other rank. {facts}.")


def _grid(meters: Sequence[Meter]) -> np.ndarray:
    calls = [call for meter in meters for call in meter.calls]
    size = 1 + max([meter.rank for meter in meters] + [max(call.ranks) for call in calls])
    if size > MOST_RANKS:
        raise ValueError(
            f"A grid of {size:,} ranks could not be read, so at most {MOST_RANKS} are drawn. "
            "Look at `meter.sent_by_op` or `meter.calls` instead."
        )
    grid = np.zeros((size, size), dtype=np.int64)
    for call in calls:
        for receiver, nbytes in call.sends or ():
            grid[call.rank, receiver] += nbytes
    return grid
