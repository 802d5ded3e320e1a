"""Where the time of a step goes, by the planner's model."""

from collections.abc import Mapping

import numpy as np

from shardlab.plan import Forecast, Plan
from shardlab.plan.time.block_time import PRODUCTS
from shardlab.plan.time.forecasting import KINDS
from shardlab.plots.layouts import SPLIT_COLOURS, on_two_lines
from shardlab.plots.picture import Picture, new_figure

# Computing is grey, from dark to light, so that what a layout adds to it stands out.
_COLOURS = dict(zip(KINDS, ["#333333", "#666666", "#999999", "#44AA99", "#AA4499"], strict=False))
_COLOURS |= {"optimizer": "#BBBBBB", **SPLIT_COLOURS, "expert": "#117733", "bubble": "#FFFFFF"}
_LABELS = {PRODUCTS: "matmuls"} | {kind: f"{kind}-parallel traffic" for kind in SPLIT_COLOURS}


def step_time(steps: Plan | Forecast | Mapping[str, Forecast], top: int = 8) -> Picture:
    """A bar for a forecast, for each in a dict, or for each of a plan's first `top` layouts."""
    if isinstance(steps, Plan):
        rows = [(str(cost.layout), steps.forecast(cost)) for cost in steps.shown(top)]
    elif isinstance(steps, Forecast):
        rows = [(str(steps.cost.layout), steps)]
    else:
        rows = list(steps.items())
    if not rows:
        raise ValueError("There is no layout to draw. Print the plan to see why.")
    figure, [panel] = new_figure(height=1.7 + 0.42 * len(rows))
    places, ends = range(len(rows)), np.zeros(len(rows))
    for kind in KINDS:
        widths = np.array([step.seconds_by_kind[kind] for _, step in rows])
        if (widths > 0.002 * np.array([step.seconds for _, step in rows])).any():
            label, colour = _LABELS.get(kind, kind), _COLOURS[kind]
            panel.barh(places, widths, left=ends, color=colour, ec="#333333", lw=0.4, label=label)
        ends += widths
    for place, (_, step) in enumerate(rows):
        text = f"{step.seconds:.3g} s, MFU {step.mfu:.0%}"
        panel.text(step.seconds + 0.015 * ends.max(), place, text, va="center", fontsize=9)
    labels = [on_two_lines(name.split(", ")) for name, _ in rows]
    panel.set_yticks(places, labels, fontsize=9)
    panel.invert_yaxis()
    panel.set(xlabel="a step, by the model (seconds)", xlim=(0, 1.35 * ends.max()))
    figure.legend(loc="outside lower center", ncols=4, fontsize=9, frameon=False, columnspacing=1)
    facts = "; ".join(f"{name}: {step.seconds:.3g} s, MFU {step.mfu:.0%}" for name, step in rows)
    return Picture(figure, f"Bars of a step's forecast time, by kind. {facts}.")
