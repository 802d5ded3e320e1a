"""What all figures share: colours, a white card that reads on a dark theme, and alt text."""

import base64
import html
import io
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from shardlab.meters.memory import KINDS
from shardlab.meters.meter import Meter

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
BLUE, ORANGE, GREEN, PINK, SKY, RED, YELLOW, GREY = PALETTE = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#CC79A7",
    "#56B4E9",
    "#D55E00",
    "#F0E442",
    "#999999",
)
KIND_COLOURS = dict(zip(KINDS, (BLUE, ORANGE, GREEN, PINK, GREY), strict=True))
WIDTH = 8  # inches

Shown = TypeVar("Shown")


@dataclass(frozen=True, repr=False)
class Picture:
    """A matplotlib figure with the words that describe it to someone who cannot see it."""

    figure: Figure
    alt: str

    def __repr__(self) -> str:
        return f"Figure: {self.alt}"

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        self.figure.set_dpi(100)
        pixels, size = FigureCanvasAgg(self.figure).print_to_buffer()  # `savefig` draws twice
        drawn, stored = Image.frombytes("RGBA", size, pixels), io.BytesIO()
        # A palette of 256 colours looks the same, in two fifths of the bytes.
        drawn.convert("RGB").quantize(256).save(stored, format="png")
        png = base64.b64encode(stored.getvalue()).decode()
        # JupyterLab gives alt text only to an image in HTML; other viewers want the plain one.
        image = f'<img alt="{html.escape(self.alt)}" src="data:image/png;base64,{png}">'
        return {"text/html": image, "image/png": png}


def new_figure(
    rows: int = 1, columns: int = 1, height: float = 3.2, **options: Any
) -> tuple[Figure, list[Axes]]:
    """A figure in the course's style and its axes, row by row. `options` go to `subplots`."""
    figure = Figure(figsize=(WIDTH, height), facecolor="white", layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def titled(given: Shown | Mapping[Any, Shown]) -> dict[str, Shown]:
    """A figure takes one thing to show, or a dict of them by title, which it draws on one scale."""
    return dict(given) if isinstance(given, Mapping) else {"": given}


def titled_runs(runs: Any) -> dict[str, list[Any]]:
    """As `titled`, for runs, each of which becomes a list with a result for each rank."""
    if isinstance(runs, Mapping) and all(isinstance(each, Meter) for each in runs.values()):
        runs = list(runs.values())  # this is one run by rank, as `simulate` returns it
    panels = {}
    for title, run in titled(runs).items():
        ranks = list(run.values() if isinstance(run, Mapping) else run)
        is_simulated = any(isinstance(each, Meter) and each.simulated for each in ranks)
        panels[with_note(title, "simulated") if is_simulated else title] = ranks
    return panels


def with_note(title: str, note: str) -> str:
    return f"{title} ({note})" if title else note


def add_legend(figure: Figure) -> None:
    entries: dict[str, Any] = {}
    for panel in figure.axes:
        handles, labels = panel.get_legend_handles_labels()
        entries.update(zip(labels, handles, strict=True))
    if entries:
        columns = min(len(entries), 5)
        figure.legend(
            entries.values(), entries, loc="outside lower center", ncols=columns, frameon=False
        )


def lead(title: str) -> str:
    """How the alt text begins what it says about one panel."""
    return f"{title}: " if title else ""
