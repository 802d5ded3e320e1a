"""Which rank holds which piece of a tensor."""

from collections.abc import Mapping, Sequence

import torch
from matplotlib.colors import ListedColormap

from shardlab.plots.picture import KIND_COLOURS, Picture, lead, new_figure, titled

Held = Sequence[torch.Tensor | None]
_ABSENT, _PLAIN = "#EAEAEA", "#444444"


def pieces(
    full: torch.Tensor | Mapping[str, torch.Tensor],
    held: Held | Sequence[Mapping[str, torch.Tensor]],
    kinds: str | Mapping[str, str] = "weights",
) -> Picture:
    """Draw `full` once for each rank, with the elements that the rank returned filled in.

    Elements are recognised by value, so those of `full` must all differ, as random ones do. For
    several tensors, give a dict of them and a dict from each rank, which leaves out what it lacks.
    `kinds` picks the colour, for all or by name; what is not a kind of memory is dark grey.
    """
    wholes = titled(full)
    shares = [titled(share) for share in held]
    masks = {
        name: [_mask(name, whole, share.get(name)) for share in shares]
        for name, whole in wholes.items()
    }
    shapes = [min(max(row[0].shape[0] / row[0].shape[1], 0.2), 1.2) for row in masks.values()]
    side = min(6.4 / len(shares), 1.1)
    height = 0.4 + sum(side * shape + 0.15 for shape in shapes)
    figure, axes = new_figure(len(wholes), len(shares), height=height, height_ratios=shapes)
    panels = iter(axes)
    for number, (name, row) in enumerate(masks.items()):
        kind = kinds if isinstance(kinds, str) else kinds.get(name, "weights")
        colours = ListedColormap([_ABSENT, KIND_COLOURS.get(kind, _PLAIN)])
        for rank, mask in enumerate(row):
            panel = next(panels)
            line = 0.8 if max(mask.shape) <= 32 else 0
            panel.pcolormesh(mask.numpy(), cmap=colours, vmin=0, vmax=1, ec="white", lw=line)
            panel.set(xticks=[], yticks=[], ylim=(mask.shape[0], 0), box_aspect=shapes[number])
            panel.spines[:].set_visible(False)
            if number == 0:
                panel.set_title(f"rank {rank}", fontsize=11)
            if rank == 0:
                panel.set_ylabel(name, rotation=0, ha="right", va="center")
    facts = "; ".join(
        f"{lead(name)}{', '.join(str(int(mask.sum())) for mask in row)} of {row[0].numel()}"
        for name, row in masks.items()
    )
    return Picture(figure, f"The elements that each rank holds, filled in. By rank, {facts}.")


def _mask(name: str, whole: torch.Tensor, piece: torch.Tensor | None) -> torch.Tensor:
    whole = whole.detach().cpu()
    if whole.unique().numel() != whole.numel():
        raise ValueError(
            f"Some elements of {name or 'the whole tensor'} are equal, so a piece cannot be "
            "placed. Fill it from torch.arange, or keep it small and random."
        )
    grid = torch.atleast_2d(whole).flatten(0, -2)
    if piece is None:
        return torch.zeros_like(grid, dtype=torch.int)
    return torch.isin(grid, piece.detach().cpu()).int()
