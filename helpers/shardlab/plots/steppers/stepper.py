"""A sequence of drawings with Back and Next buttons, in HTML and CSS alone.

Radio buttons hold the current step, so there is no script to trust and no extension to install.
Where a viewer removes the styles, as JupyterLab does in a notebook that it does not trust, the
steps are all shown, one below the other, in a box that scrolls.
"""

import html
from collections.abc import Sequence
from dataclasses import dataclass

from shardlab.plots.diagrams.drawing import Drawing

MOST_STEPS = 40

# The labels beside the chosen one also draw the Back and Next buttons, so no element needs an id.
_STYLE = """
.sl-steps { max-height: none !important; }
.sl-steps form { position: relative; display: flex; flex-wrap: wrap; gap: 4px;
  padding: 42px 3px 0; }
.sl-steps label { min-width: 26px; line-height: 26px; text-align: center; font-size: 14px;
  border: 1px solid #8a8a8a; border-radius: 4px; cursor: pointer; }
.sl-steps input { position: absolute; opacity: 0; pointer-events: none; }
.sl-steps label:has(:checked) { background: #0072B2; color: #fff; }
.sl-steps label:has(:focus-visible) { outline: 2px solid #E69F00; }
.sl-steps label + div { display: none; order: 1; width: 100%; }
.sl-steps label:has(:checked) + div { display: block; }
.sl-steps label::after { position: absolute; top: 4px; width: 80px; line-height: 30px;
  border-radius: 4px; background: #0072B2; color: #fff; }
.sl-steps label:has(+ div + label :checked)::after { content: "Back"; left: 3px; }
.sl-steps label:has(:checked) + div + label::after { content: "Next"; left: 91px; }
"""


@dataclass(frozen=True, repr=False)
class Stepper:
    title: str
    steps: Sequence[Drawing]  # each one's alt text is its caption

    def __post_init__(self) -> None:
        if not 0 < len(self.steps) <= MOST_STEPS:
            raise ValueError(
                f"This run has {len(self.steps)} steps, and a stepper shows 1 to {MOST_STEPS}. "
                "Record a smaller run."
            )

    def __repr__(self) -> str:
        return "\n".join([self.title, *(f"{i}. {step.alt}" for i, step in enumerate(self.steps))])

    def _repr_html_(self) -> str:
        steps = "".join(
            f'<label><input type="radio" name="step"{" checked" * (i == 0)}>{i}</label>'
            f'<div>{step._repr_html_()}<p aria-hidden="true">{html.escape(step.alt)}</p></div>'
            for i, step in enumerate(self.steps)
        )
        # The form keeps these radio buttons apart from another stepper's. A dialog's sends nothing.
        return (
            f'<div class="sl-steps" style="max-height: 480px; overflow: auto"><style>{_STYLE}'
            f'</style><form method="dialog" aria-label="{html.escape(self.title)}">'
            f"{steps}</form></div>"
        )
